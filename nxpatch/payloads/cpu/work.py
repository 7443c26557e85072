"""`work.py FOLDER` imports the stack once, and then runs the jobs that nxpatch puts in there."""

import importlib
import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.abspath(__file__)))
    importlib.import_module("nxpatch_cpu.worker").main(sys.argv[1])
