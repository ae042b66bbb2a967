"""What a backbone is good for: segmentation on its frozen features, detection, and measures without labels."""
