"""The host level on the stand-in: what it catches, and when it says that it cannot tell."""

import os

import pytest

from nxpatch.commands.verify.command import verify
from nxpatch.verify.host import schedules
from tests.support.device import hide_transformers
from tests.support.standin import BASE, BREAK_HOOK, MODELING, WRAPPER, install_standin
from tests.support.trees import NXDI, install_tree
from tests.support.venvs import Venv

pytestmark = pytest.mark.slow

WRAPPERS = "models/qwen3_vl/wrappers.py"
REMEMBER = "self.deltas[seq_ids] = delta"
RETURN = "        return self.model(*inputs)[slots]"


@pytest.fixture(autouse=True)
def few_schedules(monkeypatch):
    monkeypatch.setattr(schedules, "_RANDOM_SCHEDULES", 20)


@pytest.fixture
def venv(venv):
    return hide_transformers(venv)


def outcome(report):
    decisive = {f.id: f for f in report.findings if f.level == "error" or f.undecided}
    return report.exit_code, decisive


def fails_with(report, id, words):
    code, found = outcome(report)
    assert (code, list(found)) == (1, [id])
    assert words in found[id].message
    return found[id]


@pytest.mark.parametrize(
    ("fault", "id", "words"),
    [
        (1, "host.shapes", "no deepstack embeddings"),
        (2, "host.shapes", "rotary positions as int32[3, 2, 2] instead of int32[3, 2, 1]"),
        (3, "host.shapes", "rotary positions as int32[1, 1, 1] instead of int32[3, 2, 1]"),
        (
            4,
            "host.positions",
            "request 1 (slot 0, 57 tokens with image 6x8) was decoded with rotary position 57 "
            "instead of 17",
        ),
    ],
)
def test_each_fault_alone(venv, fault, id, words):
    install_standin(venv, faults=[fault])
    assert fails_with(verify(python=venv.root), id, words).subject == "qwen3vl-batch"


def test_it_keeps_its_log_and_not_its_megabytes_of_schedules(venv):
    install_standin(venv)
    assert os.listdir(verify(python=venv.root).details["logs"]) == ["host.log"]


WRONG_FIXES = {
    "rotary positions padded but not moved to their slots": (
        [(WRAPPER, "[:, rows]", "[:, [row % len(slots) for row in range(size)]]")],
        "host.positions",
        "request 2 (slot 2, 6 tokens of text) was decoded with rotary position 17 instead of 6",
    ),
    "text keeps the offset of the image that had its slot": (
        [(MODELING, REMEMBER, f"if pixel_values is not None: {REMEMBER}")],
        "host.positions",
        "of text) was decoded with rotary position",
    ),
    "offsets looked up by row": (
        [(MODELING, "delta = self.deltas[seq_ids]", "delta = self.deltas[: len(seq_ids)]")],
        "host.positions",
        "was decoded with rotary position",
    ),
    "no offsets at all": (
        [(MODELING, REMEMBER, "pass")],
        "host.positions",
        "At batch size 1, request 1 (slot 0, 13 tokens with image 2x3) was decoded",
    ),
    "offsets for eight slots only": (
        [(MODELING, "zeros(1024, 1)", "zeros(8, 1)")],
        "host.crash",
        "raised IndexError: index 15 is out of bounds",
    ),
    "answers cut instead of picked": (
        [(WRAPPER, RETURN, RETURN.replace("[slots]", "[: len(slots)]"))],
        "host.answers",
        "returned tokens [1000], not [1001]",
    ),
    "padding that writes to a running request's cache": (
        [(WRAPPER, "        inputs[3] = torch.arange(size, dtype=torch.int32)\n", "")],
        "host.inputs",
        "wrote to the cache slots [1, 1]",
    ),
    "deepstack embeddings replaced by zeros": (
        [(WRAPPERS, "torch.stack(deepstack)", "torch.stack(deepstack) * 0")],
        "host.inputs",
        "deepstack embeddings at no token instead of 6 tokens from token 3",
    ),
}


@pytest.mark.parametrize("name", WRONG_FIXES)
def test_a_plausible_wrong_fix(venv, name):
    edits, id, words = WRONG_FIXES[name]
    install_standin(venv, faults=(), edits=edits)
    fails_with(verify(python=venv.root), id, words)


def test_another_right_fix_passes(venv):
    report = verify(python=install_standin(venv, faults=()).root, batch_size=5)
    assert report.exit_code == 0
    assert report.details["host"] == {"batch_sizes": [1, 5], "schedules": 36, "passed": 36}


def test_batch_size_1_passes_with_all_four_faults(venv):
    assert verify(python=install_standin(venv).root, batch_size=1).exit_code == 0


def test_a_broken_hook_is_not_blamed_on_batching(venv):
    install_standin(venv, edits=[BREAK_HOOK])
    finding = fails_with(verify(python=venv.root), "host.hook", "modeling_qwen3_vl.py:")
    assert finding.subject == "tensor_capture_hook"
    assert "apply tensor-capture-hook" in finding.hint


STRANGE_RELEASES = {
    "No module named 'new_dependency'": (BASE, "import torch\n", "import new_dependency, torch\n"),
    "other inputs than in NxDI 0.8": (WRAPPERS, "] * 16,", "] * 17,"),
    "unexpected keyword argument 'vision_mask'": (MODELING, "        vision_mask=None,\n", ""),
    "it uses .run_padded": (WRAPPER, RETURN, RETURN.replace("model(", "model.run_padded(")),
    "ended with exit code 9": (BASE, "import torch\n", "import os\nos._exit(9)\n"),
}


@pytest.mark.parametrize("reason", STRANGE_RELEASES)
def test_an_nxdi_that_cannot_be_driven_is_unknown(venv, reason):
    install_standin(venv, edits=[STRANGE_RELEASES[reason]])
    code, found = outcome(verify(python=venv.root))
    assert (code, list(found)) == (3, ["host.cannot-drive"])
    assert reason in found["host.cannot-drive"].message


@pytest.mark.parametrize(
    ("install", "id"),
    [
        (lambda venv: venv, "host.no-nxdi"),
        (lambda venv: venv.install(NXDI, "0.7.0"), "host.no-qwen3-vl"),
        (lambda venv: install_standin(venv, torch=False), "host.no-torch"),
    ],
)
def test_nothing_to_run_is_unknown(venv, install, id):
    code, found = outcome(verify(python=install(venv).root))
    assert (code, list(found)) == (3, [id])


def test_a_batch_size_past_the_limit_is_refused(venv):
    assert verify(python=install_standin(venv).root, batch_size=257).exit_code == 2


@pytest.mark.parametrize("nxdi", ["stand-in", "wheel-0.9"])
def test_installed_neuron_packages_are_never_imported_and_nothing_is_written(tmp_path, nxdi):
    venv = Venv(tmp_path / "venv")  # with the real transformers, which looks for those packages
    if nxdi == "stand-in":
        install_standin(venv, faults=[4])
    else:
        install_tree(venv, nxdi).borrow("torch", "transformers")
    tripwire = f"open({str(tmp_path / 'imported')!r}, 'w')"
    for name in ("torch_neuronx", "torch_xla", "libneuronxla", "neuronx_distributed"):
        venv.install(name, "2.9.0", {f"{name}/__init__.py": tripwire})
    backend = venv.site / "torch_xla-2.9.0.dist-info/entry_points.txt"
    backend.write_text("[torch.backends]\nxla = torch_xla:load\n")
    before = sorted(venv.root.rglob("*")), venv.snapshot()

    fails_with(verify(python=venv.root), "host.positions", "rotary position")
    assert not (tmp_path / "imported").exists()
    assert (sorted(venv.root.rglob("*")), venv.snapshot()) == before
