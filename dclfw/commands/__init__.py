"""One module for each command of ``dclfw``, under its name. ``options/commands.py`` describes what each takes."""
