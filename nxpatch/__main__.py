"""The entry point of `nxpatch`, `python -m nxpatch` and nxpatch.pyz."""

import gc
import sys


def run() -> int:
    # Imports make objects that live to the end. Collecting among them, then and at exit,
    # would be a tenth of a check's time.
    gc.set_threshold(100_000)
    from nxpatch.cli.main import main

    code = main()
    gc.freeze()
    return code


if __name__ == "__main__":
    sys.exit(run())
