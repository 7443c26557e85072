"""Writes the bug report on a patch's fault, in Markdown."""

from __future__ import annotations

from collections.abc import Iterator

from nxpatch.environment.distributions import normalise
from nxpatch.files.text import read_text
from nxpatch.patching.definition.sources import PatchFolder
from nxpatch.patching.installs import Installs


def bug_report(patch: PatchFolder, installs: Installs) -> str:
    manifest = patch.manifest
    parts = {
        "What happens": [
            manifest.symptom,
            "There is no error: the output is just wrong." * manifest.silent,
            manifest.description,
        ],
        "Who is affected": [manifest.affects, patch.avoidance],
        "Releases": ["\n".join(_releases(patch, installs)), manifest.upstream],
        "How to see it": list(_steps(patch)),
        "A fix": [
            f"`nxpatch show {patch.id}` prints one: {manifest.summary.rstrip('.')}.",
            "It changes the compiled graph." * manifest.graph,
        ],
    }
    blocks = [f"# {' '.join(manifest.symptom.split()).rstrip('.')}"]
    for title, paragraphs in parts.items():
        if texts := [text.strip() for text in paragraphs if text.strip()]:
            blocks += [f"## {title}", *texts]
    return "\n\n".join(blocks) + "\n"


def _releases(patch: PatchFolder, installs: Installs) -> Iterator[str]:
    for package in patch.manifest.package:
        install = installs.get(normalise(package.name))
        seen = ", ".join(baseline.name for baseline in package.baseline)
        facts = [
            seen and f"seen on {seen}",
            f"installed here: {install.version}" if install else "",
        ]
        yield f"- `{package.name}`: {'; '.join(filter(None, facts)) or package.versions}"
        for path in dict.fromkeys(change.path for change in package.change if change.append):
            yield f"  - in `{path}`"


def _steps(patch: PatchFolder) -> Iterator[str]:
    if patch.proof is None:
        return
    yield f"`nxpatch verify --patch {patch.id}` exits 1 while the fault is there."
    if patch.is_bundled:
        yield (
            "It runs the script below on the installed packages, on a CPU, with a tiny random "
            "model and stand-ins for AWS's binaries. The script "
            "has not been run on a Neuron device."
        )
    yield f"````python\n{read_text(patch.proof).strip()}\n````"
