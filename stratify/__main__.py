"""`python -m stratify`, for a notebook or a launcher that does not have the command on its path."""

import sys

from stratify.cli.main import main

sys.exit(main())
