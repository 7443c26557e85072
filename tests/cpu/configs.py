"""Configs with the sizes and settings of released models."""

import json

_TEXT = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "torch_dtype": "bfloat16"}
_QWEN = _TEXT | {"vocab_size": 151936, "bos_token_id": 151643, "eos_token_id": 151645}


def _sizes(layers, width, inner, heads, kv_heads, longest, theta):
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": longest,
        "rope_theta": theta,
    }


def _named(model_type, architecture):
    return {"model_type": model_type, "architectures": [architecture]}


CONFIGS = {
    "llama": _named("llama", "LlamaForCausalLM")
    | _TEXT
    | _sizes(16, 2048, 8192, 32, 8, 131072, 500000.0)
    | {
        "vocab_size": 128256,
        "head_dim": 64,
        "tie_word_embeddings": True,
        "eos_token_id": [128001, 128008, 128009],
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
    "qwen2": _named("qwen2", "Qwen2ForCausalLM")
    | _QWEN
    | _sizes(28, 3584, 18944, 28, 4, 32768, 1e6)
    | {"sliding_window": 131072, "use_sliding_window": False, "max_window_layers": 28},
    "qwen3": _named("qwen3", "Qwen3ForCausalLM")
    | _QWEN
    | _sizes(28, 1024, 3072, 16, 8, 40960, 1e6)
    | {"head_dim": 128, "tie_word_embeddings": True},
    "qwen3_moe": _named("qwen3_moe", "Qwen3MoeForCausalLM")
    | _QWEN
    | _sizes(48, 2048, 6144, 32, 4, 40960, 1e6)
    | {
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
    "mistral": _named("mistral", "MistralForCausalLM")
    | _TEXT
    | _sizes(32, 4096, 14336, 32, 8, 32768, 1e6)
    | {"vocab_size": 32768, "sliding_window": None},
    "mixtral": _named("mixtral", "MixtralForCausalLM")
    | _TEXT
    | _sizes(32, 4096, 14336, 32, 8, 32768, 1e6)
    | {"vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen3_vl": _named("qwen3_vl", "Qwen3VLForConditionalGeneration")
    | {
        "tie_word_embeddings": False,
        "image_token_id": 151655,
        "text_config": _QWEN
        | _sizes(36, 4096, 12288, 32, 8, 262144, 5e6)
        | {
            "head_dim": 128,
            "rope_scaling": {
                "rope_type": "default",
                "mrope_interleaved": True,
                "mrope_section": [24, 20, 20],
            },
        },
        "vision_config": {
            "depth": 27,
            "deepstack_visual_indexes": [8, 16, 24],
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_heads": 16,
            "out_hidden_size": 4096,
        },
    },
}


def model_folder(parent, name, **changes):
    """A folder with only that config.json."""
    folder = parent / name
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[name] | changes))
    return folder
