"""Ways to turn a view's feature maps into patches."""
