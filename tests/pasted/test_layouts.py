"""Each layout, clean and as it looks after a trip through other programs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxpatch.environment.pasted import read_listing, versions_in

CC, NXDI, DKMS = "neuronx-cc", "neuronx-distributed-inference", "aws-neuronx-dkms"
RUNTIME = "aws-neuronx-runtime-lib"

# A version that ends in "~" is one that may be shortened.
LAYOUTS = {
    "pip list": (
        "Package    Version Editable project location\n---------- ------- ----\n"
        "Jinja2     3.1\nneuronx_cc 2.22.12471.0+b4a00d10\nvllm       0.11.0  /src/my vllm",
        {"jinja2": "3.1", CC: "2.22.12471.0+b4a00d10", "vllm": "0.11.0"},
    ),
    "grep": (
        "(env) me@ip-10-0-0-1:~$ pip list | grep -i neuron\n"
        f"libneuronxla                  2.2.1\n{NXDI} 0.7.15063+bafa28d5",
        {"libneuronxla": "2.2.1~", NXDI: "0.7.15063+bafa28d5"},
    ),
    "outdated": ("Package Version Latest Type\nvllm 0.11.0 0.13.0 wheel", {"vllm": "0.11.0"}),
    "freeze": (
        "torch==2.8.0\nneuronx-cc==2.22.*\nidna @ file:///croot/idna_1/work\n"
        "nki @ file:///w/nki-0.1.0%2Bg432827ea-py3-none-any.whl#sha256=ab",
        {"torch": "2.8.0", CC: "2.22~", "idna": "", "nki": "0.1.0+g432827ea"},
    ),
    "json": (
        json.dumps([{"name": "torch_xla", "version": "2.8"}], indent=1),
        {"torch-xla": "2.8"},
    ),
    "conda": (
        "# Name  Version  Build  Channel\npytorch  2.8.0  py312_0\nnki  0.1.0  pypi_0  pypi",
        {"torch": "2.8.0", "nki": "0.1.0"},
    ),
    "conda export": ("torch-xla=2.8.1=pypi_0", {"torch-xla": "2.8.1"}),
    "uv log": (
        " + nki==0.1.0\n - ray==2.1.0\n + torch==2.8.0\n - torch-xla==2.7.0\n + torch-xla==2.8.1",
        {"nki": "0.1.0", "torch": "2.8.0", "torch-xla": "2.8.1"},
    ),
    "uv removal": ("Uninstalled 1 package in 3ms\n - torch==2.8.0", {}),
    "bullets like uv's": ("- torch==2.8.0\n- vllm==0.11.0", {"torch": "2.8.0", "vllm": "0.11.0"}),
    "collect_env": (
        "PyTorch version : 2.8.0+cu128\nNvidia driver version: 2.1\nCMake version: version 3.22.1\n"
        "[pip3] torch==2.8.0[pip3] numpy==1.26.4ROCM Version: none\n[conda] numpy 2.0.1 pypi_0 pypi"
        "\nNeuron SDK Version: N/AvLLM Version: 0.11.0",
        {"torch": "2.8.0", "numpy": "1.26.4", "vllm": "0.11.0"},
    ),
    "pip show": (
        "Name: nki\nVersion: 0.1.0\nRequires: neuronx-cc\n---\nName: vLLM\nVersion: 0.11.0",
        {"nki": "0.1.0", "vllm": "0.11.0"},
    ),
    "pip log": (
        "$ pip install vllm==0.9.1 'neuronx-cc==2.*'\nCollecting torch==2.7.0\n"
        "  Downloading neuronx_cc-2.21.1.0-cp312-linux_x86_64.whl (5.1 MB)\n"
        "Requirement already satisfied: numpy<3,>=1.2 in ./lib (from vllm==0.9.1) (1.26.4)\n"
        "  Successfully uninstalled torch-2.9.0\n"
        "Successfully installed torch-2.8.0 torch-xla-2.8.1",
        {"numpy": "1.26.4", "torch": "2.8.0", "torch-xla": "2.8.1"},
    ),
    "bullets": (
        "* **neuronx-cc**: 2.24.x\n- `torch_neuronx` v2.8.0.2.10, `NxD` 0.16\n"
        "1. NxD Inference (wheel): 0.7\n- Driver: 2.25.4.0\n- Neuron runtime version: 2.29\n"
        "- [vLLM Neuron plugin](https://example.com/a): 0.2.2+lts\n- __PyTorch__ = 2.8",
        {CC: "2.24~", "torch-neuronx": "2.8.0.2.10~", "neuronx-distributed": "0.16~", NXDI: "0.7~"}
        | {DKMS: "2.25.4.0", RUNTIME: "2.29~", "vllm-neuron": "0.2.2+lts", "torch": "2.8~"},
    ),
    "table": (
        "| Part | Installed | Required |\n|:--|--|--|\n| NxDI | 0.7.15063 (stock) | 0.8 |\n"
        "| Compiler | `neuronx-cc` 2.22 | 2.23 |",
        {NXDI: "0.7.15063~", CC: "2.22~"},
    ),
    "table across": ("vLLM | NxDI\n--- | ---\n0.11.0 | 0.7", {"vllm": "0.11.0", NXDI: "0.7~"}),
    "prose": (
        "On Ubuntu 22.04 with neuronx-cc-2.22.12471.0 vllm 0.11.0, SDK 2.27 and runtime 2.29.\n"
        "It requires torch 2.9 and I saw transformers>=4.56, nki 0.2+, ONNX runtime 2.1.",
        {CC: "2.22.12471.0~", "vllm": "0.11.0", RUNTIME: "2.29~"},
    ),
    "CSV": ("name,version\nnki,0.1.0\ntorch 2.8.0 -> 2.9.0", {"nki": "0.1.0~"}),
    "apt": (
        f"WARNING: apt does not have a stable CLI interface.\n{DKMS}/unknown 2.27.4.0 all\n"
        f"{RUNTIME}/unknown 2.30.51.0-faafe26f0 amd64 [upgradable from: 2.29.40.0-f954cd7a5]\n"
        "aws-neuronx-tools/now 2.27.33.0 amd64 [installed,upgradable to: 2.28.23.0]\n"
        "triton/jammy,now 1.0 amd64 [installed]",
        {RUNTIME: "2.29.40.0-f954cd7a5", "aws-neuronx-tools": "2.27.33.0"},
    ),
    "dpkg": (
        f"hi  {DKMS}  2.25.4.0  all  driver 1.0\nrc  aws-neuron-dkms  2.3.26.0  amd64  old\n"
        f"{RUNTIME}\t2.29.40.0-f954cd7a5\naws-neuronx-tools 2.27.33.0",
        {DKMS: "2.25.4.0", RUNTIME: "2.29.40.0-f954cd7a5", "aws-neuronx-tools": "2.27.33.0"},
    ),
    "yum": (
        f"{DKMS}.noarch  2.25.4.0-dkms  @neuron\n{DKMS}.noarch  2.26.5.0-dkms  neuron\n"
        f"{RUNTIME}.x86_64\n          2.29.40.0_f954cd7a5-1  @System",
        {DKMS: "2.25.4.0-dkms", RUNTIME: "2.29.40.0_f954cd7a5-1"},
    ),
    "rpm": (
        f"{RUNTIME}-2.29.40.0_f954cd7a5-1.x86_64\naws-neuron-dkms-2.3.26.0-dkms.noarch",
        {RUNTIME: "2.29.40.0_f954cd7a5-1", "aws-neuron-dkms": "2.3.26.0-dkms"},
    ),
    "logs": (
        "NeuronX Compiler version 2.22.12471.0+b4a00d10\nversion:        2.25.4.0",
        {CC: "2.22.12471.0+b4a00d10", DKMS: "2.25.4.0"},
    ),
}


def each_line(form):
    return lambda text: "\n".join(form.format(line) for line in text.split("\n"))


TRIPS = {
    "clean": str,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "fenced": lambda text: f"My setup\n\n```console\n{text}\n```\n",
    "colour": each_line("\x1b[32m{}\x1b[0m  "),
    "quoted": each_line("> {}"),
    "CI": each_line("2026-01-02T03:04:05.678Z (EngineCore_DP0 pid=7) {}"),
    "web page": lambda text: text.replace("  ", " \xa0"),
}


@pytest.mark.parametrize("trip", TRIPS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout, trip):
    text, expected = LAYOUTS[layout]
    environment = read_listing(TRIPS[trip](text), "paste").stack
    found = {
        name: one.version + "~" * (not one.exact) for name, one in environment.packages.items()
    }
    assert found == expected
    assert not environment.complete


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        ("vllm-neuron @ git+https://example.com/a.git@abc", "source"),
        ("vllm-neuron @ file:///src/plugin", "source"),
        ("vllm-neuron @ https://example.com/vllm_neuron-0.4.1-py3-none-any.whl", "wheel"),
        ("numpy @ file:///croot/numpy_1/work", "wheel"),
        ("-e git+https://example.com/a.git@abc#egg=vllm_neuron&subdirectory=b", "editable"),
        ("# Editable Git install with no remote (vllm-neuron==0.4.1)\n-e /src", "editable"),
        ("vllm-neuron 0.4.1 /src", "editable"),
        ("vllm-neuron 0.4.1 /venv/lib/python3.12/site-packages pip", "wheel"),
        ("Name: vllm-neuron\nVersion: 0.4.1\nEditable project location: /src", "editable"),
        ('[{"name": "nki", "version": "1", "editable_project_location": "/src"}]', "editable"),
        (" + vllm-neuron==0.4.1 (from file:///src)", "source"),
    ],
)
def test_origin(text, origin):
    [package] = read_listing(text, "paste").stack.packages.values()
    assert package.origin == origin


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("x NRT:nrt_infodump    Driver version: 2.25.4.0", {DKMS: "2.25.4.0"}),
        ("x NRT:nrt_infodump    NRT version: 2.29.40.0 (f954)", {RUNTIME: "2.29.40.0"}),
        ("x NRT:nrt_infodump    NRT version: 2.x.33931.0", {}),
        ("at /c/neuronxcc-2.22.1.0+b4a0/MODULE_9/model.neff", {CC: "2.22.1.0+b4a0"}),
        ("a:0.11.0-neuronx-py310-sdk2.27.1-ubuntu22.04", {"sdk": "2.27.1", "python": "3.10"}),
        ('File "/opt/venv_2_9/lib/python3.12/a.py", line 1', {"python": "3.12"}),
        ("Initializing a V1 LLM engine (v0.11.0) with", {"vllm": "0.11.0"}),
        ("Driver version: 535.1.2", {}),
    ],
)
def test_versions_in_logs(line, expected):
    assert dict(versions_in(line)) == expected


PIECES = [piece for text, _ in LAYOUTS.values() for piece in text.replace("\n", " \n ").split(" ")]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30))
def test_any_jumble_is_read_without_a_crash(pieces):
    environment = read_listing(" ".join(pieces), "paste").stack
    assert not environment.absent & set(environment.packages)


@pytest.mark.parametrize("unit", ["a", "1.", " ", "a-", "a ", '[{"', "(", "nki 1.1 ", "|", "/"])
def test_a_very_long_line_is_got_through(unit):
    text = f"x{unit * (100_000 // len(unit))}!\ntorch==2.8.0"
    assert read_listing(text, "paste").stack.version("torch") == "2.8.0"
