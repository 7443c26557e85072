"""Time, memory and ledger size of apply, status and revert, for a small and a large patch.

    python benchmarks/patch_scale.py [--files 100 1000] [--runs 5]

Each file has 300 lines and the diff changes two of them. The cost of a one-file patch is taken
off before the ratio is worked out, since starting Python would otherwise flatter it.
"""

import argparse
import base64
import difflib
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = ("apply", "status", "revert")
UNITS = ("wall s", "CPU s", "peak MB")


def build(folder, count):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (site,) = folder.glob("venv/lib/python*/site-packages")
    info = site / "wide-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: wide\nVersion: 1.0\n")
    with open(info / "RECORD", "w") as record, open(folder / "wide.diff", "w") as diff:
        for number in range(count):
            path = f"wide/part{number // 25}/module{number}.py"
            old = [f"VALUE_{line} = {number} + {line}\n" for line in range(300)]
            new = [
                text.replace("+", "-") if at in (20, 200) else text for at, text in enumerate(old)
            ]
            data = "".join(old).encode()
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            (site / path).write_bytes(data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record.write(f"{path},sha256={digest},{len(data)}\n")
            diff.writelines(difflib.unified_diff(old, new, f"a/{path}", f"b/{path}"))
    return site


def measure(folder, command):
    patch = [] if command == "status" else [folder / "wide.diff"]
    words = [sys.executable, "-m", "nxpatch", command, *patch, "--python", folder / "venv"]
    start = time.perf_counter()
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"nxpatch {command} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def profile(count, runs):
    samples = {}
    with tempfile.TemporaryDirectory() as scratch:
        site = build(Path(scratch), count)
        for command in COMMANDS * runs:
            for unit, value in zip(UNITS, measure(Path(scratch), command), strict=True):
                samples.setdefault(f"{command}, {unit}", []).append(value)
            if command == "apply":
                ledger = (site / ".nxpatch/ledger.json").stat().st_size / 1000
    return {name: statistics.median(values) for name, values in samples.items()} | {
        "ledger, kB": ledger
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--files", type=int, nargs=2, default=[100, 1000])
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    counts = [1, *args.files]
    results = [profile(count, args.runs) for count in counts]
    print(f"{'files':18}" + "".join(f"{count:>9}" for count in counts) + "    ratio  net ratio")
    for name in results[0]:
        base, small, large = (result[name] for result in results)
        net = f"{(large - base) / (small - base):11.1f}" if small > 1.1 * base else f"{'-':>11}"
        print(f"{name:18}{base:9.2f}{small:9.2f}{large:9.2f}{large / small:9.1f}{net}")


if __name__ == "__main__":
    main()
