"""One module for each command of ``dclfw``, under its name."""
