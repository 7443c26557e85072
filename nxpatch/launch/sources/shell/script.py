"""Follows a shell script far enough to know each launch and its environment."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nxpatch.launch.model import Launch
from nxpatch.launch.sources.command import find_fragment, find_launch, wrapped
from nxpatch.launch.sources.shell.dialects import as_shell
from nxpatch.launch.sources.shell.expansion import expand, expand_whole, heredoc_text
from nxpatch.launch.sources.shell.syntax import ShellCommand, split_commands
from nxpatch.launch.words import ASSIGNMENT, FENCE, Unknown, fenced, shown, with_fences
from nxpatch.report.model import Finding

_QUOTED_ASSIGNMENT = re.compile(r"""^(["'])(\w+)=""")
_OPENS = ("if", "case", "for", "while", "until")
_NEXT_BRANCH = ("else", "elif")
_CLOSES = ("fi", "esac", "done")
_KEYWORDS = (*_OPENS, *_NEXT_BRANCH, *_CLOSES, "then", "do", "{", "!")
_DECLARES = ("export", "declare", "local", "readonly", "typeset")
_MOST_ITEMS = 1000
_DEEPEST_BRANCH = 50
_READ_BY_NEURON = ("NEURON_RT_", "NEURON_COMPILED_", "NEURON_LOGICAL_", "DISABLE_NEURON_")
_SHELLS = ("bash", "sh", "zsh", "dash")


def launches_in_script(text: str, inherited: Mapping[str, str]) -> list[Launch]:
    """Raises ShellError. With no launch in it, a single command may be a fragment."""
    commands = split_commands(as_shell(text))
    launches = _Shell.started_with(inherited).run(commands)
    if launches or len(commands) != 1:
        return launches
    fragment = find_fragment([arg for w in commands[0].words for arg in expand(w, {})], inherited)
    return [fragment] if fragment else []


def launches_in_arguments(arguments: Sequence[str], inherited: Mapping[str, str]) -> list[Launch]:
    if len(arguments) == 1 and len(arguments[0].split()) > 1:
        return launches_in_script(arguments[0], inherited)
    words = [with_fences(argument) for argument in arguments]
    launch = find_launch(words, inherited)
    if not launch and (nested := _nested(words, None, inherited)):
        return nested
    launch = launch or find_fragment(words, inherited)
    return [launch] if launch else []


@dataclass
class _Shell:
    """The variables and files that a script has set up so far."""

    variables: dict[str, list[str]]
    exported: set[str]
    export_all: bool = False
    sourced: Unknown | None = None
    files: dict[str, str] = field(default_factory=dict)
    branches: list[tuple[dict[str, list[str]], set[str]]] = field(default_factory=list)

    @classmethod
    def started_with(cls, environment: Mapping[str, str]) -> _Shell:
        return cls({name: [value] for name, value in environment.items()}, set(environment))

    def run(self, commands: Sequence[ShellCommand]) -> list[Launch]:
        launches: list[Launch] = []
        found: list[Launch] = []
        tested = False
        for command in commands:
            if found and command.words and command.words[0].startswith("--"):
                found[-1].findings.append(_cut_off(command))
            typed = self._past_keywords(command)
            guarded = command.after == "||" or (tested and command.after == "&&")
            tested = bool(typed) and typed[0] in ("[", "[[", "test")
            found = self._execute(command, typed, guarded) if typed else []
            launches += found
        return launches

    def _execute(self, command: ShellCommand, typed: list[str], guarded: bool) -> list[Launch]:
        if typed[0] in _DECLARES or all(ASSIGNMENT.fullmatch(word) for word in typed):
            exports = typed[0] == "export" or "-x" in typed
            for word in typed:
                self._declare(_QUOTED_ASSIGNMENT.sub(r"\2=\1", word), exports, guarded)
            return []
        words = [argument for word in typed for argument in self._expanded(word)]
        heredoc = None if command.heredoc is None else heredoc_text(command, self.variables)
        self._builtin(words, command, heredoc)
        if not re.search("vllm|api_server", " ".join([*words, heredoc or ""]), re.IGNORECASE):
            return []
        environment = {
            name: " ".join(self.variables[name]) for name in self.exported & self.variables.keys()
        }
        launch = find_launch(words, environment)
        launches = [launch] if launch else _nested(words, heredoc, environment)
        for one in launches:
            one.line, one.files = command.line, {**self.files, **one.files}
            one.more_variables = one.more_variables or (None if one.elsewhere else self.sourced)
            one.findings += [_loose(command)] if command.loose_continuation else []
            one.findings += self._unexported(one)
        return launches

    def _expanded(self, word: str) -> list[str]:
        if ASSIGNMENT.fullmatch(word):
            return [expand_whole(word, self.variables)]
        return expand(word, self.variables)

    def _builtin(self, words: list[str], command: ShellCommand, heredoc: str | None) -> None:
        name, *arguments = words or [""]
        if name == "unset":
            for variable in arguments:
                self.variables.pop(variable, None)
        elif name == "set" and arguments:
            self.export_all |= bool(re.fullmatch(r"-\w*a\w*", arguments[0]))
        elif name in ("source", ".") and arguments and not arguments[0].endswith("activate"):
            self.sourced = Unknown(f"{shown(arguments[0])} is not read")
        elif name == "read" and arguments:
            self._set(arguments[-1], None if heredoc is None else [heredoc.strip()])
        elif name in ("cat", "tee") and heredoc is not None:
            path = arguments[-1] if arguments else expand_whole(command.output, self.variables)
            self.files[path] = heredoc

    def _declare(self, word: str, exports: bool, guarded: bool) -> None:
        assignment = ASSIGNMENT.fullmatch(word)
        name = assignment[1] if assignment else word
        if exports or (assignment and self.export_all):
            self.exported.add(name)
        if assignment is None:
            return
        value, earlier = assignment[3], self.variables.get(name, []) if assignment[2] else []
        if value.startswith("("):
            typed = [word for inner in split_commands(value[1:-1]) for word in inner.words]
            items = earlier + [item for word in typed for item in expand(word, self.variables)]
        else:
            items = [" ".join(earlier) + expand_whole(value, self.variables)]
        self._set(name, None if guarded or len(items) > _MOST_ITEMS else items)

    def _set(self, name: str, items: list[str] | None) -> None:
        self.variables[name] = [fenced(f"${name}")] if items is None else items
        for _, changed in self.branches:
            changed.add(name)

    def _past_keywords(self, command: ShellCommand) -> list[str]:
        """Which branch runs is not known, so what one sets is unknown outside it."""
        words = list(command.words)
        if command.after == ";;":
            self._restore()
        while words and words[0] in _KEYWORDS:
            keyword = words.pop(0)
            if keyword in _OPENS and len(self.branches) < _DEEPEST_BRANCH:
                self.branches.append((dict(self.variables), set()))
            if keyword == "for" and words:
                self._set(words[0], None)
            if keyword in _NEXT_BRANCH:
                self._restore()
            if keyword in _CLOSES and self.branches:
                for name in self.branches.pop()[1]:
                    self._set(name, None)
        return words

    def _restore(self) -> None:
        if self.branches:
            self.variables = dict(self.branches[-1][0])

    def _unexported(self, launch: Launch) -> list[Finding]:
        return [
            Finding(
                "launch.not-exported",
                "warning",
                name,
                f"The script sets {name} but does not export it, so vLLM never sees it.",
                f"export {name}",
            )
            for name in sorted(self.variables.keys() - self.exported - launch.variables.keys())
            if name.startswith(_READ_BY_NEURON)
        ]


def _nested(words: list[str], heredoc: str | None, exported: Mapping[str, str]) -> list[Launch]:
    """Launches in a script that is given to `bash -c`, `eval` or a shell, or written to a file."""
    programs = [posixpath.basename(word) for word in words]
    shell = next((index for index, name in enumerate(programs) if name in _SHELLS), None)
    if programs[:1] == ["eval"]:
        script = " ".join(words[1:])
    elif shell is not None:
        rest = zip(words[shell + 1 :], words[shell + 2 :], strict=False)
        script = next((text for flag, text in rest if re.fullmatch(r"-\w*c", flag)), heredoc or "")
    else:
        script = heredoc if heredoc and heredoc.startswith("#!") and "sh" in heredoc[:24] else ""
    if "vllm" not in script:
        return []
    outer = wrapped("fragment", words[: shell or 0], [], exported)
    launches = _Shell.started_with(outer.variables).run(split_commands(script.replace(FENCE, "")))
    for launch in launches:
        launch.elsewhere |= outer.elsewhere
        launch.more_variables = launch.more_variables or outer.more_variables
    return launches


def _cut_off(command: ShellCommand) -> Finding:
    flag = command.words[0].partition("=")[0]
    message = f"The launch ends before line {command.line}, so {flag} never reaches vLLM."
    hint = "End each line before it with a backslash, with no comment or blank line between."
    return Finding("launch.cut-off", "error", flag, message, hint)


def _loose(command: ShellCommand) -> Finding:
    message = (
        f"The command at line {command.line} has spaces after a backslash. It is judged whole "
        "here, but a shell would end it there."
    )
    return Finding("launch.space-after-backslash", "warning", "backslash", message, "Remove them.")
