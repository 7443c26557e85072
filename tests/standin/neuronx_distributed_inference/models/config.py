from types import SimpleNamespace

from torch_neuronx.utils import get_platform_target


class OnDeviceSamplingConfig(SimpleNamespace):
    pass


class NeuronConfig:
    async_mode = output_logits = False

    def __init__(self, **settings):
        vars(self).update(settings, target=get_platform_target())
        self.max_length = self.seq_len


class InferenceConfig:
    def __init__(self, text_neuron_config, vision_neuron_config, load_config):
        load_config(self)
        self.neuron_config = text_neuron_config
        self.text_config = SimpleNamespace(**self.text_config, neuron_config=text_neuron_config)
        self.vision_config = SimpleNamespace(
            **self.vision_config, neuron_config=vision_neuron_config
        )
