"""Turns AWS's n2-manifest.json into new rows for the matrix, and says where the two disagree.

New rows go to standard output, as a file that `check --matrix` takes and whose rows can be pasted
into compat_matrix.toml. Exit 0: they agree. 1: new rows or disagreements. 2: unreadable input.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator

from nxpatch.environment.distributions import normalise
from nxpatch.environment.stack import COLLECTIVES, PLUGIN, RUNTIME, TORCH_BUILDS
from nxpatch.environment.versions import numbers
from nxpatch.files.text import read_text
from nxpatch.matrix.releases import Matrix, Release, load_matrix
from nxpatch.report.errors import Stop

# From this SDK on, the manifest's torch-xla rows do not describe what NxDI runs on.
_TORCH_XLA_MISLEADS_SINCE = (2, 22)


def read_manifest(path: str, matrix: Matrix) -> list[Release]:
    first = numbers(matrix.releases[0].sdk)
    entries = json.loads(read_text(path))["neuron_releases"]
    return [_release(e, matrix) for e in entries if numbers(e["neuron_version"]) >= first]


def _release(entry: dict, matrix: Matrix) -> Release:
    sdk = entry["neuron_version"]
    packages: dict[str, set[str]] = {name: set() for name in matrix.components}
    pythons: set[str] = set()
    for row in entry["packages"]:
        name, version = normalise(row["name"]), row["version"]
        misleading = name == "torch-xla" and numbers(sdk) >= _TORCH_XLA_MISLEADS_SINCE
        leftover = name in (RUNTIME, COLLECTIVES) and version.startswith("2.12.")
        if name in packages and not misleading and not leftover:
            packages[name].add(version)
            pythons.update(row.get("supported_python_versions", ()))
    torch = {".".join(v.split(".")[:2]) for name in TORCH_BUILDS for v in packages[name]}
    return Release(
        sdk,
        {name: sorted(versions, key=numbers) for name, versions in packages.items() if versions},
        python=sorted(pythons, key=numbers),
        torch=sorted(torch, key=numbers),
    )


def as_row(release: Release) -> str:
    lines = [
        "[[release]]",
        "# Add the date, the source's commit and transformers, which the manifest does not give.",
        f"sdk = {json.dumps(release.sdk)}",
        'source = "aws-neuron-sdk:src/helperscripts/n2-manifest.json"',
        f"python = {json.dumps(release.python)}",
        f"torch = {json.dumps(release.torch)}",
    ]
    shipped = dict(release.packages)
    plugins = shipped.pop(PLUGIN, [])
    lines += [f"packages.{name} = {json.dumps(versions)}" for name, versions in shipped.items()]
    # The plugin's version starts with that of its vLLM.
    pairs = [
        (json.dumps(".".join(plugin.split(".")[:3])), json.dumps(plugin)) for plugin in plugins
    ]
    tables = [f"{{ version = {vllm}, plugin = {plugin} }}" for vllm, plugin in pairs]
    return "\n".join([*lines, f"vllm = [{', '.join(tables)}]"])


def disagreements(ours: Release, theirs: Release) -> Iterator[str]:
    for name in dict.fromkeys([*ours.packages, *theirs.packages]):
        listed, stated = ours.ships(name), theirs.packages.get(name, [])
        # The manifest names only the newest line of the plugin.
        agree = set(stated) <= set(listed) if name == PLUGIN else set(stated) == set(listed)
        if not agree:
            yield f"SDK {ours.sdk}, {name}: the matrix has {listed}, the manifest {stated}"
    if ours.python != theirs.python:
        yield f"SDK {ours.sdk}, Python: the matrix has {ours.python}, the manifest {theirs.python}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", help="the path of n2-manifest.json")
    path = parser.parse_args().manifest
    matrix = load_matrix()
    try:
        theirs = read_manifest(path, matrix)
    except (Stop, ValueError, LookupError, TypeError, AttributeError) as error:
        parser.error(f"{path} is not AWS's n2-manifest.json: {error}")
    ours = {release.sdk: release for release in matrix.releases}
    new = [release for release in theirs if release.sdk not in ours]
    problems = [line for r in theirs if r.sdk in ours for line in disagreements(ours[r.sdk], r)]
    if new:
        print("format = 1", *map(as_row, new), sep="\n\n")
    unlisted = [sdk for sdk in ours if all(release.sdk != sdk for release in theirs)]
    summary = f"compared: {len(theirs) - len(new)}, new: {len(new)}, disagreements: {len(problems)}"
    absent = [f"not in the manifest: {', '.join(unlisted)}"] if unlisted else []
    print(*problems, *absent, summary, sep="\n", file=sys.stderr)
    return 1 if new or problems else 0


if __name__ == "__main__":
    sys.exit(main())
