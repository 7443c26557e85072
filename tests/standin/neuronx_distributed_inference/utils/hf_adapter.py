import json
from pathlib import Path


def load_pretrained_config(folder):
    return lambda config: vars(config).update(json.loads(Path(folder, "config.json").read_text()))


class HuggingFaceGenerationAdapter:
    def prepare_inputs_for_generation(self, input_ids, **kwargs):
        tensor_capture_hook = kwargs.get("tensor_capture_hook")
        return {"input_ids": input_ids, "tensor_capture_hook": tensor_capture_hook}
