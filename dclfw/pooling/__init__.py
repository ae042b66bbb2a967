"""Ways for a term to pool patches before its loss."""
