"""From mask files to class labels."""
