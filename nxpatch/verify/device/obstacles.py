"""Says what is known to go wrong with a plan, before an hour is spent on it."""

from __future__ import annotations

from collections.abc import Iterator

from nxpatch.environment.stack import Host
from nxpatch.report.model import Finding
from nxpatch.verify.device.plan import Plan
from nxpatch.verify.device.recipes import Recipes


def judge_plan(plan: Plan) -> Iterator[Finding]:
    instance, model, settings = plan.instance, plan.model, plan.settings
    if settings.known_good:
        yield Finding("compile.settings", "info", "settings", f"Settings from {settings.source}.")
    else:
        what = f"{model.architecture or model.name} on {instance.family}"
        message = f"No known-good settings for {what}, so these are {settings.source}."
        yield Finding("compile.settings", "info", "settings", message)
    if plan.lnc not in instance.lnc:
        allowed = " or ".join(map(str, instance.lnc))
        message = f"LNC is {plan.lnc}, but {instance.name} runs only LNC {allowed}."
        yield Finding("compile.wrong-lnc", "error", "--lnc", message)
    elif instance.cores and plan.text["tp_degree"] > (cores := instance.cores // plan.lnc):
        message = (
            f"TP {plan.text['tp_degree']} needs as many NeuronCores, "
            f"and {instance.name} has {cores} at LNC {plan.lnc}."
        )
        hint = f"Give --tp-degree {cores}, or a larger --instance."
        yield Finding("compile.too-few-cores", "error", "--tp-degree", message, hint)
    if not plan.tiny and 0 < model.longest < plan.text["seq_len"]:
        message = (
            f"The length is {plan.text['seq_len']}, and vLLM refuses to serve {model.name} "
            f"beyond the {model.longest} positions of its config.json."
        )
        hint = f"Give --max-model-len {model.longest} or less."
        yield Finding("compile.too-long", "error", "--max-model-len", message, hint)
    if not model.architecture:
        message = f"The config of {model.name} is not on disk, so this assumes a text-only model."
        yield Finding("model.assumed", "info", "--model", message)
    if not (plan.tiny or model.on_hub or model.has_weights):
        message = f"{model.name} holds no weights. The artifacts will look for them there."
        yield Finding("model.no-weights", "warning", "--model", message)


def judge_memory(plan: Plan, host: Host, recipes: Recipes) -> Iterator[Finding]:
    """It is the host that compiles that needs the memory, not the one that will serve."""
    if plan.tiny or host.memory_gib is None:
        return
    for limit in recipes.memory_limit:
        same = limit.architecture == plan.model.architecture
        large = plan.model.billions >= limit.from_billions
        if same and large and host.memory_gib <= limit.fails_at_gib:
            message = (
                f"Compiling {plan.model.name} runs out of memory on a {limit.fails_at_gib:g} GiB "
                f"host, and this one has {host.memory_gib:.1f} GiB."
            )
            hint = (
                f"Compile on a larger host ({limit.works_at_gib:g} GiB is known to do; it needs no "
                "device) and copy the artifacts here, or use --tiny."
            )
            yield Finding(
                "compile.host-memory", "error", "host-memory", message, hint, limit.source
            )
