"""Puts the user's flags through vLLM's parser, and keeps those that are safe to act on."""

from __future__ import annotations

import contextlib
import dataclasses
import io
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from ..engine import serve_parser

# The engine's settings that only describe the model and its batches. Any other, such as one that
# a later vLLM adds, might name code to import, a file to write or an address to listen on.
_HARMLESS = """
    additional_config async_scheduling block_size convert cpu_offload_gb disable_chunked_mm_input
    disable_hybrid_kv_cache_manager disable_log_stats disable_sliding_window dtype
    enable_chunked_prefill enable_expert_parallel enable_log_requests enable_lora enable_mm_embeds
    enable_prefix_caching enable_prompt_embeds enforce_eager fully_sharded_loras generation_config
    gpu_memory_utilization hf_config_path hf_overrides kv_cache_dtype limit_mm_per_prompt
    logprobs_mode long_prefill_token_threshold lora_dtype max_cpu_loras max_logprobs
    max_long_partial_prefills max_lora_rank max_loras max_model_len max_num_batched_tokens
    max_num_partial_prefills max_num_seqs mm_processor_cache_gb mm_processor_kwargs model
    num_gpu_blocks_override override_generation_config pipeline_parallel_size
    prefix_caching_hash_algo quantization revision runner scheduling_policy seed served_model_name
    skip_tokenizer_init speculative_config stream_interval swap_space tensor_parallel_size
    tokenizer tokenizer_mode trust_remote_code
"""


class FlagsRefused(Exception):
    """vLLM's parser ended the program, with these words."""


def read(words: Sequence[str], folders: Mapping[str, str]) -> tuple[Any, list[str]]:
    """vLLM's AsyncEngineArgs, and the flags of the engine that were left out of them."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.openai.cli_args import validate_parsed_serve_args

    given, defaults = _parse(words), _parse([])
    given.model = given.model_tag or given.model
    validate_parsed_serve_args(given)
    _check_parsers(given)
    left_out = []
    for field in dataclasses.fields(AsyncEngineArgs):
        name, default = field.name, getattr(defaults, field.name, None)
        if name not in _HARMLESS.split() and getattr(given, name, None) != default:
            left_out.append("--" + name.replace("_", "-"))
            setattr(given, name, default)
    for table in (vars(given), given.speculative_config or {}):
        for name in ("model", "tokenizer", "hf_config_path"):
            if table.get(name) in folders:
                table[name] = folders[table[name]]
    return AsyncEngineArgs.from_cli_args(given), left_out


def _parse(words: Sequence[str]) -> Any:
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            return serve_parser().parse_args(list(words))
    except SystemExit:
        raise FlagsRefused("error: " + said.getvalue().partition("error: ")[2].strip()) from None


def _check_parsers(given: Any) -> None:
    """A plugin may add a parser, but it is the user's code, so it is not loaded to find out."""
    named = given.enable_auto_tool_choice or given.reasoning_parser
    if named and not (given.tool_parser_plugin or given.reasoning_parser_plugin):
        from vllm.entrypoints.openai.api_server import validate_api_server_args

        # The engine would copy --reasoning-parser into that config, and then fail in the same way.
        validate_api_server_args(Namespace(**{**vars(given), "structured_outputs_config": given}))
