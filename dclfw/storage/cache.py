"""The one cache."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """Where dclfw keeps what it can compute or be told again."""
    return Path(os.environ.get("DCLFW_CACHE") or "~/.cache/dclfw").expanduser()
