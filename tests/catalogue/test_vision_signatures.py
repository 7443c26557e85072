"""generate() refuses a keyword that a model's forward does not name, so no patch may hide one."""

import pytest

from nxpatch.commands.apply import apply
from nxpatch.commands.check import check
from tests.support.cpu_stack import prove, real_stack
from tests.support.patching import done

KEYWORDS = """
import importlib, inspect

def prove():
    for name, model in dict(qwen3_vl="Qwen3VL", qwen2_vl="Qwen2VL", pixtral="Pixtral", llama4="Llama4").items():
        module = importlib.import_module(f"neuronx_distributed_inference.models.{name}.modeling_{name}")
        named = inspect.signature(getattr(module, f"Neuron{model}ForCausalLM").forward).parameters
        assert {"attention_mask", "pixel_values", "tensor_capture_hook"} <= set(named), name
    return "Each forward names its keywords."
"""  # noqa: E501


@pytest.mark.slow
def test_a_patched_forward_still_names_its_keywords(tmp_path):
    venv = real_stack(tmp_path / "venv", "wheel-0.9")
    done(apply(*check(python=venv.root).details["available"], python=venv.root))
    (result,) = prove(venv, KEYWORDS)
    assert result["outcome"] == "done", result
