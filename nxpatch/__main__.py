"""The entry point of `python -m nxpatch`."""

import sys

from nxpatch.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
