"""Each name in a rule has a kind, and a mistake in a rule is told when it is loaded."""

from pathlib import Path

import pytest

from tests.support.launches import SOUND, ids, lint_text

SERVE = f"vllm serve org/m {SOUND}"
FORMAT_1 = Path(__file__).with_name("samples") / "matrix-format-1.toml"


def linted(folder, rule, command=SERVE, format=2):
    kind = "" if rule.startswith("kind") else 'kind = "combination"\n'
    (folder / "team.toml").write_text(
        f'format = {format}\n[[launch_rule]]\nid = "team.rule"\nsubject = "x"\nmessage = "m"\n'
        f'source = "s"\n{kind}{rule}\n'
    )
    return lint_text(folder, command, matrix=[folder / "team.toml"])


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize(
    ("when", "fires"),
    [
        ('--gpu-memory-utilization = ">0.9"', False),
        ('--gpu-memory-utilization = ">0.8,<0.9"', True),
        ('--gpu-memory-utilization = "0.850"', True),
        ("--gpu-memory-utilization = 0.85", True),
        ("--swap-space = 4", True),
        ('--swap-space = "not 4 8"', False),
        ('--seed = "<0"', True),
        ('"text.capacity_factor" = "<1.5"', True),
        ('"$VLLM_SHARE" = "<0.9"', True),
        ('vllm = ">0.9"', True),
        ('"package.neuronx-cc" = ">2.3"', True),
    ],
)
def test_numbers_compare_as_numbers_and_versions_as_versions(tmp_path, when, fires, format):
    command = (
        f"VLLM_SHARE=0.85 {SERVE} --gpu-memory-utilization 0.85 --swap-space 4 --seed -1 "
        "--additional-config.override_neuron_config.capacity_factor 1.25"
    )
    report = linted(tmp_path, f"when = {{ {when} }}", command, format)
    assert (report.exit_code, "team.rule" in ids(report)) == (int(fires), fires)


@pytest.mark.parametrize(
    ("kind", "share", "fires"),
    [
        ("at-most", "0.85", True),
        ("at-most", "0.95", False),
        ("equal", "0.90", False),
        ("multiple-of", "0.3", False),
        ("multiple-of", "0.4", True),
    ],
)
def test_a_limit_may_be_a_fraction(tmp_path, kind, share, fires):
    rule = f'kind = "{kind}"\nvalue = "--gpu-memory-utilization"\nlimit = "$VLLM_SHARE"'
    report = linted(tmp_path, rule, f"VLLM_SHARE={share} {SERVE} --gpu-memory-utilization 0.9")
    assert (report.exit_code, "team.rule" in ids(report)) == (int(fires), fires)


UNKNOWN = {
    "when.--max-num-seq = 1": "--max-num-seqs",
    "when.--no-enable-prefix-caching = true": "--enable-prefix-caching",
    'when."config.fused_kqv" = true': "fused_qkv",
    'when."override.text_neuron_config.seqlen" = 1': "seq_len",
    'when."additional.override_neuron_config.tp_degre" = 1': "tp_degree",
    'when."additional.max_promt_length" = 1': "additional.max_prompt_length",
    'when."artifacts.saved.batchsize" = 1': "batch_size",
    'when."artifacts.stamp.tinny" = true': "artifacts.stamp.tiny",
    'when."$NUERON_RT_NUM_CORES" = 1': "$NEURON_RT_NUM_CORES",
    'each = ["tp", "familly"]\nwhen."{each}" = "set"': "family",
    'when.tp = 2\nhint = "{--max-model-length}"': "--max-model-len",
    'when.tp = 2\nhint = "{max_num_seq}"': "max_num_seqs",
    'when.tp = 2\nfix.drop = ["--devcie"]': "--device",
    'kind = "at-most"\nvalue = "tp"\nlimit = ["cores", "text.worldsize"]': "world_size",
}
UNSUITED = {
    'when.max_num_seqs = "many"': "a number",
    "when.max_num_seqs = true": "a number",
    'when.max_num_seqs = ">1.2.3"': "a number",
    'when.tp = [2, ">x"]': "a number",
    'when.--enforce-eager = "yes"': "a switch",
    'when."config.fused_qkv" = ">0"': "a switch",
    'when.vllm = "latest"': "a version",
    'when.model = ">3"': "text",
    'when.era = "nxdi_plugin"': "did you mean nxdi-plugin",
    'kind = "at-most"\nvalue = "vllm"\nlimit = "tp"': "needs number",
    'kind = "equal"\nvalue = "family"\nlimit = "tp"': "needs text",
    'kind = "known-keys"\nvalue = "tp"\nkeys = ["a"]': "needs table",
}


@pytest.mark.parametrize(
    ("rule", "id", "told"),
    [(rule, "matrix.unknown-name", f"(did you mean {near}?)") for rule, near in UNKNOWN.items()]
    + [(rule, "matrix.wrong-kind", told) for rule, told in UNSUITED.items()],
)
def test_a_mistake_is_refused_in_format_2_and_a_warning_in_format_1(tmp_path, rule, id, told):
    strict = linted(tmp_path, rule)
    assert strict.exit_code == 2 and told in strict.findings[0].message
    (warning,) = [one for one in linted(tmp_path, rule, format=1).findings if one.id == id]
    assert warning.level == "warning" and told in warning.message


def test_a_mistyped_area_gets_a_near_miss(tmp_path):
    report = linted(tmp_path, 'when."pakage.torch" = ">2"')
    assert report.exit_code == 2 and "did you mean package.torch" in report.findings[0].message


def test_a_format_1_matrix_with_mistakes_still_loads_and_its_rules_fire(tmp_path):
    report = lint_text(tmp_path, f"OUR_STAGE=prod {SERVE}", matrix=[FORMAT_1])
    assert report.exit_code == 0 and {"team.batch", "team.own-variable"} <= ids(report)
    assert [one.subject for one in report.findings if one.id.startswith("matrix.")] == [
        *("--max-num-seq", "text.fused_kqv", "$OUR_STAGE", "tp", "prefix_caching")
    ]


def test_format_2_tells_all_mistakes_at_once(tmp_path):
    (tmp_path / "team.toml").write_text(FORMAT_1.read_text().replace("format = 1", "format = 2"))
    report = lint_text(tmp_path, SERVE, matrix=[tmp_path / "team.toml"])
    assert (report.exit_code, report.findings[0].message.count("[[launch_rule]]")) == (2, 5)


def test_a_team_defines_a_name_of_its_own(tmp_path):
    rule = 'when."$OUR_BUILD" = ">=1.9"\n[[launch_name]]\nname = "$OUR_BUILD"\nkind = "version"'
    assert "team.rule" in ids(linted(tmp_path, rule, f"OUR_BUILD=1.10 {SERVE}"))
    assert "format = 2" in linted(tmp_path, rule, format=1).findings[0].hint
