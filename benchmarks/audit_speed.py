"""Times `audit --all-packages` beside `sha256sum` over the same files, and its memory.

    python -m benchmarks.audit_speed VENV [ROUNDS]

VENV should hold the real torch and vLLM. It is only read.
"""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.check_speed import measure
from tests.support.venvs import Venv

ROUNDS = 5
FILE_SIZES = (1 << 20, 1 << 30)


def audit(root):
    # Whatever it finds, the work is the same.
    waivers = [f"--ignore=audit.{id}" for id in ("changed", "missing", "added", "loose", "unowned")]
    return [sys.executable, "-m", "nxpatch", "audit", "--all-packages", "--python", root, *waivers]


def recorded_files(root):
    for record in Path(root).glob("lib/*/site-packages/*.dist-info/RECORD"):
        for path, digest, *_ in filter(None, csv.reader(record.read_text().splitlines())):
            if digest and (record.parents[1] / path).is_file():
                yield record.parents[1] / path


def compare_speed(root, rounds, scratch):
    files = list(recorded_files(root))
    (scratch / "files").write_bytes(b"\0".join(map(os.fsencode, files)))
    sha256sum = ["/usr/bin/env", "xargs", "-0", "-a", scratch / "files", "sha256sum"]
    subprocess.run(sha256sum, stdout=subprocess.DEVNULL, check=True)  # fills the page cache
    runs = [(measure(audit(root)), measure(sha256sum)) for _ in range(rounds)]
    ours, theirs = (statistics.median(run[side][0] for run in runs) for side in (0, 1))
    print(f"{len(files):,} files, {sum(one.stat().st_size for one in files) / 1e9:.1f} GB")
    print(f"audit --all-packages {ours:7.0f} ms {max(run[0][1] for run in runs):5.0f} MB")
    print(f"sha256sum            {theirs:7.0f} ms")
    print(f"audit / sha256sum: {ours / theirs:.2f} (goal: 1 or less)")


def compare_memory(scratch):
    venv = Venv(scratch / "venv").install("large", "1.0", {"large/lib.so": ""})
    for size in FILE_SIZES:
        os.truncate(venv.site / "large/lib.so", size)
        print(
            f"one file of {size >> 20:5} MiB: {measure(audit(venv.root))[1]:3.0f} MB (goal: flat)"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare_speed(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else ROUNDS, Path(folder))
        compare_memory(Path(folder))
