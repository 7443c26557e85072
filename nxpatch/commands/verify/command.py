"""Does batch > 1 really work?"""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from nxpatch.commands.shared.reporting import name_target, open_target, reporting
from nxpatch.commands.verify.compile import Job, compile_level
from nxpatch.commands.verify.gates import Workplace
from nxpatch.commands.verify.run import Run
from nxpatch.commands.verify.serve import serve_level
from nxpatch.commands.verify.usage import check_usage, choose_level
from nxpatch.files.text import AnyPath
from nxpatch.report.errors import BadInput, CannotTell, Stop
from nxpatch.report.model import Finding, Report
from nxpatch.verify import host
from nxpatch.verify.device.launch import ARTIFACTS_VARIABLE
from nxpatch.verify.device.overrides import read_overrides
from nxpatch.verify.device.plan import DEFAULT_BATCH_SIZE, Choices
from nxpatch.verify.device.recipes import load_recipes
from nxpatch.verify.inference import describe_requests, verify_server
from nxpatch.verify.inference.address import Address
from nxpatch.verify.payload import payload_command
from nxpatch.verify.session import NO_LOGS, Session


@reporting("verify")
def verify(
    *,
    python: AnyPath | None = None,
    level: str | None = None,
    url: str | None = None,
    model: AnyPath | None = None,
    batch_size: int | None = None,
    instance: str | None = None,
    artifacts: AnyPath | None = None,
    tiny: bool = False,
    tp_degree: int | None = None,
    lnc: int | None = None,
    max_model_len: int | None = None,
    buckets: Sequence[int] = (),
    neuron_config: Mapping[str, Any] | AnyPath | None = None,
    settings: Sequence[AnyPath] = (),
    min_speedup: float | None = None,
    vision: bool | None = None,
    dry_run: bool = False,
    timeout: float | None = None,
    logs: AnyPath | None = None,
    matrix: Sequence[AnyPath] = (),
    ignore: Collection[str] = (),
    strict: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Run a level, "host" by default, or the inference check against the server at `url`.

    `progress` is told of each new step. Any process that this starts has ended when it returns.
    """
    options = dict(locals())
    level = choose_level(level, url)
    check_usage(level, options)
    session = Session(timeout=timeout, logs=_path(logs), on_progress=progress)
    run = Run(level, session, dry_run, matrix, ignore, strict)
    name = None if model is None else os.fspath(model)
    try:
        if url is not None:
            _url_level(run, url, name, batch_size, min_speedup, buckets, vision)
        elif level == "host":
            _host_level(run, python, batch_size, unused=bool(model or instance))
        else:
            place, recipes = Workplace.open(python), load_recipes(settings)
            overrides = read_overrides(neuron_config)
            choices = Choices(batch_size, tp_degree, lnc, max_model_len, buckets, overrides, tiny)
            # A tiny model must never land where production looks for its artifacts.
            folder = artifacts or (None if tiny else os.environ.get(ARTIFACTS_VARIABLE))
            job = Job(place, recipes, name, instance, _path(folder), choices)
            if level == "compile":
                compile_level(run, job)
            else:
                serve_level(run, job, min_speedup=min_speedup, vision=vision)
    except BadInput:
        raise
    except Stop as stop:
        run.findings += run.explained(stop)
    if dry_run:
        message = "This was a dry run: nothing was run, and nothing is verified."
        run.findings.append(Finding("verify.dry-run", "skipped", "--dry-run", message))
    return run.report()


def _url_level(
    run: Run,
    url: str,
    model: str | None,
    batch_size: int | None,
    min_speedup: float | None,
    buckets: Sequence[int],
    vision: bool | None,
) -> None:
    name_target(str(Address.parse(url)))
    options: dict[str, Any] = {
        "model": model,
        "batch_size": batch_size or DEFAULT_BATCH_SIZE,
        "min_speedup": min_speedup,
        "buckets": buckets,
        "vision": vision,
    }
    if run.dry:
        run.details["requests"] = describe_requests(url, **options)
        run.sections.append(run.details["requests"])
    else:
        run.take(verify_server(url, run.session, **options))
        run.evidence = "url"


def _host_level(run: Run, python: AnyPath | None, batch_size: int | None, *, unused: bool) -> None:
    target = open_target(python)
    if unused:
        message = "The host level tests NxDI's Qwen3-VL code, whatever --model and --instance say."
        run.findings.append(Finding("verify.unused-option", "info", "host", message))
    if run.dry:
        sizes = host.batch_sizes(batch_size)
        try:
            host.find_nxdi(target)
        except CannotTell as stop:
            run.lacks(stop)
        run.details["host"] = {"batch_sizes": sizes}
        command = shlex.join(payload_command(target, host.SCRIPT, "host", NO_LOGS))
        run.sections.append(
            "Would run NxDI's Qwen3-VL code on the CPU, with recorders for its graphs.\n"
            f"  batch sizes  {', '.join(map(str, sizes))}\n"
            f"  command      {command}"
        )
        return
    try:
        run.take(host.verify_host(target, run.session, batch_size=batch_size))
    finally:
        run.evidence = "host" if run.session.folder else "none"


def _path(given: AnyPath | None) -> Path | None:
    return Path(os.path.abspath(os.path.expanduser(given))) if given else None
