import torch


class NeuronBaseForCausalLM(torch.nn.Module):
    def __init__(self, model_path, config):
        super().__init__()
        self.config = config
        self.neuron_config = config.neuron_config
        self.async_mode = self.neuron_config.async_mode
        self.on_device_sampling = self.neuron_config.on_device_sampling_config is not None

    def forward(self, input_ids, tensor_capture_hook=None):
        raise NotImplementedError("The stand-in has no text-only models.")

    def _is_prefill(self, position_ids):
        return bool((position_ids == 0).any())
