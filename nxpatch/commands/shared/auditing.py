"""What audit, new and check share: which packages to compare, and what the matrix knows."""

from __future__ import annotations

import shlex

from nxpatch.environment.live import MODULES
from nxpatch.environment.stack import PLUGIN
from nxpatch.matrix.releases import Matrix, Rule
from nxpatch.matrix.repair import NEURON_INDEX
from nxpatch.patching.audit.compare import Difference
from nxpatch.patching.installs import Install, Installs


def serving_stack(installs: Installs, *more: str) -> list[Install]:
    """The installed packages of the serving stack, and those named."""
    return [one for name in sorted({*MODULES, *more}) if (one := installs.get(name))]


def known_file(matrix: Matrix, difference: Difference) -> Rule | None:
    """The rule that knows the file's present bytes, as those of a fork."""
    path = difference.path.partition("/")[2]
    for rule in matrix.rules:
        if rule.package == difference.package and rule.sha256.get(path, "") == difference.found:
            return rule
    return None


def pip_words(install: Install) -> list[str]:
    """The words that make pip fetch the very release that is installed, and nothing else."""
    if install.distribution.url.endswith(".whl"):
        return ["--no-deps", install.distribution.url]
    return ["--no-deps", "--extra-index-url", NEURON_INDEX, f"{install.name}=={install.version}"]


def how_to_fetch(install: Install, *pip_command: str) -> str:
    """A pip command or, for a package that no index has, a sentence."""
    if install.distribution.origin == "wheel" and install.name != PLUGIN:
        return shlex.join([*pip_command, *pip_words(install)])
    source = install.distribution.url or "the wheel or the checkout that it came from"
    return f"Get {install.name} {install.version} again from {source}."
