"""What the parts pass to each other, and the geometry of their boxes."""
