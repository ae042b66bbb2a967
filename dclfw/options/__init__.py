"""What each command takes. Its flags, its ``--help`` and its dispatch all come from here, so nothing imports torch."""
