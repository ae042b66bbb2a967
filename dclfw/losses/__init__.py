"""Losses over any strategy matrix."""
