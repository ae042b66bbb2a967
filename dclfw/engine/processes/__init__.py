"""How a run's processes are started, signalled, and handed back to a scheduler."""
