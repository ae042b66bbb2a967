"""From the values of a merged config to checked arguments, and from those to objects."""
