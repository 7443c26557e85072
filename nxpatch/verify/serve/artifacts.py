"""Judges whether artifacts that already exist are the ones that were asked for, and fit here."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from nxpatch.environment.artifacts import Artifacts, Stamp
from nxpatch.environment.stack import is_system_package
from nxpatch.report.model import Finding
from nxpatch.verify.compile.compiler import Provenance
from nxpatch.verify.compile.config import CONFIG_KEYS, CompileOptions, flag_for
from nxpatch.verify.compile.model import ModelSource
from nxpatch.verify.compile.settings import is_count

_FLAG = "--artifacts"
_RECOMPILE = "Give --artifacts a new folder, to compile again."


def unusable(artifacts: Artifacts) -> list[Finding]:
    """Why no server can be started on them at all."""
    needed = ["batch_size", "tp_degree", "seq_len"]
    needed += ["pa_block_size", "pa_num_blocks"] if artifacts.text.get("is_prefix_caching") else []
    if artifacts.problem:
        problem = artifacts.problem
    elif not artifacts.finished:
        problem = f"They lack {' and '.join(artifacts.missing)}, so vLLM would compile over them."
    elif lacking := [key for key in needed if not is_count(artifacts.text.get(key))]:
        problem = f"Their config has no usable {lacking[0]}."
    elif artifacts.stamp and artifacts.stamp.tiny:
        problem = "They are those of a --tiny model, which has random weights and no tokenizer."
    else:
        return []
    message = f"The artifacts in {artifacts.folder} cannot be served. {problem}"
    return [Finding("artifacts.unusable", "error", _FLAG, message, _RECOMPILE)]


def judge_fit(
    artifacts: Artifacts,
    choices: CompileOptions,
    instance: str,
    provenance: Provenance,
    linted: Collection[str],
) -> Iterator[Finding]:
    """`linted` holds the ids of lint's findings on the launch that would serve them."""
    # That launch takes its values from the artifacts, so lint never sees these flags of verify.
    for name, (key, *_) in CONFIG_KEYS.items():
        wanted, found = getattr(choices, name), artifacts.text.get(key)
        if wanted and wanted != found:
            message = f"{flag_for(name)} is {wanted}, but the artifacts have {key} {found}."
            yield Finding("artifacts.mismatch", "error", flag_for(name), message, _RECOMPILE)
    if choices.overrides or choices.buckets:
        flag = "--neuron-config" if choices.overrides else "--buckets"
        message = f"{flag} has no effect, because the artifacts are already compiled."
        yield Finding("artifacts.overrides-ignored", "warning", flag, message, _RECOMPILE)
    if artifacts.stamp:
        if "launch.artifacts-target" in linted:
            target = artifacts.stamp.target
            message = f"The artifacts were compiled for {target}, and this is {instance}."
            yield Finding("artifacts.wrong-target", "error", _FLAG, message, _RECOMPILE)
        yield from _judge_stamp(artifacts.stamp, provenance)
    else:
        message = "The artifacts have no stamp, so what they were compiled with was not checked."
        yield Finding("artifacts.no-stamp", "skipped", _FLAG, message)


def judge_model(artifacts: Artifacts, model: ModelSource) -> Iterator[Finding]:
    kind, weights = model.config.get("model_type"), artifacts.weights_path
    if kind and artifacts.model_type and kind != artifacts.model_type:
        message = f"{model.name} is a {kind} model, but the artifacts are {artifacts.model_type}."
        yield Finding("artifacts.mismatch", "error", "--model", message, _RECOMPILE)
    elif model.folder and os.path.isdir(weights) and not model.folder.samefile(weights):
        message = f"NxDI loads the weights that the artifacts name, {weights}, not {model.name}."
        yield Finding("artifacts.other-weights", "warning", "--model", message, _RECOMPILE)


def prefill_buckets(text: Mapping[str, Any], stamp: Stamp | None) -> list[int]:
    """The prompt lengths at which NxDI changes to another graph."""
    if stamp and "context_encoding_model" in stamp.buckets:
        return stamp.buckets["context_encoding_model"]
    stated = text.get("context_encoding_buckets")
    return list(filter(is_count, stated)) if isinstance(stated, list) else []


def _judge_stamp(stamp: Stamp, now: Provenance) -> Iterator[Finding]:
    for name, version in stamp.packages.items():
        # A bake host's driver and runtime take no part in the compile.
        if not is_system_package(name) and now.packages.get(name, version) != version:
            message = (
                f"The artifacts were compiled with {name} {version}, not {now.packages[name]}."
            )
            yield Finding("artifacts.stale", "warning", name, message, _RECOMPILE)
    for id in sorted(stamp.patches.keys() | now.patches.keys()):
        if stamp.patches.get(id) != now.patches.get(id):
            message = f"The patch {id} was not as it is now when the artifacts were compiled."
            yield Finding("artifacts.other-patches", "info", id, message)
