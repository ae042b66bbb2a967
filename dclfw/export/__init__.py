"""Writing a backbone for other libraries."""
