"""What goes with an image besides its labels: side maps and partner images."""
