"""What the loader adds to a patch's rules.toml, and artifacts that are older than a patch."""

import json
import os

import pytest

from nxpatch.commands.apply import apply
from nxpatch.commands.explain import explain
from nxpatch.commands.lint import lint
from nxpatch.environment.artifacts import STAMP
from nxpatch.environment.interpreter import Target
from nxpatch.patching.state import inspect
from tests.support.launches import SDK_2_28, SOUND, lint_text, write_artifacts
from tests.support.patching import FILES, done, ids, only, write

RULES = """
format = 2

[[launch_rule]]
when."model.config.text_config.head_dim" = ">64"
message = "A head of {model.config.text_config.head_dim} fails."

[[signature]]
text = ["head is too wide"]
message = "The head is too wide."
"""


@pytest.fixture
def stack(venv):
    for name, version in SDK_2_28.items():
        venv.install(name, version)
    return venv.install("demo", "1.0", FILES)


def serve(folder, head_dim):
    config = {"model_type": "llama", "text_config": {"head_dim": head_dim}}
    return f"vllm serve {write(folder / 'm/config.json', json.dumps(config)).parent} {SOUND}"


def linted(venv, command, **options):
    return lint(command=command.split(), python=venv.root, **{"environ": {}, **options})


def test_a_rule_holds_for_the_patchs_versions_until_it_is_applied(stack, bundle, tmp_path):
    bundle("fix", files={"rules.toml": RULES}, avoid="Use a narrow head.")
    assert "launch.fix" not in ids(linted(stack, serve(tmp_path, 64)))
    command = serve(tmp_path, 128)
    error = only(linted(stack, command), "launch.fix")
    assert (error.subject, error.message) == ("fix", "A head of 128 fails. fix fixes that.")
    assert "narrow head" in error.hint and error.hint.endswith(f"fix --python {stack.python}")
    listed = lint_text(tmp_path, command, SDK_2_28 | {"demo": "1.0"})
    assert only(listed, "launch.fix-unseen").level == "warning"
    assert "launch.fix-unseen" not in ids(lint_text(tmp_path, command, SDK_2_28 | {"demo": "2.0"}))
    hub = linted(stack, f"vllm serve org/m {SOUND}")
    assert any("config.json is not here" in f.message for f in hub.findings if f.level == "skipped")
    done(apply("fix", python=stack.root))
    assert "launch.fix" not in ids(linted(stack, command))


def test_a_teams_patch_brings_its_rules_and_signatures(stack, write_patch, tmp_path):
    folder = write_patch("ours", files={"rules.toml": RULES})
    error = only(linted(stack, serve(tmp_path, 128), patch_dirs=[folder.parent]), "launch.ours")
    assert f"apply {folder}" in error.hint
    log = write(tmp_path / "log", "ValueError: head is too wide\n")
    cause = only(explain(log=log, patch_dirs=[folder.parent]), "log.ours")
    assert (cause.subject, cause.message.splitlines()[0]) == (
        "ours",
        "The head is too wide. ours fixes that.",
    )


@pytest.mark.parametrize("old", ["launch_rule", "model.config", "message"])
def test_a_mistake_in_the_rules_is_refused(stack, write_patch, tmp_path, old):
    folder = write_patch("ours", files={"rules.toml": RULES.replace(old, old[1:], 1)})
    assert linted(stack, serve(tmp_path, 64), patch_dirs=[folder]).exit_code == 2


@pytest.mark.parametrize("stamped", [True, False])
def test_lint_notices_artifacts_older_than_a_graph_patch(stack, write_patch, tmp_path, stamped):
    folder = write_artifacts(tmp_path / "artifacts", stamped=stamped)
    os.utime(folder / "model.pt", (1, 1))

    def warned():
        environ = {"NEURON_COMPILED_ARTIFACTS": str(folder)}
        report = linted(stack, f"vllm serve org/m {SOUND}", environ=environ)
        return "launch.artifacts-before-patch" in ids(report)

    done(apply(write_patch("host"), python=stack.root))
    assert not warned()
    done(apply(write_patch("graph", graph=True), python=stack.root))
    assert warned()
    os.utime(folder / "model.pt")
    if stamped:
        assert warned()  # a copy is newer, but its stamp still tells
        stamp = json.loads((folder / STAMP).read_text())
        stamp["patches"] = inspect(Target.open(stack.root)).files
        (folder / STAMP).write_text(json.dumps(stamp))
    assert not warned()
    done(apply(write_patch("later"), python=stack.root))
    assert not warned()
