"""NxDI's utils/constants.py, with applications whose compile() does what FAKE_COMPILE says."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace


class NeuronConfig:
    def __init__(self, **values):
        if "misspelt" in values:
            logging.warning("NeuronConfig init: Unexpected keyword arguments: {'misspelt': 1}")
        self.buckets = values.get("context_encoding_buckets") or [128, values["seq_len"]]
        vars(self).update(values)


class Config:
    def __init__(self, text_neuron_config, vision_neuron_config=None, *, load_config):
        load_config(self)
        self.neuron_config, self.vision = text_neuron_config, vision_neuron_config

    def save(self, folder):
        Path(folder, "neuron_config.json").write_text(json.dumps(self.document(folder)))

    def document(self, model):
        text = {"neuron_config": vars(self.neuron_config)}
        top = {"_name_or_path": model, "model_type": self.model_type, **text}
        if not self.vision:
            return top
        return top | {"text_config": text, "vision_config": {"neuron_config": vars(self.vision)}}


class Application:
    get_config_cls = staticmethod(lambda: Config)
    get_neuron_config_cls = staticmethod(lambda: NeuronConfig)

    def __init__(self, model, config=None):
        self.model, self.config = model, config
        self.models = [SimpleNamespace(tag="context_encoding_model", config=config)]

    def compile(self, output):
        folder, work = Path(output), Path(os.environ["BASE_COMPILE_WORK_DIR"])
        (folder / "neuron_config.json").write_text(json.dumps(self.config.document(self.model)))
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        (work / "graph.neff").write_text("large")
        (work / "log-neuron-cc.txt").write_text(json.dumps(dict(os.environ)))
        behave(os.environ.get("FAKE_COMPILE", ""), folder)
        for part in ("text_model", "vision_model") if self.config.vision else (".",):
            (folder / part).mkdir(exist_ok=True)
            (folder / part / "model.pt").write_text("graph")
            own = self.config.vision if part == "vision_model" else self.config.neuron_config
            if vars(own).get("save_sharded_checkpoint"):
                (folder / part / "weights").mkdir()
                (folder / part / "weights/tp0_sharded_checkpoint.safetensors").write_text("weights")
        if os.environ.get("FAKE_COMPILE") == "lose-graph":
            (folder / "model.pt").unlink()


def behave(behaviour, folder):
    if behaviour == "hang":
        (folder / "model.pt").write_text("half a graph")
        compiler = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        Path(os.environ["FAKE_PIDS"]).write_text(f"{os.getpid()} {compiler.pid}\n")
        time.sleep(600)
    elif behaviour == "oom":
        os.kill(os.getpid(), signal.SIGKILL)
    elif behaviour == "intruder":
        (folder.parent / "model.pt").write_text("someone else's")
    elif behaviour.startswith("say "):
        print(behaviour[4:], *(f"cleaning up, step {step}" for step in range(200)), sep="\n")
        raise RuntimeError("the compiler returned 70")


MODEL_TYPES = {name: {"causal-lm": Application} for name in ("llama", "qwen3", "qwen3_vl")}
