"""What any run needs: its directory, starting, resuming and recording."""
