"""Runs one patch's proof on the stand-ins, in a target that has no whole stack to import."""

import importlib
import json
import sys
import tempfile
from pathlib import Path


def prove(path: str) -> "dict[str, object]":
    sys.path.append(str(Path(__file__).with_name("cpu")))
    standins, jobs, proofs = (
        importlib.import_module(f"nxpatch_cpu.{name}") for name in ("standins", "jobs", "proofs")
    )
    with tempfile.TemporaryDirectory(prefix="nxpatch-cpu-") as folder:
        standins.install(folder)
        return dict(jobs.in_fork(lambda: proofs.prove(path)))


if __name__ == "__main__":
    del sys.path[0]  # the scripts beside this one must not hide the target's modules
    request = json.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_text(json.dumps(prove(**request)))
