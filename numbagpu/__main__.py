"""``python -m numbagpu``."""

import sys

from numbagpu.cli import main

if __name__ == "__main__":
    sys.exit(main())
