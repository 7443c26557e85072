"""The `[[launch_rule]]` table, and how each kind of rule is judged."""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from nxpatch.environment.versions import numbers, parse_specifier, satisfies
from nxpatch.launch.situation import FACTS, PREFIXES, Situation
from nxpatch.launch.words import Unknown, shown
from nxpatch.report.model import Finding

Condition = bool | int | str | list[bool | int | str]

_FIELD = re.compile(r"\{([\w$-][\w.-]{0,100})\}")
_RANGE = ("<", ">", "==", "!=")
_MOST_KEYS = 50
_EACH = "{each}"


@dataclass
class Fix:
    """A mechanical change to the command."""

    drop: list[str] = field(default_factory=list)  # flags and $VARIABLES
    add: list[str] = field(default_factory=list)
    move: dict[str, str] = field(default_factory=dict)
    needed: bool = True  # False for tidying that is no reason to print the command


@dataclass
class LaunchRule:
    id: str
    kind: Literal["combination", "at-most", "equal", "multiple-of", "known-keys"]
    subject: str
    message: str
    source: str
    level: Literal["info", "warning", "error"] = "error"
    when: dict[str, Condition] = field(default_factory=dict)
    each: list[str] = field(default_factory=list)  # the rule is judged for each of these
    value: str = ""
    limit: str | list[str] = ""  # of several, the first that is set
    keys: list[str] = field(default_factory=list)
    hint: str = ""
    also: dict[str, str] = field(default_factory=dict)  # a message for each other thing to blame
    fix: Fix | None = None
    rules_out_version: bool = False  # where vLLM's version is open, it is likely another one

    def __post_init__(self) -> None:
        needs = {"combination": ["when"], "known-keys": ["value", "keys"]}
        for key in needs.get(self.kind, ["value", "limit"]):
            if not getattr(self, key):
                raise ValueError(f"a rule of kind {self.kind!r} needs {key}")
        for name in self.names:
            if name not in FACTS and not name.startswith((*PREFIXES, _EACH)):
                raise ValueError(
                    f"{name!r} is not a flag, a $VARIABLE or a fact{_near(name, FACTS)}"
                )
        for condition in self.when.values():
            if isinstance(condition, str) and condition.startswith(_RANGE):
                parse_specifier(condition)

    @property
    def limits(self) -> list[str]:
        return [self.limit] if isinstance(self.limit, str) else self.limit

    @property
    def names(self) -> list[str]:
        return [name for name in (*self.when, self.value, *self.limits) if name]


@dataclass(frozen=True)
class Outcome:
    rule: LaunchRule
    findings: list[Finding]
    unknown: Unknown | None = None  # set where the rule might fire, and `findings` only name it


def outcomes(rule: LaunchRule, situation: Situation) -> Iterator[Outcome]:
    by_section = any(name.partition(".")[0] == "config" for name in rule.names)
    for section in situation.sections if by_section else [""]:
        for each in rule.each or [""]:
            yield from _Trial(rule, situation, section, each).outcomes()


@dataclass(frozen=True)
class _Trial:
    rule: LaunchRule
    situation: Situation
    section: str
    each: str

    def get(self, name: str) -> Any:
        return self.situation.get(name.replace(_EACH, self.each), self.section)

    def outcomes(self) -> Iterator[Outcome]:
        rule = self.rule
        answers = [_holds(self.get(name), condition) for name, condition in rule.when.items()]
        if False in answers:
            return
        value = self.get(rule.value) if rule.value else None
        limit = next(
            (x for name in rule.limits if name and (x := self.get(name)) is not None), None
        )
        if rule.kind != "combination" and (value is None or (rule.limit and limit is None)):
            return
        unknowns = [one for one in (value, limit) if isinstance(one, Unknown)]
        breaches: list[dict[str, Any]] = [{}] if unknowns else list(_breaches(rule, value, limit))
        unknowns += [answer for answer in answers if isinstance(answer, Unknown)]
        for fields in breaches:
            yield Outcome(rule, self._findings(fields), next(iter(unknowns), None))

    def _findings(self, fields: Mapping[str, Any]) -> list[Finding]:
        known = {"each": self.each, "section": self.section or "the override config", **fields}

        def field_text(match: re.Match[str]) -> str:
            name = match[1]
            if name in known:
                return shown(str(known[name]))
            value = self.get(name) if name in FACTS or name.startswith(PREFIXES) else match[0]
            return "unknown" if isinstance(value, Unknown) else shown(str(value))

        def fill(text: str) -> str:
            return _FIELD.sub(field_text, text)

        rule = self.rule
        subject = fill(rule.subject) if fields or "{key}" not in rule.subject else "config keys"
        first = Finding(
            rule.id, rule.level, subject, fill(rule.message), fill(rule.hint), rule.source
        )
        return [first, *(Finding(rule.id, rule.level, s, fill(m)) for s, m in rule.also.items())]


def _breaches(rule: LaunchRule, value: Any, limit: Any) -> Iterator[dict[str, Any]]:
    if rule.kind == "combination":
        yield {}
    elif rule.kind == "known-keys":
        strange = [key for key in value if key not in rule.keys] if isinstance(value, dict) else []
        for key in strange[:_MOST_KEYS]:
            yield {"key": key, "near": _near(key, rule.keys)}
    elif rule.kind == "equal":
        if not _same(value, limit):
            yield {"value": _number(value) if isinstance(value, list) else value, "limit": limit}
    elif (have := _number(value)) is not None and (bound := _number(limit)) is not None:
        within = have <= bound if rule.kind == "at-most" else not bound or have % bound == 0
        if not within:
            yield {"value": have, "limit": bound}


def _holds(value: Any, condition: Condition) -> bool | Unknown:
    conditions = condition if isinstance(condition, list) else [condition]
    if not isinstance(value, Unknown):
        return any(_meets(value, one) for one in conditions)
    if "unknown" in conditions or (value.is_set and "set" in conditions):
        return True
    return False if value.is_set and conditions == ["unset"] else value


def _meets(value: Any, condition: bool | int | str) -> bool:
    if isinstance(condition, bool):
        return bool(value) == condition
    if condition in ("set", "unset"):
        return (value is None) == (condition == "unset")
    text = str(condition)
    if text.startswith(_RANGE):
        return satisfies(str(value), text) is True
    if text == "unknown":
        return False
    if text.startswith("not "):
        return value is not None and not any(_meets(value, one) for one in text[4:].split())
    return value is not None and fnmatch.fnmatchcase(str(value).lower(), text.lower())


def _number(value: Any) -> int | float | None:
    """A list of buckets or cores counts as its largest."""
    if isinstance(value, list):
        return max((one for one in value if type(one) is int), default=None)
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 12 else None
    return value if type(value) in (int, float) else None


def _same(value: Any, limit: Any) -> bool:
    if _number(value) is not None:
        return _number(value) == _number(limit)
    left, right = numbers(str(value)), numbers(str(limit))
    # A version in a listing may be shortened.
    return left[: len(right)] == right[: len(left)] if left and right else bool(value == limit)


def _near(word: str, words: list[str]) -> str:
    near = difflib.get_close_matches(word.lower().replace("-", "_"), words, n=1, cutoff=0.7)
    return f" (did you mean {near[0]}?)" if near else ""
