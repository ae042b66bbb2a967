"""From recipes, files and overrides to checked settings, and from those to a model, its data and a trainer."""
