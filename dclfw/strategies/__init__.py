"""Rules that decide which patches are positive pairs."""
