"""Telling which files of a folder are images and masks, and of which split."""
