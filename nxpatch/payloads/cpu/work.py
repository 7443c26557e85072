"""`work.py FOLDER VARIABLE…` imports the stack once, and runs the jobs that appear in FOLDER.

The variables are unset first.
"""

import importlib
import os
import sys

if __name__ == "__main__":
    for name in sys.argv[2:]:
        os.environ.pop(name, None)
    sys.path.append(os.path.dirname(os.path.abspath(__file__)))
    importlib.import_module("nxpatch_cpu.worker").main(sys.argv[1])
