"""Checks that planned files compile in the target's Python, and that it would import them."""

from __future__ import annotations

import ast
import marshal
import subprocess
from collections.abc import Iterator, Mapping

from nxpatch.environment.interpreter import Target
from nxpatch.files.bundled import bundled
from nxpatch.patching.installs import module_of
from nxpatch.patching.plan.layers import layers_by_file
from nxpatch.patching.plan.plan import Plan
from nxpatch.patching.store.disk import extensions_of
from nxpatch.patching.store.workspace import Workspace
from nxpatch.report.errors import CannotTell
from nxpatch.report.model import Finding, indented

_SECONDS = 300
_MARSHAL_VERSION = 4  # every Python 3 that nxpatch supports reads it


def syntax_errors(target: Target, files: Mapping[str, bytes]) -> list[Finding]:
    sources = {path: data for path, data in files.items() if path.endswith(".py")}
    if not sources:
        return []
    try:
        run = subprocess.run(
            [target.python, "-I", "-S", "-B", bundled("payloads/syntax.py")],
            input=marshal.dumps(sources, _MARSHAL_VERSION),
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        message = f"{target.python} failed while compiling the patched files. Nothing was written."
        raise CannotTell("target.no-answer", "--python", message) from None
    findings = []
    for path, (line, reason, text) in ast.literal_eval(
        run.stdout.decode().splitlines()[-1]
    ).items():
        message = (
            f"Python {target.version} could not compile the patched {path}: "
            f"syntax error at line {line}: {reason}."
        )
        message += f"\n  {text.strip()[:200]}" if text.strip() else ""
        findings.append(Finding("patch.syntax-error", "error", path, message))
    return findings


def patched_syntax_errors(workspace: Workspace, plan: Plan) -> list[Finding]:
    """Checks only the files that will carry a patch, since an original comes back as it was."""
    patched = layers_by_file(plan.result.entries)
    sources = {
        place.path: file.data
        for place, file in workspace.changes(plan).items()
        if file and place in patched
    }
    return syntax_errors(workspace.target, sources)


def shadowed(workspace: Workspace, plan: Plan) -> Iterator[Finding]:
    """Warns of each changed module that `import` would find somewhere else."""
    modules = {module_of(place.path): place for place in plan.result.files}
    for module, found in workspace.target.locate(modules).items():
        install = workspace.installs.require(modules[module].package)
        site = install.distribution.site.resolve()
        if found and not install.editable and found.parent.resolve() != site:
            message = f"The patched {install.name} is not the one that is imported:\n  {found}"
            yield Finding("patch.shadowed", "warning", install.name, message)
    places = {workspace.path(place): place for place in plan.result.files}
    if stale := [path for path in extensions_of(places) if path not in places]:
        package = places[stale[0].with_name(f"{module_of(stale[0].name)}.py")].package
        message = (
            "Python imports these compiled modules in place of the patched source, so that "
            f"part of the patch has no effect:{indented(stale)}"
        )
        hint = "Have the patch delete them too, or build the package from patched source."
        yield Finding("patch.shadowed", "warning", package, message, hint)
