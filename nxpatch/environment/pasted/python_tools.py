"""Reads lines printed by pip, uv, conda and vLLM's collect_env."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from nxpatch.environment.pasted.claims import (
    GAP,
    NAME,
    NUMBERS,
    VERSION,
    Claim,
    UnderstoodLine,
    Weight,
    located,
    not_installed,
    perhaps_typed,
    printed,
)
from nxpatch.environment.pasted.names import PYTHON, typed_name

PIP_LIST, PIP_FREEZE, CONDA_LIST, INSTALL_LOG = (
    "pip list",
    "pip freeze",
    "conda list",
    "install log",
)

_ANY_VERSION = r"\d[\w.+!-]{0,99}"
_PLACE = r"\S{1,2000}"
_UV_CHANGE = re.compile(
    rf"([-+~]) ?({NAME})==({VERSION})(?: \(from ({_PLACE})\))?",
)
_ROW = re.compile(
    rf"({NAME})({GAP})({_ANY_VERSION})(?:{GAP}\d\w{{0,20}})?(?:{GAP}((?:/|[A-Z]:\\).{{0,2000}}))?"
)
_OUTDATED_ROW = re.compile(rf"({NAME}){GAP}({VERSION}){GAP}{VERSION}{GAP}(?:wheel|sdist)\b")
_INSTALLED = re.compile(rf"(?<!\S)({NAME})-({VERSION})(?!\S)")
_REPORTED: list[tuple[re.Pattern[str], Weight]] = [
    (re.compile(rf"\[pip3?\] ({NAME})==({VERSION})"), "listed"),
    # collect_env asks whatever conda it finds, which may not be the environment in use.
    (re.compile(rf"\[conda\] ({NAME}){GAP}({VERSION})"), "hinted"),
    (re.compile(rf"(PyTorch version|vLLM Version) {{0,40}}: ({VERSION})"), "said"),
    (re.compile(rf"(Python version) {{0,40}}: ({NUMBERS}) \("), "listed"),
]
_CHATTER = re.compile(
    r"(?:Collecting|Downloading|Using cached|Obtaining|Processing|Attempting uninstall:"
    r"|Found existing installation:|Uninstalling|Installing collected|Building wheels?|Built"
    r"|Created wheel|Successfully built|Would install|Looking in|INFO: pip|Discarding|Saved"
    r"|ERROR: (?:Could not find a version|No matching|Cannot install|Ignored)"
    r"|Requires:|Required-by:) "
)


def _conda(name: str, version: str) -> Claim:
    return printed("torch" if name == "pytorch" else name, version)


def _editable(name: str, version: str = "", url: str = "") -> Claim:
    return located(printed(name, version), url, editable=True)


def _satisfied(name: str, version: str) -> Claim:
    return printed(name, version, "changed")


def _removed(name: str) -> Claim:
    return not_installed(name, "changed")


_LINES: list[tuple[str, re.Pattern[str], Callable[..., Claim]]] = [
    (layout, re.compile(pattern), build)
    for layout, pattern, build in (
        (PIP_FREEZE, rf"({NAME})===?({VERSION})(?:\.[x*])?(?: {{0,99}}[;#\\].*)?", perhaps_typed),
        (PIP_FREEZE, rf"({NAME}) @ ({_PLACE})", lambda name, url: located(printed(name, ""), url)),
        (
            PIP_FREEZE,
            rf"-e ([^\s#]{{1,2000}})#egg=({NAME})(?:&{_PLACE})?",
            lambda url, name: _editable(name, url=url),
        ),
        (PIP_FREEZE, rf"# Editable [^(]{{1,99}}\(({NAME})==({VERSION})\)", _editable),
        (CONDA_LIST, rf"(?:- )?({NAME})=({_ANY_VERSION})=[\w.+]{{1,99}}", _conda),
        (
            CONDA_LIST,
            rf"({NAME}){GAP}({_ANY_VERSION}){GAP}(?:\w{{1,60}}_\d{{1,9}}\w{{0,40}}|<pip>|<develop>)"
            rf"(?:{GAP}\S{{1,200}})?",
            _conda,
        ),
        (
            INSTALL_LOG,
            rf"Requirement already satisfied: ([A-Za-z0-9][\w.-]{{0,99}})(?![\w.-]).{{0,2000}} "
            rf"\(({VERSION})\)",
            _satisfied,
        ),
        (INSTALL_LOG, rf"Successfully uninstalled ({NAME})-{VERSION}", _removed),
        (
            INSTALL_LOG,
            rf"{NAME} {VERSION} requires .{{1,300}}, but you have ({NAME}) ({VERSION}) which .*",
            lambda name, version: printed(name, version, "hinted"),
        ),
        (
            INSTALL_LOG,
            rf"{NAME} {VERSION} requires ({NAME})[^ ]{{0,99}}, which is not installed\.",
            not_installed,
        ),
        (
            PIP_LIST,
            rf"Using C?Python ({NUMBERS}) (?:environment|interpreter) at.*",
            lambda version: printed(PYTHON, version),
        ),
    )
]


def read_python_tool(line: str) -> UnderstoodLine | None:
    """Reads a line whose meaning does not depend on the lines before it."""
    for layout, pattern, build in _LINES:
        if match := pattern.fullmatch(line):
            return UnderstoodLine(layout, (build(*match.groups()),))
    if line.startswith("Successfully installed "):
        found = _INSTALLED.findall(line)
        return UnderstoodLine(
            INSTALL_LOG, tuple(printed(name, version, "changed") for name, version in found)
        )
    if names := line.partition("Package(s) not found")[2].partition(": ")[2]:
        return UnderstoodLine(
            "pip show", tuple(not_installed(name.strip()) for name in names.split(","))
        )
    if _CHATTER.match(line):
        return UnderstoodLine(INSTALL_LOG)
    claims = tuple(_reported(line))
    return UnderstoodLine("collect_env", claims) if claims else None


def _reported(line: str) -> Iterator[Claim]:
    """Searches the whole line, since this report often loses its line breaks."""
    for pattern, weight in _REPORTED:
        for label, version in pattern.findall(line):
            name = label.partition(" ")[0]
            yield printed(typed_name(name) or name, version, weight)


def read_row(line: str, *, under_header: bool, after_row: bool) -> UnderstoodLine | None:
    """A row of `pip list` or `dpkg-query -W`. Without a header, it may well be typed."""
    if outdated := _OUTDATED_ROW.match(line):
        return UnderstoodLine(PIP_LIST, (printed(outdated[1], outdated[2]),))
    if not (row := _ROW.fullmatch(line)):
        return None
    name, gap, version, folder = row.groups()
    if under_header:
        claim = printed(name, version)
    elif "." in version and (typed_name(name) or after_row or gap != " "):
        version = re.sub(r"(?i)(?:\.x){1,4}$|\.$", "", version)
        claim = perhaps_typed(typed_name(name) or name, version)
    else:
        return None
    # `pip list -v` gives every package a location.
    editable = folder and not re.match(r"\S{0,2000}(?:site|dist)-packages", folder)
    return UnderstoodLine(PIP_LIST, (located(claim, folder, editable=True) if editable else claim,))


def uv_sign(line: str) -> str:
    change = _UV_CHANGE.fullmatch(line)
    return change[1] if change else ""


def read_uv_change(line: str) -> UnderstoodLine | None:
    if not (change := _UV_CHANGE.fullmatch(line)):
        return None
    sign, name, version, url = change.groups()
    claim = _removed(name) if sign == "-" else printed(name, version, "changed")
    return UnderstoodLine(INSTALL_LOG, (located(claim, url) if url else claim,))
