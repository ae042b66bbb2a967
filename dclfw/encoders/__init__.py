"""Backbones that give feature maps."""
