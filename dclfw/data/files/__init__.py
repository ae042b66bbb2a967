"""From image files to tensors: listing, decoding and value ranges."""
