from types import SimpleNamespace

from torch_neuronx.utils import get_platform_target


class OnDeviceSamplingConfig(SimpleNamespace):
    pass


class NeuronConfig(SimpleNamespace):
    def __init__(self, **settings):
        defaults = {"async_mode": False, "output_logits": False, "target": get_platform_target()}
        super().__init__(**{**defaults, **settings})
        self.tkg_batch_size = self.batch_size


class InferenceConfig:
    def __init__(self, text_neuron_config, vision_neuron_config, load_config):
        load_config(self)
        self.neuron_config = text_neuron_config
        self.text_config = SimpleNamespace(**self.text_config, neuron_config=text_neuron_config)
        self.vision_config = SimpleNamespace(
            **self.vision_config, neuron_config=vision_neuron_config
        )
