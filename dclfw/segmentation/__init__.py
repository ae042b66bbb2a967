"""A U-Net that is trained on masks, and that may also read a frozen model's features."""
