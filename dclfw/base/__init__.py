"""What everything else stands on: errors, files, type hints, devices and collectives."""
