"""What gives the target side of the pairs."""
