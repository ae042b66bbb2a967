"""What outlives a process: the stored format, its migration, checkpoints and the cache."""
