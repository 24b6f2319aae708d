"""The `stratify` command, from a checkout."""

import sys

from stratify.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
