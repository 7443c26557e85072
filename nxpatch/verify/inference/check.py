"""Runs the inference check from first contact to report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nxpatch.report.errors import CannotTell
from nxpatch.report.model import Finding, Report
from nxpatch.verify.inference import throughput, verdict
from nxpatch.verify.inference.address import Address
from nxpatch.verify.inference.answer import Fault
from nxpatch.verify.inference.client import Client
from nxpatch.verify.inference.discovery import discover
from nxpatch.verify.inference.faults import explain_fault
from nxpatch.verify.inference.prompts import Shape, choose_shapes
from nxpatch.verify.inference.rounds import Trial, run_round
from nxpatch.verify.inference.traffic import Traffic
from nxpatch.verify.session import Session


def run_check(
    address: Address,
    session: Session,
    *,
    model: str | None,
    batch_size: int,
    min_speedup: float | None,
    buckets: Sequence[int],
    vision: bool | None,
) -> Report:
    traffic = Traffic(Client(address), session)
    trials: list[Trial] = []
    findings: list[Finding] = []
    timings: list[throughput.Timing] = []
    try:
        served = discover(traffic, model, vision)
        shapes = choose_shapes(
            batch_size,
            vision=served.takes_images,
            buckets=buckets,
            max_length=served.max_length,
            template_tokens=served.template_tokens,
        )
        shapes = _compare_answers(traffic, shapes, batch_size, trials)
        judged = verdict.judge(trials, batch_size, sees_images=not served.notes)
        findings = [*judged, *served.notes]
        if verdict.guilty(trials):
            message = "Throughput was not measured, since the answers are wrong."
            findings.append(Finding("inference.speedup", "skipped", "throughput", message))
        else:
            timings = throughput.measure(traffic, shapes, batch_size)
            findings.append(throughput.judge_speedup(timings[-1], min_speedup))
    except Fault as fault:
        cause = explain_fault(fault, traffic.step, has_answered=traffic.has_answered)
        findings = [*(findings or verdict.cross_talk(trials)), cause]
    except CannotTell as timeout:
        findings = [*(findings or verdict.cross_talk(trials)), *timeout.findings]
    return Report(
        "verify",
        target=str(address),
        findings=findings,
        details={"inference": _details(traffic, trials, timings, batch_size)},
        sections=[throughput.table(timings)] if timings else [],
    )


def _compare_answers(
    traffic: Traffic, shapes: list[Shape], batch_size: int, trials: list[Trial]
) -> list[Shape]:
    """Returns the shapes as the server took them."""
    while not trials or verdict.needs_another_round(trials):
        run_round(traffic, shapes, batch_size, trials)
        shapes = [trial.request.shape for trial in trials[-len(shapes) :]]
    return shapes


def _details(
    traffic: Traffic, trials: list[Trial], timings: list[throughput.Timing], batch_size: int
) -> dict[str, Any]:
    return {
        "url": str(traffic.client.address),
        "model": traffic.dialect.model,
        "batch_size": batch_size,
        "most_at_once": verdict.most_at_once(trials),
        "logprobs": any(trial.alone.steps for trial in trials),
        "requests": [
            {
                "number": trial.request.number,
                "prompt_tokens": trial.alone.prompt_tokens,
                "image": list(trial.request.shape.image or ()) or None,
                "repeatable": trial.other_alone is None,
                "known_answer_alone": trial.request.answered_by(trial.alone.text),
                "batched": dict(Counter(one.outcome.kind for one in trial.batched)),
            }
            for trial in trials
        ],
        "throughput": [asdict(timing) for timing in timings],
        "log": str(traffic.log),
    }
