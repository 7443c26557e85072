"""The serve level."""

from __future__ import annotations

import os
from dataclasses import replace

from nxpatch.operations import verify_gates as gates
from nxpatch.operations.verify_compile import USUAL_PORT, Job, compile_artifacts, show_launch
from nxpatch.operations.verify_run import Run
from nxpatch.report.errors import BadInput, Stop
from nxpatch.report.model import Finding, Report
from nxpatch.target.artifacts import Artifacts, read_artifacts
from nxpatch.target.instances import family_of
from nxpatch.verify.device.fit import judge_fit, judge_model, prefill_buckets, unusable
from nxpatch.verify.device.launch import LOOPBACK, Launch
from nxpatch.verify.device.model import download, find_model
from nxpatch.verify.device.serve import serve_and_check
from nxpatch.verify.inference import MAX_BATCH_SIZE, describe_requests, verify_server


def serve_level(run: Run, job: Job, *, min_speedup: float | None, vision: bool | None) -> None:
    gates.require_device(run, job.place)
    gates.require_nxdi(run, job.place)
    launcher = gates.find_launcher(run, job.place, job.recipes)
    _require_this_instance(run, job)
    found = read_artifacts(job.artifacts or job.folder(job.plan()))
    if found.exists and (problems := unusable(found)):
        raise Stop(*problems)
    text = found.text if found.exists else job.plan().text
    batch_size = min(text["batch_size"], MAX_BATCH_SIZE)
    url = f"http://{LOOPBACK}:{USUAL_PORT}"
    describe_requests(url, model=None, batch_size=batch_size)  # refuses batch 1 before a compile

    launch = _reuse(run, job, found) if found.exists else compile_artifacts(run, job)
    buckets = prefill_buckets(launch.text, read_artifacts(launch.artifacts).stamp)
    images = launch.vision if vision is None else vision
    if run.dry:
        show_launch(run, job, launch, launcher, "Would start, on a free port:")
        run.sections.append(
            describe_requests(
                url,
                model=launch.model,
                batch_size=batch_size,
                min_speedup=min_speedup,
                buckets=buckets,
                vision=images,
            )
        )
        return

    def check(url: str) -> Report:
        return verify_server(
            url,
            run.session,
            model=launch.model,
            batch_size=batch_size,
            min_speedup=min_speedup,
            buckets=buckets,
            vision=images,
        )

    run.evidence = "serve"
    run.details["serve"] = {"artifacts": str(launch.artifacts)}
    run.take(serve_and_check(launch, launcher, job.place.target, run.session, check))


def _require_this_instance(run: Run, job: Job) -> None:
    here, wanted = job.place.environment.host.instance, job.instance_name
    if here and family_of(here) != family_of(wanted) and not run.dry:
        message = f"--instance is {wanted}, but the server would run here, on {here}."
        raise Stop(Finding("serve.other-instance", "error", "--instance", message))


def _reuse(run: Run, job: Job, found: Artifacts) -> Launch:
    place = job.place
    if found.stamp and not job.artifacts:  # the default folder is named for these very choices
        job = replace(job, choices=replace(job.choices, overrides={}, buckets=()))
    model = find_model(_model_name(job, found), job.recipes)
    fit = judge_fit(found, job.choices, job.instance_name, place.provenance)
    run.gate([*fit, *judge_model(found, model)])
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
