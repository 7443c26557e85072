"""What is concluded from a paste as a whole."""

import subprocess
import sys

import pytest

from nxpatch.environment.pasted import read_listing
from tests.support.cli import nxpatch

NXDI, DKMS = "neuronx-distributed-inference", "aws-neuronx-dkms"
NAMES = """
    attrs boto3 certifi click filelock fsspec idna jinja2 markupsafe mpmath networkx neuronx-cc
    psutil requests six sympy torch typing-extensions urllib3 vllm vllm-neuron wheel zipp
""".split()  # noqa: SIM905
FREEZE = [f"{name}==1.0" for name in NAMES]
PIP_LIST = ["Package Version", "------- -------", *(f"{name} 1.0" for name in NAMES)]


def read(*lines):
    return read_listing("\n".join(lines), "paste")


def finding(listing, id):
    [found] = [one for one in listing.findings if one.id == f"listing.{id}"]
    return found


@pytest.mark.parametrize(
    "lines",
    [FREEZE, PIP_LIST, ["$ pip list | tee out", *PIP_LIST, "[notice] A new release of pip"]],
)
def test_a_whole_listing_shows_what_is_missing(lines):
    environment = read(*lines).stack
    assert environment.lacks(NXDI)
    assert not environment.lacks(DKMS)
    assert environment.packages["neuronx-cc"].exact


@pytest.mark.parametrize(
    "lines",
    [
        PIP_LIST[:-3],
        PIP_LIST[:-6],
        FREEZE[3:],
        [*PIP_LIST[:14], "...", *PIP_LIST[15:]],
        [*FREEZE[:8], *FREEZE[11:]],
        ["$ pip freeze | grep -v distributed", *FREEZE],
        ["me@host:~$ python -m pip list --user", *PIP_LIST],
        [*FREEZE[:11], "-e /src/checkout", *FREEZE[11:]],
        [*PIP_LIST, "and NxDI from git, about 0.8"],
        [*PIP_LIST[:2], "neuronx-cc 2.0", "torch 2.9.0", "vllm-neuron 0.4.1"],
    ],
    ids=["vllm", "end", "start", "dots", "middle", "grep", "user", "unnamed", "unread", "trimmed"],
)
def test_a_listing_that_may_be_cut_does_not(lines):
    environment = read(*lines).stack
    assert "neuronx-cc" in environment.packages
    assert not environment.lacks(NXDI)


@pytest.mark.parametrize("form", ["columns", "freeze", "json"])
def test_what_uv_really_prints(form):
    command = [sys.executable, "-m", "uv", "pip", "list", "-p", sys.executable, "--format", form]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    listing = read(output.stderr, output.stdout)
    assert listing.stack.version("pytest") == pytest.__version__


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("WARNING: Package(s) not found: nki, ray", "ray"),
        ("- `neuronx-hwm` version: NA", "neuronx-hwm"),
        ("| NxDI | not installed |", NXDI),
        (f"rc  {DKMS}  2.25.4.0  all  driver", DKMS),
        (f"package {DKMS} is not installed", DKMS),
    ],
)
def test_said_to_be_absent(line, name):
    assert read(line).stack.lacks(name)


def test_a_failed_driver_build():
    assert read(f"iF  {DKMS}  2.25.4.0  all").stack.packages[DKMS].half_installed


def test_the_host():
    environment = read(
        "Python version: 3.12.3 (main) (64-bit runtime)",
        "Neuron SDK Version: (0, 'instance-type: inf2.8xlarge",
        "image: vllm:0.13.0-neuronx-py310-sdk2.28.0-ubuntu24.04",
        "NRT:nrt_infodump   Driver version: 2.24.7.0",
        "version:        2.26.5.0",
    ).stack
    assert (environment.python, environment.sdk_hint) == ("3.12.3", "2.28.0")
    assert (environment.host.instance, environment.host.loaded_driver) == (
        "inf2.8xlarge",
        "2.24.7.0",
    )
    assert {name: one.version for name, one in environment.packages.items()} == {DKMS: "2.26.5.0"}


def test_the_loaded_driver_from_sysfs():
    host = read("$ cat /sys/module/neuron/version", "2.24.7.0").stack.host
    assert host.loaded_driver == "2.24.7.0"


@pytest.mark.parametrize(
    ("text", "instance"),
    [
        ("Instance: Trn2", "trn2"),
        ("on ml.inf2.xlarge and inf2.8xlarge", "inf2"),
        ("fine on trn1.2xlarge, not on inf2.xlarge", ""),
    ],
)
def test_instances(text, instance):
    assert read(text).stack.host.instance == instance


def test_the_sdk_is_not_a_package():
    environment = read("- `neuron-sdk` version: 2.28.0", "Neuron SDK 2.28").stack
    assert (environment.sdk_hint, environment.packages) == ("2.28.0", {})


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["nki==0.1.0", "Mine:", "- nki: 0.2"], "nki: 0.1.0 (line 1) and 0.2 (line 3)"),
        (["| NxDI | 0.7 | 0.8 |"], f"{NXDI}: 0.7 (line 1) and 0.8 (line 1)"),
        (["nki 0.1.0+a", "nki 0.1.0+b"], "0.1.0+a (line 1) and 0.1.0+b"),
        ([*PIP_LIST, *PIP_LIST, "nki 1.0"], "nki: in only one of the listings"),
    ],
)
def test_two_environments_are_undecided(lines, cause):
    listing = read(*lines)
    assert finding(listing, "conflict").undecided
    assert cause in finding(listing, "conflict").message
    assert not listing.stack.packages


@pytest.mark.parametrize(
    "lines",
    [
        ["Successfully installed nki-0.1.0", "nki==0.2.0+g1"],
        ["nki==0.1.0", "Successfully installed nki-0.2.0+g1"],
        ["- nki: 0.2", "nki 0.2.0+g1"],
        ["It worked with nki 0.1 last week.", "nki==0.2.0+g1"],
        ["six==1.0", "six==2.0", "nki==0.2.0+g1"],
    ],
)
def test_what_is_no_conflict(lines):
    assert read(*lines).stack.version("nki") == "0.2.0+g1"


def test_it_says_what_it_understood_and_quotes_nothing():
    listing = read(
        "me@secret-host$ pip freeze", "torch==2.8.0", "nki==0.1.0", "secret: neuronx-cc is like 2.2"
    )
    assert "2 lines of paste: pip freeze (2)" in finding(listing, "read").message
    assert "neuronx-cc is named on line 4" in finding(listing, "not-understood").message
    assert "secret" not in repr(listing)


@pytest.mark.parametrize("text", ["", "It does not work.\n", "vllm==0.11.0\nvllm==0.13.0\n"])
def test_check_never_passes_on_nothing(text):
    assert nxpatch("check", "--from", "-", stdin=text).code == 3
