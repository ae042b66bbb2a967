"""Using a backbone on new images: tiled features, a light head, and the files that hold the results."""
