"""Reads lines printed by apt, dpkg, yum, dnf, rpm and dkms."""

from __future__ import annotations

import re
from dataclasses import replace

from nxpatch.environment.pasted.claims import (
    GAP,
    NUMBERS,
    Claim,
    UnderstoodLine,
    not_installed,
    printed,
)
from nxpatch.environment.stack import DRIVER, is_system_package

_NAME = r"[a-z0-9][a-z0-9.+-]{0,99}"
_NEURON = r"aws-neuronx?(?:-[a-z]{1,30}){1,4}"
_VERSION = r"(?:\d{1,3}:)?(\d[\w.+~-]{0,99})"
_ARCH = r"\.(?:noarch|x86_64|aarch64)"

_APT = re.compile(
    rf"({_NAME})/\S{{1,200}} {_VERSION} \w{{1,10}}"
    rf"(?: \[(installed|residual-config|upgradable from: {_VERSION})[^\]]{{0,200}}\])?"
)
_DPKG = re.compile(
    rf"[uihrp]([ncHUFWti])R?{GAP}({_NAME})(?::\w{{1,10}})?{GAP}(?:{_VERSION}|<none>)"
)
_YUM = re.compile(rf"({_NAME}){_ARCH}{GAP}{_VERSION}{GAP}(\S{{1,200}})")
_RPM = re.compile(rf"({_NEURON})-(\d[\w.]{{0,99}}-[\w.]{{1,99}}){_ARCH}")
_QUERY = re.compile(rf"({_NEURON})(?::\w{{1,10}})?\t{_VERSION}")
_SET_UP = re.compile(rf"(Setting up|Removing) ({_NEURON}) \({_VERSION}\)")
_DKMS = re.compile(rf"aws-neuronx(?:/|, )({NUMBERS}), .{{1,200}}: installed")
_UNKNOWN = re.compile(
    rf"(?:no packages found matching|^package(?=.{{1,99}} is not installed)) ({_NEURON})(?!\S)"
)
_CHATTER = re.compile(r"(?:Get:\d{1,4}|Unpacking|Preparing to unpack|Selecting previously) ")

# yum puts the rest of a row on the next line when the name is long.
WRAPPED_NAME = re.compile(_NEURON + _ARCH)


def read_system_tool(line: str) -> UnderstoodLine | None:
    if match := _APT.fullmatch(line):
        name, version, state, older = match.groups()
        if state == "residual-config":
            return _line("apt list", not_installed(name))
        return _line("apt list", printed(name, older or version) if state else None)
    if match := _DPKG.match(line):
        return _line("dpkg", _dpkg_claim(*match.groups()))
    if match := _YUM.fullmatch(line):
        name, version, repository = match.groups()
        installed = repository.startswith("@") or repository == "installed"
        return _line("yum list", printed(name, version) if installed else None)
    return _read_other(line)


def _read_other(line: str) -> UnderstoodLine | None:
    for layout, pattern in (("rpm", _RPM), ("dpkg", _QUERY)):
        if match := pattern.fullmatch(line):
            return _line(layout, printed(match[1], match[2]))
    if match := _SET_UP.match(line):
        if match[1] == "Removing":
            return _line("install log", not_installed(match[2], "changed"))
        return _line("install log", printed(match[2], match[3], "changed"))
    if match := _DKMS.match(line):
        return _line("dkms status", printed(DRIVER, match[1], "hinted"))
    if match := _UNKNOWN.search(line):
        return _line("rpm" if line.startswith("package") else "dpkg", not_installed(match[1]))
    return UnderstoodLine("install log") if _CHATTER.match(line) else None


def _dpkg_claim(state: str, name: str, version: str | None) -> Claim:
    if state in "nc" or not version:
        return not_installed(name)
    claim = printed(name, version)
    return replace(claim, package=replace(claim.package, half_installed=state in "HUF"))


def _line(layout: str, claim: Claim | None) -> UnderstoodLine:
    """Other system packages are left out: they could pass for Python packages."""
    return UnderstoodLine(
        layout, (claim,) if claim and is_system_package(claim.package.name) else ()
    )
