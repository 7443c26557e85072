"""The serve level."""

from __future__ import annotations

import functools
import os
from dataclasses import replace
from typing import Any

from nxpatch.commands.verify import gates
from nxpatch.commands.verify.compile import USUAL_PORT, Job, compile_artifacts, show_launch
from nxpatch.commands.verify.run import Run
from nxpatch.environment.artifacts import Artifacts, read_artifacts
from nxpatch.environment.instances import family_of
from nxpatch.report.errors import BadInput, CannotTell, Stop
from nxpatch.report.model import Finding
from nxpatch.verify.device.fit import judge_fit, judge_model, prefill_buckets, unusable
from nxpatch.verify.device.launch import LOOPBACK, Launch
from nxpatch.verify.device.model import download, find_model
from nxpatch.verify.device.serve import serve_and_check
from nxpatch.verify.inference import (
    MAX_BATCH_SIZE,
    check_batch_size,
    describe_requests,
    verify_server,
)


def serve_level(run: Run, job: Job, *, min_speedup: float | None, vision: bool | None) -> None:
    gates.require_device(run, job.place)
    gates.require_nxdi(run, job.place)
    launcher = gates.find_launcher(run, job.place, job.recipes)
    _require_this_instance(run, job)
    found = read_artifacts(job.artifacts or job.folder(job.plan()))
    launch = _reuse(run, job, found) if found.exists else _compile(run, job)
    options: dict[str, Any] = {
        "model": launch.model,
        "batch_size": min(launch.text["batch_size"], MAX_BATCH_SIZE),
        "min_speedup": min_speedup,
        "buckets": prefill_buckets(launch.text, read_artifacts(launch.artifacts).stamp),
        "vision": launch.vision if vision is None else vision,
    }
    if run.dry:
        show_launch(run, job, launch, launcher, "Would start, on a free port:")
        run.sections.append(describe_requests(f"http://{LOOPBACK}:{USUAL_PORT}", **options))
        return
    run.evidence = "serve"
    run.details["serve"] = {"artifacts": str(launch.artifacts)}
    check = functools.partial(verify_server, session=run.session, **options)
    run.take(serve_and_check(launch, launcher, job.place.target, run.session, check))


def _require_this_instance(run: Run, job: Job) -> None:
    here, wanted = job.place.stack.host.instance, job.instance_name
    if here and family_of(here) != family_of(wanted) and not run.dry:
        message = f"--instance is {wanted}, but the server would run here, on {here}."
        raise Stop(Finding("serve.other-instance", "error", "--instance", message))


def _compile(run: Run, job: Job) -> Launch:
    if job.model is None:
        message = f"{job.artifacts} holds no artifacts, and there is no --model to compile into it."
        raise BadInput("usage", "--artifacts", message, "Check the path, or give --model.")
    check_batch_size(min(job.plan().text["batch_size"], MAX_BATCH_SIZE))  # before the long part
    return compile_artifacts(run, job)


def _reuse(run: Run, job: Job, found: Artifacts) -> Launch:
    if problems := unusable(found):
        raise Stop(*problems)
    place = job.place
    if found.stamp and not job.artifacts:  # the default folder is named for these very choices
        job = replace(job, choices=replace(job.choices, overrides={}, buckets=()))
    model = find_model(_model_name(job, found), job.recipes)
    fit = judge_fit(found, job.choices, job.instance_name, place.provenance)
    run.gate([*fit, *judge_model(found, model)])
    if found.text["batch_size"] == 1:
        message = "The artifacts were compiled for batch 1, so there is no batching to check."
        hint = "Give --artifacts a new folder, with --model and a --batch-size of 2 or more."
        raise CannotTell("inference.no-batch", "--artifacts", message, hint)
    if not run.dry:
        gates.run_check(run, place, job.instance_name)
        qwen3_vl = found.model_type == "qwen3_vl"
        gates.run_host_level(run, place, qwen3_vl=qwen3_vl, batch_size=found.text["batch_size"])
        model = download(model, place.target, run.session, weights=True)
    name = str(model.folder or model.name)
    return Launch(name, found.folder, found.text, vision=found.vision is not None)


def _model_name(job: Job, found: Artifacts) -> str:
    if job.model is not None:
        return job.model
    if os.path.isdir(found.weights_path):
        return found.weights_path
    if name := found.stamp.model if found.stamp else found.weights_path:
        return name
    raise BadInput("usage", "--model", "The artifacts name no model, so --model is needed.")
