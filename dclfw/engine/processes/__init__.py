"""How a run's processes are started, and handed back to a scheduler."""
