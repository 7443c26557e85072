"""Every rule has a launch on which it fires and one on which it does not."""

import re
from pathlib import Path

import pytest

from nxpatch.commands.lint import load_rulebook
from nxpatch.environment.instances import find_instance
from nxpatch.environment.stack import Package, Stack
from nxpatch.files.toml import read_toml
from nxpatch.launch.flags import table_for
from nxpatch.launch.reading import read_launch
from nxpatch.launch.releases import era_of
from nxpatch.launch.rules import outcomes
from nxpatch.launch.script import launches_in_script
from nxpatch.launch.situation import Situation
from nxpatch.launch.sources.files import read_config, read_launch_artifacts
from nxpatch.launch.surroundings import Surroundings
from tests.support.launches import SOUND, write_artifacts

BOOK = load_rulebook()
EXAMPLES = {
    id: example
    for path in Path(__file__).with_name("examples").glob("*.toml")
    for id, example in read_toml(path).items()
}


@pytest.fixture(autouse=True)
def among_artifacts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_artifacts(tmp_path / "finished")
    write_artifacts(tmp_path / "unfinished", finished=False)
    write_artifacts(tmp_path / "tiny", tiny=True)
    (write_artifacts(tmp_path / "damaged") / "neuron_config.json").write_text("{")


def situation(example):
    stack, _, command = example.partition("|")
    version, instance, *extras = stack.split()
    command = command.replace("OVERRIDE", "--additional-config.override_neuron_config")
    if "vllm serve" not in command:
        variables, flags = re.fullmatch(r"((?:\s*[A-Z_]+=\S+)*)(.*)", command).groups()
        command = f"{variables} vllm serve org/m {SOUND} {flags}"
    (launch,) = launches_in_script(command, {})
    listed = [Package(*extra.split("==")) for extra in extras if "==" in extra]
    around = Surroundings(
        Stack("example", packages={package.name: package for package in listed}),
        find_instance(instance),
        patches=[extra for extra in extras if "==" not in extra] or None,
        artifacts=read_launch_artifacts(launch, pasted=False),
        model_kinds=BOOK.model_kinds,
    )
    reading = read_launch(launch, table_for(version, BOOK.tables), read_config(launch, None))
    return Situation(reading, era_of(version, BOOK.eras).name, around)


def fired(rule, example):
    results = outcomes(rule, situation(example))
    return [finding for result in results if not result.unknown for finding in result.findings]


def test_ids_are_unique_and_each_has_examples():
    assert sorted(rule.id for rule in BOOK.rules) == sorted(EXAMPLES)


@pytest.mark.parametrize("rule", BOOK.rules, ids=lambda rule: rule.id)
def test_it_fires_on_its_launch_and_not_on_a_similar_one(rule):
    findings = fired(rule, EXAMPLES[rule.id]["fires"])
    assert findings and findings[0].source
    for finding in findings:
        assert not re.search(
            r"\{[\w$-]|None|unknown", finding.subject + finding.message + finding.hint
        )
    assert fired(rule, EXAMPLES[rule.id]["quiet"]) == []


def test_rules_name_only_flags_that_some_vllm_has():
    known = {name for table in BOOK.tables for name in table.flags}
    named = {name for rule in BOOK.rules for name in (*rule.names, *rule.each)}
    assert {name for name in named if name.startswith("--")} <= known
