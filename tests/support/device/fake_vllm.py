"""`vllm serve`, which starts an engine and a worker and then does what FAKE_VLLM says."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from openai_server import Handler, HashDecoder, Server

# The engine's own child, which is in another process group and ignores SIGTERM if asked to.
_ENGINE = """
import os, signal, sys, time
if sys.argv[1] == "stubborn":  # before the fork, so that it holds once the ids are written
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
worker = os.fork()
if worker:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.setpgid(worker, worker)
    with open(os.environ["FAKE_PIDS"], "w") as record:
        print(os.getppid(), os.getpid(), worker, file=record)
time.sleep(600)
"""


class CrossTalking(HashDecoder):
    def step(self, slot, running):
        self.states[slot] ^= len(running) - 1
        return super().step(slot, running)


class Crashing(HashDecoder):
    def decode(self, slots):
        if len(slots) > 1:
            print("Traceback (most recent call last):\n  File 'x'\nIndexError: row 1 of 1")
            raise IndexError("row 1 of 1")
        return super().decode(slots)


class WithoutLogprobs(Handler):
    def refusal(self, job):
        if self.body.get("logprobs"):
            print("Traceback (most recent call last):\n  File 'x'\nIndexError: list index")
            return 500, "list index out of range"
        return super().refusal(job)


def start_up(behaviour):
    artifacts = Path(os.environ["NEURON_COMPILED_ARTIFACTS"])
    if not os.path.exists(
        json.loads((artifacts / "neuron_config.json").read_text())["_name_or_path"]
    ):
        behaviour = "recompile"
    if behaviour == "die":
        print("(EngineCore_DP0 pid=7) ERROR 01-02 03:04:05 [core.py:866] KeyError: 'first'")
        sys.exit("RuntimeError: Engine core initialization failed.")
    if behaviour == "recompile":
        print("WARNING Exception: Can not find model.safetensors")
        print(f"WARNING Unable to find precompiled artifacts from {artifacts}. Recompiling...")
    if behaviour in ("recompile", "recompile-unlogged"):
        (artifacts / "neuron_config.json").write_text("{}")
    if behaviour in ("recompile", "recompile-unlogged", "hang", "stubborn"):
        time.sleep(600)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs=2)
    for flag in ("--port", "--max-num-seqs", "--max-model-len"):
        parser.add_argument(flag, type=int, required=True)
    args, _ = parser.parse_known_args()
    behaviour = os.environ.get("FAKE_VLLM", "")
    Path("started.json").write_text(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)}))
    subprocess.Popen([sys.executable, "-c", _ENGINE, behaviour])
    while not os.path.exists(os.environ["FAKE_PIDS"]) or not os.path.getsize(
        os.environ["FAKE_PIDS"]
    ):
        time.sleep(0.01)
    start_up(behaviour)
    with Server(
        {"cross-talk": CrossTalking, "crash": Crashing}.get(behaviour, HashDecoder)(),
        slots=args.max_num_seqs,
        port=args.port,
        models=(args.words[1],),
        max_model_len=args.max_model_len,
        vision=True,
        handler=WithoutLogprobs,
    ) as server:
        server.wait()


if __name__ == "__main__":
    main()
