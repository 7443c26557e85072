"""Splits a shell script into simple commands, with their words still as they were typed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nxpatch.launch.words import PLACEHOLDER

# A shell ends the command at spaces after the backslash. lint reads on, and warns of them.
CONTINUATION = re.compile(r"\\[ \t]*\n")

_BLANK = re.compile(r"(?:[ \t\xa0]|\\[ \t]*\n)+|#[^\n]*")
_LOOSE = re.compile(r"\\[ \t]+\n")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*(['"\\]?)([\w.-]+)['"]?""")
_REDIRECTION = re.compile(r"(?:\d{0,2}|&)(>>|>&|>\||>|<<<|<&|<)[ \t]*")
_OPERATOR = re.compile(r"&&|\|\||;;|\|&|[\n;&|()]")
_PLAIN = re.compile(r"""[^\s;&|()<>'"`$\\{]+""")
_RUN = re.compile(rf"""\$(?:[A-Za-z_]\w*|[\d@*#?!$])|{PLACEHOLDER.pattern}|[^'"`$\\<{{]+""")
_CLOSERS = {'"': '"', "`": "`", "$(": ")", "${": "}", "(": ")"}
_DEEPEST = 50


class ShellError(Exception):
    """A shell would refuse the script."""


def _error(text: str, position: int, problem: str) -> ShellError:
    line = text.count("\n", 0, position) + 1
    return ShellError(f"line {line}: {problem}")


@dataclass
class ShellCommand:
    """One simple command of a script, before its words are expanded."""

    line: int
    after: str  # the operator before it
    words: list[str] = field(default_factory=list)
    output: str = ""  # the file that it writes to
    heredoc: str | None = None
    heredoc_expands: bool = True
    loose_continuation: bool = False


def split_commands(text: str) -> list[ShellCommand]:
    commands = [ShellCommand(1, "")]
    heredocs: list[tuple[ShellCommand, re.Match[str]]] = []
    position = counted = 0
    while position < len(text):
        command = commands[-1]
        if match := _BLANK.match(text, position):
            command.loose_continuation |= bool(_LOOSE.search(match[0]))
            position = match.end()
        elif match := _HEREDOC.match(text, position):
            heredocs.append((command, match))
            position = match.end()
        elif not PLACEHOLDER.match(text, position) and (
            match := _REDIRECTION.match(text, position)
        ):
            position = word_end(text, match.end())
            if match[1] in (">", ">>"):
                command.output = command.output or text[match.end() : position]
        elif match := _OPERATOR.match(text, position):
            position = match.end()
            while match[0] == "\n" and heredocs:
                owner, opening = heredocs.pop(0)
                owner.heredoc, position = _heredoc_body(text, position, opening)
                owner.heredoc_expands = not opening[2]
            commands.append(
                ShellCommand(command.line + text.count("\n", counted, position), match[0])
            )
            counted = position
        else:
            end = max(word_end(text, position), position + 1)
            command.words.append(text[position:end])
            position = end
    return [command for command in commands if command.words or command.after == ";;"]


def word_end(text: str, position: int) -> int:
    while position < len(text):
        if match := _PLAIN.match(text, position) or PLACEHOLDER.match(text, position):
            position = match.end()
        elif text[position] in "'\"`$\\{" or text[position - 1 : position + 1] == "=(":
            position = unit_end(text, position)
        else:
            break
    return position


def unit_end(text: str, start: int, depth: int = 0, in_quotes: bool = False) -> int:
    """The end of the character, escape, quotation or substitution that starts here."""
    if text[start] == "\\":
        match = CONTINUATION.match(text, start)
        return match.end() if match else start + 2
    if text[start] == "'" and not in_quotes:
        if (end := text.find("'", start + 1)) < 0:
            raise _error(text, start, "a ' is never closed")
        return end + 1
    opener = text[start : start + 2] if text[start] == "$" else text[start]
    if opener not in _CLOSERS or (opener == "(" and in_quotes):
        return start + 1
    if depth > _DEEPEST:
        raise _error(text, start, f"quotes and brackets nest over {_DEEPEST} deep")
    position = start + len(opener)
    while position < len(text):
        if text[position] == _CLOSERS[opener]:
            return position + 1
        if opener.endswith("(") and (skipped := _unread_end(text, position)):
            position = skipped
        else:
            position = unit_end(text, position, depth + 1, opener == '"')
    raise _error(text, start, f"a {opener} is never closed")


def units(text: str, *, in_quotes: bool) -> Iterator[str]:
    """The text in pieces: runs of plain characters, and what `unit_end` finds."""
    position = 0
    while position < len(text):
        if match := _RUN.match(text, position):
            end = match.end()
        elif in_quotes and text[position] == '"':
            end = position + 1
        else:
            end = unit_end(text, position, in_quotes=in_quotes)
        yield text[position:end]
        position = end


def _unread_end(text: str, position: int) -> int:
    """The end of a comment or a here-document inside brackets, in which quotes mean nothing."""
    if text[position] == "#" and text[position - 1].isspace():
        return text.find("\n", position) + 1
    if match := _HEREDOC.match(text, position):
        return _heredoc_body(text, text.find("\n", position) + 1 or len(text), match)[1]
    return 0


def _heredoc_body(text: str, start: int, opening: re.Match[str]) -> tuple[str, int]:
    closing = re.compile(rf"^[ \t]*{re.escape(opening[3])}[ \t]*(?:$\n?|(?=\)))", re.MULTILINE)
    match = closing.search(text, start)
    body = text[start : match.start() if match else len(text)]
    end = match.end() if match else len(text)
    return re.sub(r"(?m)^\t+", "", body) if opening[1] else body, end
