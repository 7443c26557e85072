"""lint reads flags as vLLM 0.13.0 does. The last tests ask the real parser."""

import shlex

import pytest
import yaml

from nxpatch.launch.model import Launch
from nxpatch.launch.rules.rulebook import load_rulebook
from nxpatch.launch.vllm.flags import table_for
from nxpatch.launch.vllm.parser import parse_launch
from tests.support import vllm_parser
from tests.support.launches import CARD_COMMAND, blamed, corrected, ids, lint_text

BOOK = load_rulebook()
TABLE = table_for("0.13.0", BOOK.tables)

ACCEPTED = {
    "m -tp 2": {"--tensor-parallel-size": 2},
    "m -tp=2": {"--tensor-parallel-size": 2},
    "m --tensor_parallel_size=2": {"--tensor-parallel-size": 2},
    "m --tensor-par 2": {"--tensor-parallel-size": 2},
    "m -tp 1 -tp 2": {"--tensor-parallel-size": 2},
    "m -n1": {"--nnodes": 1},
    "m --max-model-len 8k": {"--max-model-len": 8000},
    "m --max-model-len 8K": {"--max-model-len": 8192},
    "m --max-model-len 25.6k": {"--max-model-len": 25600},
    "m --seed -1": {"--seed": -1},
    "m --num-gpu-blocks-override None": {"--num-gpu-blocks-override": None},
    "m --no_enable_prefix_caching": {"--enable-prefix-caching": False},
    "m --no-enable-prefix": {"--enable-prefix-caching": False},
    "m --served-model-name a b --port 1": {"--served-model-name": ["a", "b"]},
    "m --hf-token --port 1": {"--port": 1},
    "m --lora-modules a=/x b=/y": {"--lora-modules": ["a=/x", "b=/y"]},
    "m -O3": {"model": "m"},
    "--port 1 m": {"model": "m"},
    "--trust-remote-code m": {"model": "m"},
    "--model m": {"model": "m"},
    "--model=m --port=1": {"model": "m"},
    "m --additional-config.a.b 1 --additional_config.a.c_d=x": {
        "--additional-config": {"a": {"b": 1, "c_d": "x"}}
    },
    "m --additional-config.a+ x,y": {"--additional-config": {"a": ["x", "y"]}},
    """m --additional-config '{"a": 1}' --additional-config.b 2""": {
        "--additional-config": {"b": 2}
    },
    """m --additional-config='{"a": 1.5}'""": {"--additional-config": {"a": 1.5}},
}
REFUSED = {
    "m --tensor-paralel-size 2": "--tensor-paralel-size",
    "m --Tensor-Parallel-Size 2": "--Tensor-Parallel-Size",
    "m -tensor-parallel-size 2": "-tensor-parallel-size",
    "m --tp 2": "--tp",
    "m -tp2": "-tp2",
    "m --max-num 4": "--max-num",
    "m -tp two": "--tensor-parallel-size",
    "m -tp": "--tensor-parallel-size",
    "m --port --host h": "--port",
    "m --max-num-seqs 8k": "--max-num-seqs",
    "m --max-model-len 1.5K": "--max-model-len",
    "m --max-model-len auto": "--max-model-len",
    "m --block-size 4096": "--block-size",
    "m --dtype bf16": "--dtype",
    "m --limit-mm-per-prompt image=5": "--limit-mm-per-prompt",
    "m --lora-modules adapter": "--lora-modules",
    "m --port.a 1": "--port",
    "m --no-disable-log-stats": "--no-disable-log-stats",
    "m --port 1 server.log": "--port",
    "m --model n": "--model",
    "m --use-v2-block-manager": "--use-v2-block-manager",
    """m --additional-config "{'a': True}" """: "--additional-config",
    """m --additional-config {"a": 1}""": "--additional-config",
}
CORRECTED = {
    "m --device neuron": "m",
    "m --device=neuron --port 1": "m --port 1",
    "--device neuron m": "m",
    "m --enable-prefix-caching False": "m --no-enable-prefix-caching",
    "m --enable_prefix_caching=false": "m --no-enable-prefix-caching",
    "m --no-enable-prefix-caching true": "m --no-enable-prefix-caching",
    "m --trust-remote-code true": "m --trust-remote-code",
    "m --disable-log-stats false": "m",
    "m \u2014port 1": "m --port 1",
    "m --override-neuron-config.fused_qkv true": (
        """m --additional-config '{"override_neuron_config": {"fused_qkv": true}}'"""
    ),
    """m --additional-config.max_prompt_length 8 --override_neuron_config '{"seq_len": 8}'""": (
        """m --additional-config '{"max_prompt_length": 8, """
        """"override_neuron_config": {"seq_len": 8}}'"""
    ),
}
CONFIGS = {
    "model: m\ntensor_parallel_size: 2\ntrust-remote-code: true\nenforce-eager: false": True,
    "model: m\nserved-model-name: [a, b]\nmax-model-len: 8k": True,
    """model: m\nadditional-config: '{"override_neuron_config": {}}'""": True,
    "model: m\nadditional-config:\n  override_neuron_config:\n    fused_qkv: true": False,
    "model: m\ndevice: neuron": False,
    "model: m\nmax-num-seq: many": False,
}


def read(arguments, config=None):
    return parse_launch(Launch("serve", [], arguments), TABLE, config)


@pytest.mark.parametrize(("arguments", "values"), ACCEPTED.items(), ids=ACCEPTED)
def test_accepted_flags_have_the_values_that_vllm_gives_them(arguments, values):
    parsed = read(shlex.split(arguments))
    assert parsed.refusals == 0
    assert {name: parsed.values[name] for name in values} == values


@pytest.mark.parametrize(("arguments", "subject"), REFUSED.items(), ids=REFUSED)
def test_a_refused_flag_is_the_one_thing_blamed(arguments, subject):
    parsed = read(shlex.split(arguments))
    assert parsed.refusals
    assert [one.subject for one in parsed.findings if one.level == "error"] == [subject]


@pytest.mark.parametrize(("typed", "meant"), CORRECTED.items(), ids=CORRECTED)
def test_a_mechanical_fix_gives_the_whole_command(tmp_path, typed, meant):
    report = lint_text(tmp_path, f"vllm serve {typed}")
    assert (report.exit_code, corrected(report)) == (1, f"vllm serve {meant}")


def test_no_command_is_printed_that_would_still_be_refused(tmp_path):
    assert corrected(lint_text(tmp_path, "vllm serve m --device neuron --prot 1")) is None


def test_a_mistyped_flag_gets_a_near_miss():
    (finding,) = read(["m", "--max-modle-len", "8"]).findings
    assert finding.hint == "Did you mean --max-model-len?"


def test_the_api_server_swallows_one_word_so_false_is_silently_lost(tmp_path):
    command = "python -m vllm.entrypoints.openai.api_server --model m --enable-prefix-caching false"
    report = lint_text(tmp_path, f"{command} --max-model-len 2048")
    assert report.details["launches"][0]["parses"]
    assert blamed(report) == {"--enable-prefix-caching"}


@pytest.mark.parametrize("version", ["0.12.0", "0.9.1.dev7+g1a2b3c.neuron226"])
def test_on_a_version_with_no_recorded_flags_an_unknown_one_is_a_warning(tmp_path, version):
    command = "vllm serve m --max-model-len 2048 --no-enable-prefix-caching --brand-new 1"
    report = lint_text(tmp_path, command, {"vllm": version})
    assert report.exit_code == 0
    assert {"launch.doubtful-flag", "launch.flags-not-recorded"} <= ids(report)


def every_flag_with_odd_values():
    """All flags but those whose JSON vLLM also checks field by field."""
    for name, flag in TABLE.flags.items():
        if flag.reader != "JSON object" and name not in ("--config", "--model", "--chat-template"):
            words = ["8", "1.5", "8k", "word", "None", "{}", "{x}", *flag.choices[:1]]
            yield from (["m", name, word] for word in words)
            yield from (["m", name], ["m", name[:-1], "8"], ["m", f"--no-{name[2:]}"])


def test_the_real_parser_agrees_on_what_parses(tmp_path):
    vllm_parser.vllm_python()
    typed = [shlex.split(text) for text in (*ACCEPTED, *REFUSED, *CORRECTED)]
    typed += [shlex.split(CARD_COMMAND)[3:], *every_flag_with_odd_values()]
    # vLLM turns these two down after parsing, and lint does so with a rule.
    typed = [
        words
        for words in typed
        if not {"--enable-auto-tool-choice", "--enable-log-outputs"} & set(words)
    ]
    ours = [not read(arguments).refusals for arguments in typed]
    for number, (text, parses) in enumerate(CONFIGS.items()):
        (tmp_path / f"{number}.yaml").write_text(text)
        typed.append(["--config", str(tmp_path / f"{number}.yaml")])
        ours.append(parses)
    theirs = vllm_parser.parses([["serve", *arguments] for arguments in typed])
    assert [words for words, a, b in zip(typed, ours, theirs, strict=True) if a != b] == []


@pytest.mark.parametrize(("text", "parses"), CONFIGS.items())
def test_a_yaml_config_parses_or_not(text, parses):
    assert (not read([], yaml.safe_load(text)).refusals) == parses


def test_the_real_parser_takes_every_corrected_command(tmp_path):
    vllm_parser.vllm_python()
    scripts = [CARD_COMMAND, *(f"vllm serve {typed}" for typed in CORRECTED)]
    reports = [lint_text(tmp_path, script) for script in scripts]
    reports += [lint_text(tmp_path, text, name="c.yaml") for text in list(CONFIGS)[3:5]]
    assert all(vllm_parser.parses([shlex.split(corrected(report)) for report in reports]))
