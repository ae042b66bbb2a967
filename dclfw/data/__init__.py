"""Images, their labels, and augmented views of them."""
