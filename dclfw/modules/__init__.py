"""Lightning modules, and how they are optimized."""
