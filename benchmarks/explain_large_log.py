"""Times `nxpatch explain` on large logs whose cause is on the last line, and shows its peak memory.

python benchmarks/explain_large_log.py [--megabytes 1024]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time

CAUSE = b" [NCC_EBVF030] too many instructions\n"
MEBIBYTE = 1 << 20


def server_lines(separator):
    numbers = random.Random(0)
    lines = (
        f"(APIServer pid=1) INFO 03-01 10:{numbers.randrange(60):02}:00 [loggers.py:248] Added "
        f"request cmpl-{numbers.getrandbits(128):032x}, generation throughput: "
        f"{numbers.uniform(0, 99):.1f} tokens/s, Running: {numbers.randrange(8)} reqs"
        for _ in range(10_000)
    )
    return separator.join(lines).encode()[:MEBIBYTE]


LOGS = {
    "server log": server_lines("\n"),
    "the same, with no newline": server_lines(" "),
    "half a signature, repeated": b"Failed to allocate " * 55_000 + b"." * 3571 + b" on ND",
}


def measure(block, count):
    """The log is piped in, so that it needs no disk."""
    command = [sys.executable, "-m", "nxpatch", "explain", "-", "--format", "json"]
    started = time.monotonic()
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for _ in range(count):
        process.stdin.write(block)
    process.stdin.write(CAUSE)
    process.stdin.close()
    report = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    assert report["findings"][0]["subject"] == "graph-size", report
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    largest = parser.parse_args().megabytes
    print(f"{'log':28}{'MiB':>6}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}")
    for name, block in LOGS.items():
        for size in (8, largest):
            wall, cpu, peak = measure(block, size)
            print(f"{name:28}{size:6}{wall:8.1f}{cpu:8.1f}{peak:10.0f}", flush=True)


if __name__ == "__main__":
    main()
