"""Studies of which measures predict mIoU."""
