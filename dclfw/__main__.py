"""``python -m dclfw``."""

import sys

from dclfw.cli import main

if __name__ == "__main__":
    sys.exit(main())
