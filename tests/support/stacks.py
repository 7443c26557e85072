"""Stacks as AWS ships them, and ways to have them judged."""

import functools

from nxpatch.environment.stack import Host, Package, Stack
from nxpatch.matrix.identify import identify
from nxpatch.matrix.judge import judge_stack
from nxpatch.matrix.releases import load_matrix
from nxpatch.report.model import Report

NXDI = "neuronx-distributed-inference"
DRIVER = "aws-neuronx-dkms"
RUNTIME = "aws-neuronx-runtime-lib"
COLLECTIVES = "aws-neuronx-collectives"

SDK_2_28 = {
    "libneuronxla": "2.2.15515.0+50c26cbd",
    "neuronx-cc": "2.23.6484.0+3b612583",
    "neuronx-distributed": "0.17.26814+4b18de63",
    NXDI: "0.8.16251+f3ca5575",
    "nki": "0.2.0+g82fdb402",
    "torch": "2.9.0+cu128",
    "torch-neuronx": "2.9.0.2.12.22436+0f1dac25",
    "torch-xla": "2.9.0",
    "transformers": "4.57.6",
    "vllm": "0.13.0",
    "vllm-neuron": "0.4.1",
}
SYSTEM_2_28 = {
    DRIVER: "2.26.5.0",
    RUNTIME: "2.30.51.0-faafe26f0",
    COLLECTIVES: "2.30.59.0-f5cdefb39",
    "aws-neuronx-tools": "2.28.23.0-f1c114a9d",
}
SDK_2_29 = SDK_2_28 | {
    "libneuronxla": "2.2.16408.0",
    "neuronx-cc": "2.24.5133.0",
    "neuronx-distributed": "0.18.27753",
    NXDI: "0.9.17334+ced6ae4e",
    "nki": "0.3.0+23928721754.g18aa1271",
    "torch": "2.9.1",
    "torch-neuronx": "2.9.0.2.13.24727",
    "vllm": "0.16.0",
    "vllm-neuron": "0.5.0",
}
SDK_2_31_NATIVE = {
    "libtorch-neuronx-lite": "2.11.0.1.0.696+3ee64b38",
    "neuronx-cc": "2.26.6360.0+6f180f47",
    "nki": "0.5.0+28631259367.ga768afa6",
    "torch": "2.11.0",
    "torch-xla": "2.11.0",
    "transformers": "5.1.0",
    "vllm": "0.21.0",
    "vllm-neuron": "0.21.0.1.0.0",
}

matrix = functools.cache(load_matrix)


def judge(versions, *, python="", exact=True, complete=True, absent=(), **host):
    """Judge versions by name, where None is not installed."""
    environment = Stack(
        "test",
        python,
        {name: Package(name, v, exact) for name, v in versions.items() if v is not None},
        Host(**host),
        complete=complete,
        system_complete=complete,
        absent=frozenset(absent),
    )
    return Report("check", findings=judge_stack(identify(environment, matrix()), environment))


def complaints(report):
    return {(f.level, f.id, f.subject) for f in report.findings if f.level in ("warning", "error")}


def blamed(report):
    return {finding.subject for finding in report.findings if finding.level == "error"}


def install_stack(venv, versions=SDK_2_28, without=()):
    for name, version in versions.items():
        if name not in without:
            venv.install(name, version)
    return venv
