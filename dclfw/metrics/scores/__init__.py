"""Segmentation scores: the linear probe, mIoU, and how far a score could move on other images."""
