"""Data sets on disk as splits: any folder, Pascal VOC and COCO."""
