"""Where a run's metrics go: its own files, and W&B."""
