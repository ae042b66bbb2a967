"""Running a frozen network over images without a trainer, for ``score``, ``predict`` and ``embed``."""
