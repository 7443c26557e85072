"""Where the files of the target's packages are, and which paths a patch may touch."""

from __future__ import annotations

import difflib
import functools
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from nxpatch.environment.distributions import Distribution
from nxpatch.environment.interpreter import Target
from nxpatch.patching.content import Place, hash_on_disk
from nxpatch.patching.record import RecordFile
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding

_ODD = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")


def top_level(path: str) -> str:
    return path.partition("/")[0]


def module_of(path: str) -> str:
    return top_level(path).partition(".")[0]


class Install:
    """One installed distribution and the files that it owns."""

    def __init__(self, target: Target, distribution: Distribution) -> None:
        self._target = target
        self._roots: dict[str, Path | None] = {}
        self.distribution = distribution
        self.name = distribution.name
        self.version = distribution.version
        self.editable = distribution.origin == "editable"
        self.record_path = distribution.metadata / "RECORD"

    @functools.cached_property
    def record(self) -> RecordFile | None:
        """None if there is no RECORD that lists the code: an editable install or an .egg-info."""
        if self.editable or not self.record_path.is_file():
            return None
        return RecordFile(self.record_path.read_bytes())

    @functools.cached_property
    def borrowed(self) -> bool:
        """Whether the target only sees it, and another environment owns it."""
        own = {site.resolve() for site in own_sites(self._target)}
        return not self.editable and self.distribution.site.resolve() not in own

    @property
    def contents(self) -> str:
        """A value that changes when other code is installed under this name."""
        return self.record.fingerprint() if self.record else self.distribution.url

    @functools.cached_property
    def top_levels(self) -> set[str]:
        """Names of its folders and single modules. An editable install may have more."""
        if self.record:
            return {top_level(path) for path in self.record.code_paths()}
        listing = self.distribution.metadata / "top_level.txt"
        names = listing.read_text("utf-8", "replace").split() if listing.is_file() else []
        modules = names or [self.name.replace("-", "_")]
        return {top for name in modules for top in (name, f"{name}.py")}

    @functools.cached_property
    def folders(self) -> set[str]:
        """The folders that hold a file in RECORD, each with a final slash."""
        paths = self.record.code_paths() if self.record else ()
        return {path[: path.rfind("/") + 1] for path in paths}

    def root(self, top: str) -> Path | None:
        """The folder or single module of that name, if it is this package's."""
        if top not in self._roots:
            if self.editable:
                self._roots[top] = self._in_checkout(top)
            else:
                self._roots[top] = self.distribution.site / top if top in self.top_levels else None
        return self._roots[top]

    def locate(self, path: str) -> Path | None:
        if not self.editable:
            return self.distribution.site / path
        top, _, rest = path.partition("/")
        root = self.root(top)
        return root / rest if root else None

    def _in_checkout(self, top: str) -> Path | None:
        module = top.removesuffix(".py")
        found = self._target.locate([module])[module] if module.isidentifier() else None
        if found is None or found.is_dir() != (module == top):
            return None
        checkout = Path(unquote(urlsplit(self.distribution.url).path)).resolve()
        # A venv inside the checkout holds other packages' code.
        if not found.resolve().is_relative_to(checkout) or "site-packages" in found.resolve().parts:
            return None
        return found.resolve()


class Installs:
    """The target's installed distributions, each read once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._read: dict[str, Install | None] = {}

    def get(self, name: str) -> Install | None:
        if name not in self._read:
            distribution = self.target.distribution(name)
            self._read[name] = Install(self.target, distribution) if distribution else None
        return self._read[name]

    def all(self) -> list[Install]:
        return [install for name in self.target.distribution_names() if (install := self.get(name))]

    def locate(self, place: Place) -> Path | None:
        install = self.get(place.package)
        return install.locate(place.path) if install else None

    def hash(self, place: Place) -> str | None:
        path = self.locate(place)
        return hash_on_disk(path) if path else None

    def listed_by(self, path: str) -> Install | None:
        """The package whose RECORD has that path. Reads them all, so it is slow."""
        return next((one for one in self.all() if one.record and path in one.record), None)

    def require(self, name: str) -> Install:
        """The package, or a refusal if it is missing or belongs to another environment."""
        install = self.get(name)
        if install is None:
            near = difflib.get_close_matches(name, self.target.distribution_names(), 1, 0.85)
            module = name.replace("-", "_")
            near = near or [one.name for one in self.all() if module in one.top_levels]
            message = f"{name} is not installed in this environment."
            message += f" Did you mean {near[0]}?" if near else ""
            hint = "Name the environment that has it with --python."
            raise Stop(Finding("patch.package-missing", "error", name, message, hint))
        if install.borrowed:
            site = install.distribution.site
            message = f"{name} is borrowed from outside this environment:\n  {site}"
            hint = "Install it in this environment, or name the one that owns it with --python."
            raise Stop(Finding("patch.outside-target", "error", name, message, hint))
        return install

    def checked_path(self, place: Place, *, patched: bool) -> Path:
        """Where the file is. Refuses one that is not the package's own or is in a linked folder."""
        install = self.require(place.package)
        parts = place.path.split("/")
        if {"", ".", "..", "__pycache__"}.intersection(parts) or _ODD.search(place.path):
            raise outside(place.path, place.package)
        path = install.locate(place.path)
        # A patch may have deleted the last file under a top-level name.
        if path is None or not (patched or install.root(top_level(place.path))):
            tops = ", ".join(sorted(top for top in install.top_levels if "." not in top))
            raise outside(
                place.path, place.package, f" (its paths start with {tops})" if tops else ""
            )
        for folder in path.parents[: len(parts) - 1]:
            if folder.is_symlink():
                raise outside(place.path, place.package, f", behind the link {folder}")
        unlisted = install.record and place.path not in install.record and os.path.lexists(path)
        if unlisted and (owner := self.listed_by(place.path)):
            raise outside(place.path, place.package, f" and belongs to {owner.name}")
        return path


def own_sites(target: Target) -> list[Path]:
    """The target's site folders, without those that it borrows from elsewhere."""
    return [
        folder
        for folder in target.search_path
        if folder.name in ("site-packages", "dist-packages")
        and folder.is_relative_to(target.prefix)
        and folder.is_dir()
    ]


def outside(path: str, package: str, reason: str = "") -> Stop:
    message = f"{path} is outside {package}{reason}, so nxpatch will not touch it."
    return Stop(Finding("patch.outside-package", "error", path, message))
