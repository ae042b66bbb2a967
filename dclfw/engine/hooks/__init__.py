"""Callbacks and plugins that control a run. Those that measure it are in ``callbacks``."""
