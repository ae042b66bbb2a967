"""Masks for new images: a light head on frozen features, and the files that hold the head and its results."""
