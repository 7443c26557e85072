"""A small stand-in for NxDI, with Qwen3-VL's four batch faults and an intact hook."""

from tests.support.cli import ROOT
from tests.support.trees import NXDI, VERSIONS

PACKAGE = ROOT / "tests/standin/neuronx_distributed_inference"
MODELING = "models/qwen3_vl/modeling_qwen3_vl.py"
WRAPPER = "models/image_to_text_model_wrapper.py"
BASE = "models/image_to_text_model_base.py"

# An edit is (path, old text, new text).
FIXES = {
    1: [(WRAPPER, "inputs[:24]", "inputs[:25]")],
    2: [(MODELING, "rotary.T.repeat(len(rotary), 1)", "rotary")],
    3: [(WRAPPER, "[ROTARY][: len(slots)]", "[ROTARY][:, rows]")],
    4: [
        (MODELING, "self.rope_deltas = None", "self.deltas = torch.zeros(1024, 1).long()"),
        (MODELING, "self.rope_deltas = delta", "self.deltas[seq_ids] = delta"),
        (MODELING, "0 if self.rope_deltas is None else self.rope_deltas", "self.deltas[seq_ids]"),
    ],
}
BREAK_HOOK = (BASE, "        tensor_capture_hook=None,\n", "")


def install_standin(
    venv, *, version=VERSIONS["wheel-0.8"], faults=(1, 2, 3, 4), edits=(), torch=True
):
    """Its hashes are no baseline of a bundled patch, so `apply` needs --allow-untested."""
    files = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
    fixes = [edit for fault, fix in FIXES.items() if fault not in faults for edit in fix]
    for path, old, new in (*fixes, *edits):
        assert files[path].count(old) == 1, (path, old)
        files[path] = files[path].replace(old, new)
    venv.install(NXDI, version, {f"{PACKAGE.name}/{path}": text for path, text in files.items()})
    return venv.borrow("torch") if torch else venv
