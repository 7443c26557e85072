"""Prints what tensor_capture_hook gets from a tiny Llama under generate()."""

import json
import tempfile

from . import graphs  # isort: skip

import torch
from neuronx_distributed_inference.models import config as nxdi
from neuronx_distributed_inference.models.llama.modeling_llama import NeuronLlamaForCausalLM
from neuronx_distributed_inference.utils import hf_adapter
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
reference = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.2,
        pad_token_id=0,
        eos_token_id=None,
    )
)
settings = nxdi.NeuronConfig(
    seq_len=32,
    torch_dtype=torch.float32,
    on_cpu=True,
    on_device_sampling_config=nxdi.OnDeviceSamplingConfig(),
    tensor_capture_config=nxdi.TensorCaptureConfig(modules_to_capture=["layers.0.mlp"]),
)
config = NeuronLlamaForCausalLM.get_config_cls()(
    settings, load_config=hf_adapter.load_pretrained_config(hf_config=reference.config)
)
with tempfile.TemporaryDirectory() as folder:
    model = NeuronLlamaForCausalLM(folder, config)
graphs.load(model, reference)

prompt = torch.tensor([[5, 6, 7, 8]])
options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": 5, "top_k": 1}
captured, expected = [], []
tokens = hf_adapter.HuggingFaceGenerationAdapter(model).generate(
    prompt, tensor_capture_hook=lambda _, tensors: captured.append(tensors), **options
)
reference.model.layers[0].mlp.register_forward_hook(lambda _, __, output: expected.append(output))
result = {
    "nxdi": tokens[0, 4:].tolist(),
    "transformers": reference.generate(prompt, **options)[0, 4:].tolist(),
    "calls": len(captured),
    "distance": float((captured[0][0][:, :4] - expected[0]).abs().max()),
}
print(json.dumps(result))
