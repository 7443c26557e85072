"""Times check and apply beside `uv pip check` and `pip check`, on 250 and 2,500 distributions.

    NXPATCH_TEST_TREES=... python -m benchmarks.check_speed

nxpatch is built and installed as a user would have it, since the development environment's
start-up hooks would be counted against it.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from scripts.build_pyz import build
from tests.support.stacks import NXDI, SDK_2_28, install_stack
from tests.support.trees import install_tree
from tests.support.venvs import Venv

ROUNDS = 21
SIZES = (250, 2500)
LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
start = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(pid, 0)
print(status, (time.perf_counter() - start) * 1000, usage.ru_maxrss / 1024)
"""


def serving_venv(folder, size):
    venv = install_tree(install_stack(Venv(folder), without=[NXDI]), "wheel-0.8")
    for number in range(size - len(SDK_2_28)):
        venv.install(f"filler{number}", "1.0")
        # Real metadata has dependencies, and a README of a few kilobytes.
        needs = "".join(f"Requires-Dist: filler{n}>=1\n" for n in range(number)[-3:])
        with (venv.site / f"filler{number}-1.0.dist-info/METADATA").open("a") as metadata:
            metadata.write(f"{needs}\n" + "A line of its description.\n" * 200)
    return venv


def measure(command):
    """Milliseconds, and the peak memory in MB of the largest process."""
    # From a small process, because a child's peak starts at the size of its parent.
    launcher = [sys.executable, "-I", "-S", "-c", LAUNCHER]
    status, ms, mb = subprocess.check_output([*launcher, *command], text=True).split()
    assert status == "0", command
    return float(ms), float(mb)


def commands_for(venv, tool, pyz):
    nxpatch, target = tool.root / "bin/nxpatch", ["--python", venv.python]
    lock = venv.root / "nxpatch.lock"
    return {
        "uv pip check": [find_uv_bin(), "pip", "check", *target],
        "pip check": [sys.executable, "-m", "pip", *target, "check"],
        "check": [nxpatch, "check", *target],
        "check, from the .pyz": [tool.python, pyz, "check", *target],
        "apply qwen3vl-batch": [nxpatch, "apply", "qwen3vl-batch", *target],
        "lock": [nxpatch, "lock", lock, *target],
        "check --lock": [nxpatch, "check", "--lock", lock, *target],
        "revert": [nxpatch, "revert", "--all", *target],
    }


def main(scratch):
    wheel, pyz = build(scratch)
    tool = Venv(scratch / "tool")
    install = [find_uv_bin(), "pip", "install", "-q", "--compile-bytecode", "-p", tool.python]
    subprocess.run([*install, wheel], check=True)
    commands = {
        (size, name): command
        for size in SIZES
        for name, command in commands_for(
            serving_venv(scratch / str(size), size), tool, pyz
        ).items()
    }
    runs = {key: [] for key in commands}
    # Round by round, so that a change in the machine's load falls on every command alike.
    for round in range(ROUNDS):
        for key, command in commands.items():
            if key[1] != "pip check" or round < 3:
                runs[key].append(measure(command))
    ms = {key: statistics.median(ms for ms, _ in results) for key, results in runs.items()}
    for (size, name), results in runs.items():
        print(f"{size:5} {name:22} {ms[size, name]:7.0f} ms {max(mb for _, mb in results):5.0f} MB")
    small, large = SIZES
    check = ms[small, "check"]
    print(f"pip check / check: {ms[small, 'pip check'] / check:.2f} (goal: 4 or more)")
    print(f"check, {large} / {small}: {ms[large, 'check'] / check:.2f} (goal: 1.5 or less)")
    print(f"apply / check: {ms[small, 'apply qwen3vl-batch'] / check:.2f} (goal: 2 or less)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
