"""Lightning callbacks that measure a run. Those that control it are in ``engine.hooks``."""
