"""The compile level."""

from __future__ import annotations

import json
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from nxpatch.commands.verify import gates
from nxpatch.commands.verify.gates import Workplace
from nxpatch.commands.verify.run import Run
from nxpatch.environment.artifacts import PARTIAL, read_artifacts
from nxpatch.environment.instances import find_instance
from nxpatch.report.errors import BadInput
from nxpatch.report.model import Finding
from nxpatch.verify.device import compile as compiler
from nxpatch.verify.device.launch import Launch, serve_command, serve_variables, shell_lines
from nxpatch.verify.device.model import QWEN3_VL, download, find_model
from nxpatch.verify.device.obstacles import judge_memory, judge_plan
from nxpatch.verify.device.plan import Choices, Plan, make_plan
from nxpatch.verify.device.recipes import Launcher, Recipes
from nxpatch.verify.device.staging import occupied
from nxpatch.verify.payload import payload_command
from nxpatch.verify.session import NO_LOGS

USUAL_PORT = 8000

_TINY_DEFAULT = "Qwen/Qwen3-VL-8B-Instruct"


@dataclass(frozen=True)
class Job:
    place: Workplace
    recipes: Recipes
    model: str | None
    instance: str | None
    artifacts: Path | None
    choices: Choices

    @property
    def instance_name(self) -> str:
        given = self.instance
        return self.place.stack.host.instance if given is None else find_instance(given).name

    @property
    def kept(self) -> bool:
        """A tiny model's artifacts are deleted, unless a folder was named for them."""
        return bool(self.artifacts) or not self.choices.tiny

    def plan(self) -> Plan:
        if self.model is None and not self.choices.tiny:
            hint = f"Give a folder or a hub id, such as --model {_TINY_DEFAULT}."
            raise BadInput("usage", "--model", "There is no --model to compile.", hint)
        if not self.instance_name:
            message = "This host's Neuron instance type is not known, so --instance is needed."
            hint = "Name the type that will serve, such as --instance inf2.8xlarge."
            raise BadInput("usage", "--instance", message, hint)
        model = find_model(_TINY_DEFAULT if self.model is None else self.model, self.recipes)
        return make_plan(model, find_instance(self.instance_name), self.recipes, self.choices)

    def folder(self, plan: Plan) -> Path:
        return self.artifacts or compiler.default_folder(plan, self.place.provenance)


def compile_level(run: Run, job: Job) -> None:
    gates.require_nxdi(run, job.place)
    launch = compile_artifacts(run, job)
    if not job.choices.tiny:
        launcher = gates.find_launcher(run, job.place, job.recipes)
        show_launch(run, job, launch, launcher, "vLLM loads the result with:")


def compile_artifacts(run: Run, job: Job) -> Launch:
    plan = job.plan()
    if run.dry:
        return _describe(run, job, plan)
    _refuse_obstacles(run, job, plan)
    gates.run_check(run, job.place, plan.instance.name)
    plan = _downloaded(run, job, plan, weights=False)
    qwen3_vl = plan.model.architecture == QWEN3_VL
    gates.run_host_level(run, job.place, qwen3_vl=qwen3_vl, batch_size=plan.text["batch_size"])
    plan = _downloaded(run, job, plan, weights=True)
    run.gate(judge_plan(plan))

    folder = job.folder(plan) if job.kept else run.session.log("tiny")
    run.evidence = "compile"
    run.details["compile"] = {"config": compiler.compile_request(plan, folder)}
    place = job.place
    run.findings += compiler.compile_model(
        plan, folder, place.provenance, place.target, run.session
    )
    stamp = read_artifacts(folder).stamp
    run.details["compile"] |= {
        "artifacts": str(folder) if job.kept else None,
        "stamp": stamp and asdict(stamp),
    }
    message = f"Compiled {compiler.describe(plan)}." + (f"\n  {folder}" if job.kept else "")
    run.findings.append(Finding("compile.done", "ok", "compile", message))
    if not job.kept:
        shutil.rmtree(folder)
    if run.level == "compile":
        run.findings.append(_not_shown(job, plan, folder))
    return Launch.of(plan, folder)


def show_launch(run: Run, job: Job, launch: Launch, launcher: Launcher, title: str) -> None:
    command = serve_command(launch, launcher, job.place.target.python, USUAL_PORT)
    variables = serve_variables(launch, launcher)
    run.details["serve"] = {"command": command, "environment": variables}
    run.sections.append(f"{title}\n{shell_lines(variables, command)}")


def _refuse_obstacles(run: Run, job: Job, plan: Plan) -> None:
    host = job.place.stack.host
    errors = [finding for finding in judge_plan(plan) if finding.level == "error"]
    run.gate([*errors, *judge_memory(plan, host, job.recipes), *_occupied(job, plan)])


def _occupied(job: Job, plan: Plan) -> list[Finding]:
    return occupied(job.folder(plan)) if job.kept else []


def _downloaded(run: Run, job: Job, plan: Plan, *, weights: bool) -> Plan:
    """Until its config is on disk, a hub model is known only by its name."""
    if plan.tiny:
        return plan
    model = download(plan.model, job.place.target, run.session, weights=weights)
    plan = make_plan(model, plan.instance, job.recipes, job.choices)
    _refuse_obstacles(run, job, plan)
    return plan


def _describe(run: Run, job: Job, plan: Plan) -> Launch:
    folder = job.folder(plan) if job.kept else NO_LOGS / "tiny"
    request = compiler.compile_request(plan, folder / PARTIAL)
    command = payload_command(job.place.target, compiler.SCRIPT, "compile", NO_LOGS)
    variables = compiler.compile_variables(plan, NO_LOGS)
    run.details["compile"] = {"config": request, "command": command, "environment": variables}
    if plan.model.on_hub and not plan.tiny:
        run.sections.append(f"Would download {plan.model.name}, and use its folder in the cache.")
    run.sections += [
        f"Would compile {compiler.describe(plan)}, into:\n{folder}",
        f"The config, as {command[-2]}:\n{json.dumps(request, indent=2)}",
        f"The command, where {NO_LOGS} is the run's log folder:\n{shell_lines(variables, command)}",
    ]
    # The real run may be on another host.
    memory = judge_memory(plan, job.place.stack.host, job.recipes)
    here = [replace(finding, level="warning") for finding in memory]
    run.gate([*judge_plan(plan), *_occupied(job, plan), *here])
    return Launch.of(plan, folder)


def _not_shown(job: Job, plan: Plan, folder: Path) -> Finding:
    if plan.tiny:
        message = "The model itself was not compiled, and may still fail by its size."
        return Finding("compile.tiny", "skipped", "--tiny", message)
    command = job.place.target.command("verify", "--level", "serve", "--artifacts", str(folder))
    message = "Its answers were not checked: that takes a Neuron device."
    return Finding("compile.not-served", "skipped", "serve", message, command)
