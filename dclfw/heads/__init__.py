"""Networks between the backbone's patches and the loss."""
