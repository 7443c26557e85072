"""As much of transformers as it takes to write a tiny model."""

import json
from pathlib import Path
from types import SimpleNamespace


class AutoConfig:
    @staticmethod
    def for_model(model_type, **values):
        return SimpleNamespace(model_type=model_type, **values)


class LlamaForCausalLM:
    def __init__(self, config):
        self.config = config

    def to(self, dtype):
        return self

    def save_pretrained(self, folder):
        Path(folder, "config.json").write_text(json.dumps(vars(self.config)))


Qwen3VLForConditionalGeneration = LlamaForCausalLM
