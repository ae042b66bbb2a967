"""One module per command. None imports torch before it knows that it is not just asked for help."""
