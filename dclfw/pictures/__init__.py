"""Figures, and pictures as (H, W, 3) arrays of uint8, which is the only form that W&B shows faithfully."""
