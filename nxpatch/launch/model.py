"""What every reader in sources/ returns, and what the rest of lint works on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from nxpatch.launch.words import Unknown
from nxpatch.report.model import Finding

# `vllm serve`, the API server's module, or some flags and variables with no program.
EntryPoint = Literal["serve", "api_server", "fragment"]


@dataclass
class Launch:
    """One start of a vLLM server: its program, arguments and environment, as they were written."""

    entry: EntryPoint
    prefix: list[str]  # the wrappers, variables and program before vLLM's own arguments
    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)  # its environment
    more_variables: Unknown | None = None  # set where others may come from an unread file
    elsewhere: bool = False  # in a container or on another host, so local paths say nothing
    line: int = 0
    folder: str = ""  # of the file that it was read from; a relative --config may start there
    config: str = ""  # the name of a YAML config that was given with no command
    files: Mapping[str, str] = field(default_factory=dict)  # the text of files that come with it
    findings: list[Finding] = field(default_factory=list)  # about the script around it
