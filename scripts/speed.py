"""Time stratify beside its peers. See `python scripts/speed.py --help`."""

import sys

from speed_suite.main import main

if __name__ == "__main__":
    sys.exit(main())
