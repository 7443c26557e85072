"""Times a rehearsal of the 8B Qwen3-VL config at TP 2 beside the import of the stack.

    NXPATCH_TEST_TREES=... NXPATCH_TEST_VLLM_PYTHON=... python -m benchmarks.rehearse_speed [TREE]

Each part is a whole process, from its start, and the best of `--rounds` counts. Memory is the peak
of the sum over all its processes, with shared pages counted once (PSS).
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.cpu.configs import model_folder
from tests.support.cli import clean_env
from tests.support.cpu_stack import on_standins, real_stack
from tests.support.launches import CARD_CONFIG

IMPORT = "from nxpatch_cpu.stack import import_stack; import_stack()"
NO_THIRD_STEP = """
import sys
from nxpatch.cli.main import main
from nxpatch.commands import rehearse
rehearse.check_answers = lambda *_: []
sys.exit(main())
"""
MARK = "NXPATCH_BENCHMARK"


def launch(model):
    text = CARD_CONFIG["text_neuron_config"] | {"batch_size": 4, "tkg_batch_size": 4}
    config = {"override_neuron_config": CARD_CONFIG | {"text_neuron_config": text}}
    sizes = ["-tp", "2", "--max-model-len", "8192", "--max-num-seqs", "4"]
    flags = ["--no-enable-prefix-caching", "--additional-config", json.dumps(config)]
    return ["vllm", "serve", model, *sizes, *flags]


def memory_kb():
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            environment = (process / "environ").read_bytes()
            if f"{MARK}={os.getpid()}\0".encode() in environment:
                total += int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total


def measure(command, env):
    """Wall seconds, CPU seconds and peak GB."""
    start, peak = time.monotonic(), 0
    process = subprocess.Popen(
        command, env=clean_env(**env, **{MARK: os.getpid()}), stdout=subprocess.PIPE, text=True
    )
    with process:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, memory_kb())
            time.sleep(0.2)
        _, process.returncode, usage = ended
        assert process.returncode == 0, process.stdout.read()
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, peak / 1e6


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("tree", nargs="?", default="wheel-0.8")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        venv = real_stack(folder / "venv", args.tree)
        nxpatch = [sys.executable, "-m", "nxpatch"]
        apply = [*nxpatch, "apply", "--recommended", "--python", venv.python]
        subprocess.run(apply, check=True, stdout=subprocess.DEVNULL)
        words = ["rehearse", "--python", venv.python, "--instance", "inf2.8xlarge"]
        words += ["--logs", folder / "logs", "--", *launch(model_folder(folder, "qwen3_vl"))]
        parts = {
            "import": ([venv.python, "-c", IMPORT], on_standins(folder)),
            "steps 1 and 2": ([sys.executable, "-c", NO_THIRD_STEP, *words], {}),
            "all three steps": ([*nxpatch, *words], {}),
        }
        best = {
            name: min(measure(*part) for _ in range(args.rounds)) for name, part in parts.items()
        }
    base_wall, base_cpu, _ = best["import"]
    print("| Part | Wall | CPU | Peak memory |\n|---|---|---|---|")
    for name, (wall, cpu, gb) in best.items():
        times = f"{wall:.1f} s ({wall / base_wall:.1f}x) | {cpu:.1f} s ({cpu / base_cpu:.1f}x)"
        print(f"| {name} | {times} | {gb:.2f} GB |")


if __name__ == "__main__":
    main()
