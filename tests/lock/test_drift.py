"""What a lock covers beside `.py` files, and what else reads one."""

import json
import shutil
from pathlib import Path

import pytest

from nxpatch import api
from nxpatch.commands.lock import lock
from tests.support.patching import done, ids, only, write
from tests.support.stacks import NXDI, SDK_2_28, install_stack

MODULE = "neuronx_distributed_inference"


def image(venv):
    """A stack with a linked folder, a compiled module and loose files."""
    install_stack(venv)
    write(venv.root / "models/mine.py", "MINE = 1\n")
    (venv.site / "vllm/linked").symlink_to(venv.root / "models")
    for path in ("vllm/_C.abi3.so", "mine.pth", "copied/__init__.py"):
        write(venv.site / path, "# as baked\n")
    return venv


@pytest.fixture
def file(venv, tmp_path):
    done(lock(tmp_path / "x.lock", python=image(venv).root))
    return tmp_path / "x.lock"


@pytest.mark.parametrize(
    ("path", "id", "said"),
    [
        ("vllm/linked/mine.py", "lock.files", "changed linked/mine.py"),
        ("vllm/__init__.abi3.so", "lock.files", "added __init__.abi3.so"),
        ("vllm/_C.abi3.so", "lock.files", "changed _C.abi3.so"),
        ("mine.pth", "lock.loose", "mine.pth was changed"),
        ("other.pth", "lock.loose", "other.pth was added"),
        ("sitecustomize.py", "lock.loose", "sitecustomize.py was added"),
        ("copied/__init__.py", "lock.loose", "copied/__init__.py was changed"),
        ("dropped.py", "lock.loose", "dropped.py was added"),
    ],
)
def test_whatever_python_would_run_is_drift(venv, file, path, id, said):
    done(api.check(python=venv.root, lock=file))
    write(venv.site / path, "# later\n")
    report = api.check(python=venv.root, lock=file)
    assert report.exit_code == 1 and said in only(report, id).message


def test_an_artifact_under_a_linked_folder_is_drift(venv, tmp_path):
    write(tmp_path / "compiled/neuron_config.json", '{"neuron_config": {"batch_size": 4}}')
    write(tmp_path / "compiled/model.pt", "graph")
    shard = write(tmp_path / "elsewhere/shard", "old")
    (tmp_path / "compiled/weights").symlink_to(shard.parent)
    lock(tmp_path / "x.lock", python=install_stack(venv).root, artifacts=[tmp_path / "compiled"])
    shard.write_text("new")
    report = api.check(python=venv.root, lock=tmp_path / "x.lock")
    assert "changed weights/shard" in only(report, "lock.artifacts").message


def test_a_lock_of_format_1_holds_on_an_untouched_image_and_says_what_it_lacks(venv, file):
    """The release aae987c wrote the sample for `image`. Never make it again with a later one."""
    sample = json.loads((Path(__file__).parent / "samples/format-1.lock").read_text())
    # What depends on the machine is this one's.
    here = json.loads(file.read_text())
    sample |= {key: here[key] for key in ("python", "system_packages", "loaded_driver")}
    file.write_text(json.dumps(sample))
    report = done(api.check(python=venv.root, lock=file))
    assert sample["format"] == 1 and {"lock.matches", "lock.old-format"} <= set(ids(report))
    write(venv.site / "vllm/__init__.py", "# later\n")
    assert ids(api.check(python=venv.root, lock=file), "error") == ["lock.files"]


def test_lock_warns_of_the_edits_that_it_would_seal_in(venv, tmp_path):
    write(install_stack(venv).site / MODULE / "__init__.py", "# sed\n")
    assert only(done(lock(tmp_path / "x.lock", python=venv.root)), "audit.edited").subject == NXDI


@pytest.mark.parametrize("around", ["{}", "$ cat nxpatch.lock\r\n{}$ ", "```json\n{}```\n"])
def test_a_lock_is_a_whole_listing(venv, file, around):
    file.write_text(around.format(file.read_text()))
    report = done(api.check(listing=file))
    live = api.check(python=venv.root)
    assert report.details["sdk"] and report.details["packages"] == live.details["packages"]
    assert report.details["python"] == live.details["python"]


def test_a_lock_with_a_wrong_package_fails_as_a_listing(venv, tmp_path):
    install_stack(venv)
    shutil.rmtree(venv.site / f"torch-{SDK_2_28['torch']}.dist-info")
    lock(tmp_path / "x.lock", python=venv.install("torch", "2.5.1").root)
    assert api.check(listing=tmp_path / "x.lock").exit_code == 1


def test_a_lock_that_is_cut_short_is_no_listing(file):
    file.write_text(file.read_text()[:-60])
    report = api.check(listing=file)
    assert report.exit_code == 2 and "damaged" in report.findings[0].message


@pytest.mark.parametrize("format", ["text", "json", "junit", "github", "sarif"])
def test_a_report_is_refused_as_a_listing_by_name(venv, tmp_path, format):
    text = getattr(api, f"render_{format}")(api.check(python=install_stack(venv).root))
    report = api.check(listing=write(tmp_path / "report", text.replace("\n", "\r\n")))
    assert report.exit_code == 2 and "a report of nxpatch" in report.findings[0].message
