"""What a backbone is good for: segmentation on its frozen features, and detection after fine-tuning."""
