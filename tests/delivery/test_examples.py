import re
import shlex
import shutil
import subprocess

import pytest
import yaml

from tests.support.cli import ROOT, clean_env
from tests.support.stacks import NXDI, install_stack
from tests.support.standin import install_standin
from tests.support.trees import install_tree

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
UNIT = EXAMPLES / "nxpatch-check.service"


def call(*words, **env):
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not installed")
    # Packer asks its maker for the newest version unless it is told not to.
    env = clean_env(CHECKPOINT_DISABLE=1, **env)
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, env=env)


@pytest.fixture
def bake(dist, venv, tmp_path):
    upload = tmp_path / "up load"
    upload.mkdir()
    for file in (dist / "nxpatch.pyz", EXAMPLES / "bake.sh", EXAMPLES / "nxpatch.toml", UNIT):
        shutil.copy(file, upload)
    settings = {"DESTDIR": tmp_path / "image", "APPLY_OPTIONS": "--allow-untested"}
    return lambda *patches, **env: call(
        "sh", upload / "bake.sh", venv.root, *patches, **settings, **env
    )


def boot(image):
    """Run the installed unit's command as systemd would expand it."""
    unit = (image / "etc/systemd/system/multi-user.target.wants" / UNIT.name).read_text()
    (assignment,) = shlex.split((image / "etc/nxpatch/boot.env").read_text())
    name, _, value = assignment.partition("=")
    words = re.search(r"(?m)^ExecStart=(.*)", unit)[1].split()
    words = [re.sub(r"^(?=/usr/local|/etc)", str(image), word) for word in words]
    return call(*(word.replace(f"${{{name}}}", value) for word in words))


def test_a_baked_image_passes_at_boot_until_it_drifts(bake, venv, tmp_path):
    install_standin(venv)
    listing = tmp_path / "up load/nxpatch.toml"
    listing.write_text(listing.read_text().replace("[]", "['qwen3vl-batch']"))  # untested here
    baked = bake(INSTANCE="inf2.8xlarge")
    assert baked.returncode == 0, baked.stdout + baked.stderr
    assert boot(tmp_path / "image").returncode == 0
    venv.install("left-pad", "1.0")
    assert boot(tmp_path / "image").returncode == 1


def test_the_example_file_bakes_the_recommended_set(bake, venv):
    install_stack(venv, without=[NXDI])
    install_tree(venv, "wheel-0.8")
    baked = bake(VERIFY="no")
    assert (baked.returncode, "Applied qwen3vl-batch" in baked.stdout) == (0, True), baked.stdout


def test_a_bake_without_the_patch_fails_in_verify_and_leaves_no_lock(bake, venv, tmp_path):
    install_standin(venv)
    baked = bake()
    assert (baked.returncode, "verify: fail" in baked.stdout) == (1, True)
    assert not (tmp_path / "image/etc/nxpatch/nxpatch.lock").exists()
    assert bake(VERIFY="no").returncode == 0
    (tmp_path / "up load/nxpatch.toml").unlink()
    assert "no patch is applied" in bake(VERIFY="no").stderr
    assert bake("qwen3vl-batch").returncode == 0


def test_a_bake_of_a_mixed_stack_fails(bake, venv):
    install_stack(venv, without=[NXDI]).install(NXDI, "0.9.17334")
    assert bake(VERIFY="no").returncode == 1


def test_packer_accepts_the_template(dist, tmp_path):
    words = ["packer", "validate", "-var", "source_ami=ami-0123456789abcdef0", "-var"]
    if (
        "amazon" not in call("packer", "plugins", "installed").stdout
        and "v1.6" not in call("packer", "version").stdout
    ):
        pytest.skip("this Packer has no amazon plugin")
    template, offline = EXAMPLES / "dlami.pkr.hcl", {"AWS_EC2_METADATA_DISABLED": "true"}
    validated = call(*words, f"pyz={dist}/nxpatch.pyz", template, **offline)
    assert validated.returncode == 0, validated.stdout
    assert call(*words, f"pyz={tmp_path}/missing.pyz", template, **offline).returncode != 0


def test_systemd_accepts_the_unit(tmp_path):
    verified = call("systemd-analyze", "verify", UNIT)
    assert (verified.returncode, UNIT.name in verified.stderr) == (0, False), verified.stderr
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("ExecStart", "ExecBegin"))
    assert call("systemd-analyze", "verify", tmp_path / UNIT.name).returncode != 0


def test_the_component_and_the_dockerfile_run_the_same_script():
    component = yaml.safe_load((EXAMPLES / "image-builder-component.yml").read_text())
    declared = {name for parameter in component["parameters"] for name in parameter}
    assert set(re.findall(r"{{ (\w+) }}", str(component["phases"]))) == declared
    assert "/tmp/nxpatch/bake.sh" in component["phases"][0]["steps"][1]["inputs"]["arguments"]
    dockerfile = (EXAMPLES / "Dockerfile").read_text()
    assert "examples/nxpatch.toml /tmp/nxpatch/\n" in dockerfile
    assert "RUN sh /tmp/nxpatch/bake.sh /opt/conda &&" in dockerfile
