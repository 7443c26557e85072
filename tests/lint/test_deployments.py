"""Launches are read where they live, in files and in folders."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from nxpatch import api
from nxpatch.cli.main import build_parser, main
from nxpatch.commands.lint import lint
from tests.support.deployments import (
    COMPLETE,
    CONFIG_MAP,
    IMAGE,
    LISTED,
    ONE_DEVICE,
    OPTIMUM,
    PARTIAL,
    POD,
    REST,
)
from tests.support.launches import SDK_2_28, SOUND, blamed, ids, lint_text, write_listing

PROJECT = Path(__file__).parents[2]
TP = "--tensor-parallel-size"
WITH_M = f"{POD}      env: [{{name: M, value: m}}]\n      command: [vllm, serve, "
LAPTOP = {"NEURON_RT_VISIBLE_CORES": "nonsense"}


def write(folder, files, tp=2):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("TP", str(tp)))
    return folder


def errors(report):
    return {(Path(f.file).name, f.subject) for f in report.findings if f.level == "error"}


def test_a_file_that_names_its_image_and_cores_needs_no_flags(tmp_path):
    sound = lint(paths=[write(tmp_path, COMPLETE)], environ=LAPTOP)
    assert (errors(sound), sound.exit_code) == (set(), 0)
    assert sorted(Path(one["file"]).name for one in sound.details["launches"]) == sorted(COMPLETE)
    wrong = lint(paths=[write(tmp_path, COMPLETE, tp=8)], environ=LAPTOP)
    assert errors(wrong) == {(name, TP) for name in COMPLETE}
    lines = {Path(f.file).name: f.line for f in wrong.findings if f.level == "error"}
    assert [lines[name] for name in ("args.yaml", "script.yaml", "task.json")] == [10, 14, 5]
    assert lines["projected.yaml"] == 7


def test_other_files_are_judged_for_the_stack_that_is_named(tmp_path):
    options = {"listing": write_listing(tmp_path), "instance": "inf2.8xlarge", "environ": {}}
    sound = lint(paths=[write(tmp_path, PARTIAL)], **options)
    assert (errors(sound), len(sound.details["launches"])) == (set(), len(PARTIAL))
    wrong = lint(paths=[write(tmp_path, PARTIAL, tp=8)], **options)
    assert errors(wrong) == {(name, TP) for name in PARTIAL}
    lines = {Path(f.file).name: f.line for f in wrong.findings if f.level == "error"}
    assert "%%writefile" in PARTIAL["written.ipynb"].split("\n")[lines["written.ipynb"] - 1]


def test_a_config_map_may_be_in_another_file_and_is_in_doubt_where_absent(tmp_path):
    config_map, pod = COMPLETE["env-from.yaml"].split("---\n")
    write(tmp_path, {"pod.yaml": pod, "settings/map.yaml": config_map}, tp=8)
    assert errors(lint(paths=[tmp_path])) == {("pod.yaml", TP)}
    alone = lint(file=tmp_path / "pod.yaml", strict=True)
    assert errors(alone) == set() and any(one.not_understood for one in alone.findings)


def test_a_leader_and_its_workers_share_the_cores(tmp_path):
    pod = yaml.safe_load(COMPLETE["args.yaml"].replace("TP", "8"))
    for size, wrong in ((4, set()), (2, {TP})):
        spec = {"leaderWorkerTemplate": {"size": size, "leaderTemplate": pod}}
        text = json.dumps({"apiVersion": "v1", "kind": "LeaderWorkerSet", "spec": spec})
        assert blamed(lint(file=write(tmp_path, {"set.json": text}) / "set.json")) == wrong


def test_a_folder_passes_over_what_is_not_ours_and_a_bad_file_hides_nothing(tmp_path):
    gpu = COMPLETE["args.yaml"].replace("aws.amazon.com/neuron", "nvidia.com/gpu")
    quiet = {"gpu.yaml": gpu, "a.yaml": "a: [", "README.md": f"vllm serve m {TP} 99 # Neuron"}
    write(tmp_path, {**quiet, "bad.yaml": f"{POD}  x: [\n", "z.yaml": COMPLETE["args.yaml"]}, tp=8)
    report = lint(paths=[tmp_path])
    assert {Path(one.file).name for one in report.findings if one.file} == {"bad.yaml", "z.yaml"}
    (refusal,) = [one for one in report.findings if one.id == "input.invalid"]
    assert (refusal.line, report.exit_code) == (9, 2) and ("z.yaml", TP) in errors(report)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pod.yaml", f"{POD}      command: [/app/run.sh]\n"),
        ("chart.yaml", f"{{{{- if .Values.a }}}}\n{POD}      args: [vllm serve m]\n"),
        ("bars.yaml", f"{POD}      {{{{#if a}}}}\n      args: [vllm, serve]\n      b: c\n"),
        ("Dockerfile", f'FROM {IMAGE}\nCMD ["/app/run.sh"]\n'),
        ("triton.yaml", f'{ONE_DEVICE}\nrun: [{{"backend": vllm}}, \'"tensor_parallel_size": 2\']'),
        ("values.yaml", f"llm:\n  image: {IMAGE}\n  tpSize: 8\n"),
        ("main.tf", f'command = "vllm serve m {REST}" # on inf2\n'),
        ("cli.py", "import vllm  # Neuron\nvllm.EngineArgs.from_cli_args(given)"),
        ("own.py", 'deploy({"SM_ON_MODEL": "m"})'),
        ("env.yaml", f"{POD}      env: [{{name: VLLM_ARGS, value: --port=1}}]"),
        ("run.sh", f"python neuron_server.py {TP} 2 {REST}\n"),
        ("run.py", f'remote("vllm serve m {REST}")  # Neuron\n'),
        ("map.yaml", f"{CONFIG_MAP}  neuron.sh: vllm serve 'm\n"),
    ],
)
def test_a_launch_that_cannot_be_read_is_named_and_never_passes(tmp_path, name, text):
    report = lint(paths=[write(tmp_path, {name: text, "sound.yaml": COMPLETE["args.yaml"]})])
    (doubt,) = [one for one in report.findings if one.id == "launch.not-understood"]
    assert (Path(doubt.file).name, report.exit_code) == (name, 3) and doubt.line


@pytest.mark.parametrize(
    "text",
    [
        f"{POD}      command: [/run.sh]\n      env: [{{name: TENSOR_PARALLEL_SIZE, value: 'TP'}}]",
        f"engine: {{kind: vllm, tensor_parallel_size: TP}}\n{ONE_DEVICE}",
        f"image: {IMAGE}\nextraArgs: [{TP}=TP]\n{ONE_DEVICE}",
        COMPLETE["kserve.yaml"].split("---\n")[1].replace("ours", "vllm-neuron"),
        COMPLETE["ray.yaml"].split("---\n")[1].replace("SHARDS", "TENSOR_PARALLELISM"),
    ],
    ids=["script in the image", "unknown chart", "a chart's flags", "no runtime", "no module"],
)
def test_a_launch_that_is_not_all_here_never_passes_and_its_size_is_judged(tmp_path, text):
    assert lint(paths=[write(tmp_path, {"a.yaml": text})]).exit_code == 3
    assert errors(lint(paths=[write(tmp_path, {"a.yaml": text}, tp=8)])) == {("a.yaml", TP)}


def test_the_size_of_one_workload_is_not_held_against_the_instance_of_another(tmp_path):
    values = "vllm: {tpSize: 8, node: g5.48xlarge}\ntraining: {node: trn1.2xlarge}"
    assert lint(paths=[write(tmp_path, {"values.yaml": values})]).exit_code != 1
    values = values.replace("g5.48xlarge", "trn1.2xlarge")
    assert lint(paths=[write(tmp_path, {"values.yaml": values})]).exit_code == 1


RUN = f'#!/bin/sh\nexec vllm serve m {REST} -tp "$N" "$@"\n'


@pytest.mark.parametrize(
    "files",
    [
        {
            "Dockerfile": f"FROM {IMAGE}\nENV N=TP\nCOPY run.sh /usr/bin/\nCMD run.sh",
            "run.sh": RUN,
        },
        {
            "Dockerfile": f"FROM {IMAGE}\nWORKDIR /app\nCOPY . .\nCMD N=TP sh bin/run.sh",
            "bin/run.sh": RUN,
        },
        {
            "pod.yaml": COMPLETE["env-from.yaml"].split("---\n")[1],
            "kustomization.yaml": "configMapGenerator: [{name: ours, envs: [a.env]}]",
            "a.env": "SHARDS=TP",
        },
    ],
    ids=["on the path", "in a subfolder", "kustomize"],
)
def test_a_launch_made_of_several_files_is_judged_once(tmp_path, files):
    sound = lint(paths=[write(tmp_path, files)], instance="inf2.8xlarge")
    assert (sound.exit_code, len(sound.details["launches"])) == (0, 1)
    wrong = lint(paths=[write(tmp_path, files, tp=8)], instance="inf2.8xlarge")
    assert errors(wrong) == {(next(iter(files)), TP)}


def test_the_api_lints_with_the_projects_defaults(tmp_path, monkeypatch):
    project = 'format = 1\ninstance = "inf2.8xlarge"'
    monkeypatch.chdir(write(tmp_path, {"Dockerfile": PARTIAL["Dockerfile"]}, tp=8))
    assert api.lint(paths=["."]).exit_code == 0
    (tmp_path / "nxpatch.toml").write_text(project)
    assert errors(api.lint(paths=["."])) == {("Dockerfile", TP)}


@pytest.mark.parametrize(
    ("name", "text", "wrong"),
    [
        ("Dockerfile", f'FROM {IMAGE}\nENV M=m\nCMD ["vllm", "serve", "$M", {LISTED}]', {"M"}),
        ("Dockerfile", f"FROM {IMAGE}\nENV M=m\nCMD vllm serve $M {REST}", set()),
        ("a.yaml", f"{WITH_M}'${{M}}', {LISTED}]", {"M"}),
        ("a.yaml", f"{WITH_M}$(M), {LISTED}]", set()),
        ("a.yaml", f"{WITH_M}$FOR_ENVSUBST, {LISTED}]", set()),
        ("a.yaml", COMPLETE["runtime.yaml"].replace("TP", "$N").replace("=3", "=3, N=2"), set()),
    ],
)
def test_a_variable_needs_a_shell_to_expand_it(tmp_path, name, text, wrong):
    assert blamed(lint_text(tmp_path, text, name=name)) == wrong


def test_a_secret_that_is_not_here_fails_strict(tmp_path):
    report = lint(paths=[write(tmp_path, {"a.yaml": COMPLETE["secret.yaml"]})])
    (doubt,) = [one for one in report.findings if one.not_understood]
    assert "Secret token" in doubt.message


def test_rules_about_aws_plugin_are_left_out_in_hugging_faces_image(tmp_path):
    pod = f"{POD}      command: [vllm, serve, m, --max-model-len=128, --max-num-seqs=1]"
    assert lint(paths=[write(tmp_path, {"a.yaml": pod})]).exit_code == 1
    assert lint(paths=[write(tmp_path, {"a.yaml": pod.replace(IMAGE, OPTIMUM)})]).exit_code == 0
    program = "from vllm import LLM\nLLM('m', max_model_len=128, max_num_seqs=1)"
    assert lint_text(tmp_path, program, name="a.py").exit_code == 1
    assert lint_text(tmp_path, f"import optimum.neuron\n{program}", name="a.py").exit_code == 0


NO_LENGTH = "from vllm import LLM  # on Neuron\nLLM('m', max_num_seqs=1)"
HUGGING_FACE = {"vllm": "0.11.0", "optimum-neuron": "0.4.5", "neuronx-cc": "2.21.33363.0"}


@pytest.mark.parametrize(
    ("packages", "is_aws"),
    [(HUGGING_FACE, False), ({**SDK_2_28, "optimum-neuron": "0.4.5"}, True), (SDK_2_28, True)],
)
def test_the_installed_packages_say_whose_plugin_serves(tmp_path, venv, packages, is_aws):
    for name, version in packages.items():
        venv.install(name, version)
    write(tmp_path, {"requirements.txt": "optimum-neuron[vllm]", "a.py": NO_LENGTH})
    report = lint(file=tmp_path / "a.py", python=venv.root, environ={})
    assert ("launch.length-missing" in ids(report)) == is_aws
    assert "launch.stack-unknown" not in ids(report)


@pytest.mark.parametrize(
    ("files", "is_aws"),
    [
        ({}, True),
        ({"requirements.txt": "\ufeffOptimum_Neuron[vllm]==0.4.5\r\n"}, False),
        ({"pyproject.toml": '[project]\ndependencies = ["optimum-neuron"]'}, False),
        ({"requirements.txt": "# optimum-neuron"}, True),
        ({"requirements.txt": "optimum-neuron\nvllm-neuron"}, True),
        ({"requirements.txt": "optimum-neuron", "app/requirements.txt": "vllm"}, True),
        ({"requirements.txt": "optimum-neuron\0"}, True),
    ],
)
def test_with_no_vllm_installed_the_project_says_whose_plugin_serves(tmp_path, files, is_aws):
    report = lint(paths=[write(tmp_path, {**files, "app/a.py": NO_LENGTH}) / "app"])
    assert ("launch.length-missing" in ids(report)) == is_aws
    assert report.exit_code == 3


def test_many_launches_get_one_note_of_a_patch(tmp_path):
    pod = COMPLETE["args.yaml"].replace('"--max-num-seqs", "1"', '"--max-num-seqs", "4"')
    report = lint(paths=[write(tmp_path, dict.fromkeys(["a.yaml", "b.yaml", "c.yaml"], pod))])
    (advice,) = [one for one in report.findings if one.subject == "sampling-rows"]
    assert "3 launches" in advice.message and report.exit_code == 0


@pytest.mark.parametrize("words", [["--file", "a.sh", "--file", "b.sh"], ["a.sh", "b.sh"], ["."]])
def test_every_path_is_read(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(write(tmp_path, dict.fromkeys(["a.sh", "b.sh"], f"vllm serve m {SOUND}")))
    main(["lint", *words, "--from", str(write_listing(tmp_path)), "--format", "json"])
    launches = json.loads(capsys.readouterr().out)["details"]["launches"]
    assert [launch["file"] for launch in launches] == ["a.sh", "b.sh"]


DOUBLING = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(10))
LIMITS = {
    "copies.sh": ("A=" + "x" * 100_000 + "\n" + "B=$A\n" * 1000, "input.too-large"),
    "aliases.yaml": (f"a0: &a0 {'x' * 10_000}\n{DOUBLING}", "input.too-large"),
    "brackets.yaml": ("[" * 500_000, "input.too-large"),
    "brackets.json": ("[" * 500_000, "input.too-large"),
    "brackets.sh": (f"vllm serve m --additional-config.a '{'[' * 100_000}'", "input.too-large"),
    "dots.sh": (f"vllm serve m --additional-config{'.a' * 3000} 1", "input.too-large"),
    "tag.yaml": ("max-num-seqs: !!bool abc\n", "input.invalid"),
    "nested.yaml": ("max_num_seqs: 4\nray:\n  a: 1\n", "launch.bad-value"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_input_past_a_limit_is_refused_by_name(tmp_path, name):
    text, id = LIMITS[name]
    assert id in ids(lint_text(tmp_path, text, name=name))


def test_a_secret_is_masked_before_it_is_cut(tmp_path):
    word = "x" * 68 + " hf_" + "aB" * 17
    assert "hf_aB" not in repr(lint_text(tmp_path, f"vllm serve m {SOUND} '{word}'").findings)


def test_the_init_container_stops_a_wrong_launch_and_is_no_launch_itself(tmp_path, capsys):
    example = PROJECT / "examples/kubernetes-init-container.yaml"
    report = lint(file=example)
    assert (report.exit_code, len(report.details["launches"])) == (0, 1)
    (init,) = yaml.safe_load(example.read_text())["spec"]["template"]["spec"]["initContainers"]
    words = ["lint", "--from", str(write_listing(tmp_path)), *init["command"][3:], *init["args"]]
    assert (main(words), main([*words, "-tp", "8"])) == (0, 1)


def test_the_workflow_annotates_the_line_and_writes_sarif(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write(tmp_path, {"deploy/pod.yaml": COMPLETE["args.yaml"]}, tp=8))
    steps = yaml.safe_load((PROJECT / "examples/github-workflow.yml").read_text())["jobs"]["lint"]
    assert [main(shlex.split(one["run"])[2:]) for one in steps["steps"] if "run" in one] == [1, 1]
    assert "file=deploy/pod.yaml,line=10" in capsys.readouterr().out
    assert "deploy/pod.yaml" in Path(steps["steps"][-1]["with"]["sarif_file"]).read_text()


def test_the_pre_commit_hook_lints_the_repository():
    (hook,) = yaml.safe_load((PROJECT / ".pre-commit-hooks.yaml").read_text())
    args = build_parser("lint").parse_args([*hook["entry"].split()[1:], *hook["args"]])
    assert (args.words, hook["pass_filenames"]) == (["."], False)
