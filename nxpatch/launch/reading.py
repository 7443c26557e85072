"""What one vLLM version makes of a launch's arguments, and what its parser would refuse."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nxpatch.environment.versions import satisfies
from nxpatch.launch.command import Launch
from nxpatch.launch.flags import FlagTable
from nxpatch.launch.options import MECHANICAL, Option, merged, read_options
from nxpatch.launch.words import ASSIGNMENT, Unknown, is_opaque, shown, unknown_in
from nxpatch.launch.yaml_config import config_options
from nxpatch.report.model import Finding, Level

_API_SERVER_TAKES_A_WORD = ">=0.10"  # and ignores it
_PYTHON_NAMES = {"max_seq_len": "max_model_len"}  # as the logs of old versions spell them


@dataclass
class Reading:
    launch: Launch
    table: FlagTable
    options: list[Option]
    values: dict[str, Any] = field(default_factory=dict)  # by long name
    findings: list[Finding] = field(default_factory=list)
    refusals: int = 0  # how many things the parser would refuse
    hidden: Unknown | None = None  # set where unexpanded words may hold more flags
    spare_word: bool = False  # the parser has room for one word without a flag

    def hide(self, unknown: Unknown | None) -> None:
        if unknown and not self.hidden:
            self.hidden = Unknown(unknown.reason)

    def report(self, id: str, level: Level, subject: str, message: str, hint: str = "") -> None:
        source = f"vLLM {self.table.version}, argument parser" if self.table.exact else ""
        self.findings.append(Finding(id, level, shown(subject), message, hint, source))

    def refuse(self, id: str, subject: str, message: str, hint: str = "") -> None:
        self.refusals += 1
        self.report(id, "error", subject, message, hint)


def read_launch(
    launch: Launch, table: FlagTable, config: Mapping[str, Any] | Unknown | None
) -> Reading:
    """`config` is what the YAML file of --config holds."""
    arguments = _from_settings(launch.arguments, table) if launch.entry == "fragment" else None
    options = read_options(arguments or launch.arguments, table)
    reading = Reading(launch, table, options)
    if isinstance(config, Unknown):
        reading.hide(config)
    elif config is not None:
        filed, reading.findings = config_options(config, table)
        model = options[:1] if options and not options[0].name else []
        rest = [option for option in options[len(model) :] if option.name != "--config"]
        kept = [option for option in filed if not (model and option.name == "--model")]
        reading.options = [*model, *kept, *rest]
    _collect_values(reading)
    _place_words(reading)
    for option in reading.options:
        if option.complaint:
            _complain(reading, option)
    return reading


def _from_settings(words: Sequence[str], table: FlagTable) -> list[str]:
    """`tensor_parallel_size=4` is a flag, and `flash_decoding_enabled=true` a Neuron setting."""
    arguments: list[str] = []
    settings: dict[str, Any] = {}
    for index, word in enumerate(words):
        if not (setting := ASSIGNMENT.fullmatch(word)):
            arguments += words[index:]
            break
        key = _PYTHON_NAMES.get(setting[1], setting[1])
        value = setting[3].lower() if setting[3] in ("True", "False") else setting[3]
        name = "--" + key.replace("_", "-")
        flag = table.flags.get(name)
        if flag and flag.is_switch:
            arguments += (
                [name] if value != "false" else [f"--no-{name[2:]}"][: flag.takes == "toggle"]
            )
        elif flag or key in ("device", "override_neuron_config"):
            arguments += [name, value]
        else:
            settings |= read_options([f"--setting.{key}", value], FlagTable("", {}))[0].value
    if settings and "--override-neuron-config" in table.flags:
        return ["--override-neuron-config", json.dumps(settings, default=str), *arguments]
    wrapped = json.dumps({"override_neuron_config": settings}, default=str)
    return ["--additional-config", wrapped, *arguments] if settings else arguments


def _collect_values(reading: Reading) -> None:
    """The last one wins, except that dotted keys add up, and then replace the whole value."""
    dotted: dict[str, Any] = {}
    whole: dict[str, list[Any]] = {}
    for option in reading.options:
        if not option.name:
            continue
        reading.hide(unknown_in(option.name))
        if option.flag and option.complaint not in ("", *MECHANICAL):
            reading.values[option.name] = Unknown(f"vLLM refuses the value of {option.name}", True)
        elif option.keys:
            dotted[option.name] = merged(dotted.get(option.name), option.value)
        else:
            reading.values[option.name] = option.value
            whole.setdefault(option.name, []).append(option.value)
    reading.values |= dotted
    for name, values in whole.items():
        if any(isinstance(value, dict) and value != reading.values[name] for value in values):
            message = f"{name} is given more than once. vLLM keeps only one, and merges nothing."
            reading.report("launch.repeated", "warning", name, message, "Make them one JSON value.")


def _place_words(reading: Reading) -> None:
    entry, values = reading.launch.entry, reading.values
    wants_model = entry != "api_server" and "--model" not in values
    reading.spare_word = entry == "api_server" and bool(
        satisfies(reading.table.version, _API_SERVER_TAKES_A_WORD)
    )
    for before, option in zip([None, *reading.options], reading.options, strict=False):
        word = option.words[0]
        if option.name:
            continue
        if wants_model:
            values["model"], wants_model = unknown_in(word) or word, False
            reading.hide(unknown_in(word) if "@" in word else None)
        elif is_opaque(word):
            reading.hide(unknown_in(word))
        elif before is None or before.complaint != "unknown":
            _stray(reading, word, before)
    reading.spare_word |= wants_model
    values.setdefault("model", values.get("--model"))
    if values["model"] is None and entry != "fragment" and not reading.hidden:
        hint = "Name it after `vllm serve`." if entry == "serve" else "Give it with --model."
        reading.report("launch.no-model", "warning", "--model", "No model is named.", hint)


def _stray(reading: Reading, word: str, before: Option | None) -> None:
    subject = before.name if before and before.name else word
    if reading.launch.entry == "serve" and before is None:
        subject = "--model"
    message = f"{shown(word)[:80]!r} belongs to no flag."
    hint = "Quote a value that has spaces. The API server takes its model with --model."
    if reading.spare_word:
        reading.spare_word = False
        reading.report("launch.ignored-word", "error", subject, f"{message} vLLM ignores it.", hint)
    elif not any(finding.subject == subject for finding in reading.findings):
        reading.refuse("launch.stray-word", subject, message, hint)


def _complain(reading: Reading, option: Option) -> None:
    name, version = option.name, reading.table.version
    near = f"Did you mean {' or '.join(option.candidates[:6])}?" if option.candidates else ""
    if option.complaint == "switch":
        _switch(reading, option)
    elif option.complaint == "dash":
        reading.refuse("launch.long-dash", name, f"{name} is typed with a long dash, not with --.")
    elif option.complaint == "nested":
        message = f"vLLM {version} cannot read nested YAML for {name}. It needs JSON in quotes."
        hint = f"{name[2:]}: '{shown(option.values[0])}'"
        reading.refuse("launch.config-nested", name, message, hint)
    elif option.complaint == "ambiguous":
        reading.refuse("launch.ambiguous-flag", name, f"{name} could be several flags.", near)
    elif not reading.table.exact:
        reading.refusals += 1
        said = "is not one of them" if option.complaint == "unknown" else option.complaint
        message = f"Going by the flags of the vLLM versions nearest to {version}, {name} {said}."
        reading.report("launch.doubtful-flag", "warning", name, message, near)
    elif option.complaint == "unknown":
        reading.refuse("launch.unknown-flag", name, f"vLLM {version} has no flag {name}.", near)
    else:
        reading.refuse("launch.bad-value", name, f"{name} {option.complaint}.")


def _switch(reading: Reading, option: Option) -> None:
    name, word = option.name, shown(option.values[0])
    meant = " ".join(switch_words(option))
    hint = f"Write {meant} alone." if meant else "Leave it out."
    if reading.spare_word and len(option.words) > 1:
        reading.spare_word = False
        harmless = option.value and reading.launch.entry == "api_server"
        message = f"{name} takes no value: vLLM does not read {word!r} as yes or no."
        reading.report(
            "launch.switch-value", "warning" if harmless else "error", name, message, hint
        )
    else:
        message = f"{name} takes no value, so vLLM refuses {word!r}."
        reading.refuse("launch.switch-value", name, message, hint)


def switch_words(option: Option) -> Iterator[str]:
    if option.value:
        yield option.name
    elif option.flag and option.flag.takes == "toggle":
        yield f"--no-{option.name[2:]}"
