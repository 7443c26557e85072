"""Compiles a plan with the target's NxDI, and stamps the result."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nxpatch import __version__
from nxpatch.environment.artifacts import STAMP, Stamp, read_artifacts
from nxpatch.environment.interpreter import Target
from nxpatch.environment.stack import NXDI
from nxpatch.files.cache import cache_folder
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding
from nxpatch.verify.device.overrides import FLAG
from nxpatch.verify.device.plan import LNC_VARIABLE, Plan
from nxpatch.verify.device.staging import staged
from nxpatch.verify.payload import run_payload
from nxpatch.verify.process import ProcessFailed
from nxpatch.verify.session import Session

SCRIPT = "compile_model.py"

_KEPT_FROM_COMPILER = (".txt", ".log", ".json")


@dataclass(frozen=True)
class Provenance:
    packages: dict[str, str]
    patches: dict[str, dict[str, str | None]]


def default_folder(plan: Plan, provenance: Provenance) -> Path:
    """The same for the same work, so that a serve finds what a compile left."""
    work = [plan.model.name, plan.platform, plan.text, plan.vision, vars(provenance)]
    digest = hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()[:8]
    name = re.sub(r"[^\w.-]", "-", Path(plan.model.name).name)
    batch = plan.text["batch_size"]
    return cache_folder() / "artifacts" / f"{name}-{plan.instance.family}-b{batch}-{digest}"


def compile_request(plan: Plan, folder: Path | str) -> dict[str, Any]:
    return {
        "architecture": plan.model.architecture,
        "model": str(plan.model.folder or plan.model.name),
        "tiny": plan.tiny,
        "output": str(folder),
        "text": plan.text,
        "vision": plan.vision,
    }


def compile_variables(plan: Plan, logs: Path) -> dict[str, str]:
    return {
        "NEURON_PLATFORM_TARGET_OVERRIDE": plan.platform,
        LNC_VARIABLE: str(plan.lnc),
        # NxD deletes this folder first, so it must be neither the user's nor another compile's.
        "BASE_COMPILE_WORK_DIR": f"{logs}/compiler/",
        "HF_HUB_OFFLINE": "1",
    }


def compile_model(
    plan: Plan, folder: Path, provenance: Provenance, target: Target, session: Session
) -> list[Finding]:
    """Raises Stop where it fails; the findings are only remarks."""
    log = session.log("compile.log")
    session.progress(f"compiling {describe(plan)} (log: {log})")
    with staged(folder) as partial:
        request = compile_request(plan, partial)
        variables = compile_variables(plan, log.parent)
        result = run_payload(target, session, SCRIPT, request, name="compile", env=variables)
        if "supported" in result:
            message = f"This NxDI has no {plan.model.architecture}, so vLLM cannot serve it."
            hint = f"It has {', '.join(result['supported'])}."
            raise Stop(Finding("compile.unsupported-model", "error", NXDI, message, hint))
        _check_result(plan, partial, log)
        stamp = _stamp(plan, provenance, result["buckets"])
        (partial / STAMP).write_text(stamp.to_json(), encoding="utf-8")
    for file in (log.parent / "compiler").rglob("*"):
        if file.is_file() and file.suffix not in _KEPT_FROM_COMPILER:
            file.unlink()
    return list(_remarks(result))


def describe(plan: Plan) -> str:
    what = f"a tiny {plan.model.architecture}" if plan.tiny else plan.model.name
    text = plan.text
    return (
        f"{what} for {plan.instance.name} at batch {text['batch_size']}, "
        f"TP {text['tp_degree']}, LNC {plan.lnc}, length {text['seq_len']}"
    )


def _check_result(plan: Plan, folder: Path, log: Path) -> None:
    artifacts = read_artifacts(folder)
    batch = artifacts.text.get("batch_size")
    if not artifacts.finished:
        problem = artifacts.problem or f"It left no {' and no '.join(artifacts.missing)}."
    elif batch != plan.text["batch_size"]:
        problem = f"It saved batch size {batch}, not {plan.text['batch_size']}."
    else:
        return
    message = f"NxDI's compile() returned, but did not do its work. {problem}"
    raise ProcessFailed(Finding("compile.incomplete", "error", NXDI, message), log)


def _stamp(plan: Plan, provenance: Provenance, buckets: dict[str, list[int]]) -> Stamp:
    return Stamp(
        nxpatch=__version__,
        model=plan.model.name,
        tiny=plan.tiny is not None,
        instance=plan.instance.name,
        target=plan.instance.family,
        lnc=plan.lnc,
        tp_degree=plan.text["tp_degree"],
        batch_size=plan.text["batch_size"],
        max_model_len=plan.text["seq_len"],
        buckets=buckets,
        packages=provenance.packages,
        patches=provenance.patches,
    )


def _remarks(result: Mapping[str, Any]) -> Iterator[Finding]:
    for keys in dict.fromkeys(result["ignored"]):
        message = f"This NxDI does not know these keys, and ignored them: {keys}."
        yield Finding("compile.ignored-keys", "warning", FLAG, message, "Check their spelling.")
