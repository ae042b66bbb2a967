"""Augmentation: where a view lies in its image, and how its colors change."""
