"""``python -m wheelguard``."""

import sys

from wheelguard.cli import main

if __name__ == "__main__":
    sys.exit(main())
