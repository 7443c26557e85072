"""Runs proofs by hand: `TARGET_PYTHON prove.py PATCH_FOLDER…`. Exit 1 is a fault, 3 no verdict."""

import importlib
import os
import sys

if __name__ == "__main__":
    sys.dont_write_bytecode = True
    sys.path.append(os.path.dirname(os.path.abspath(__file__)))
    sys.exit(importlib.import_module("nxpatch_cpu.proofs").main())
