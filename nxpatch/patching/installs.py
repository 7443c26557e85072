"""Where the files of the target's packages are."""

from __future__ import annotations

import functools
from pathlib import Path

from nxpatch.environment.distributions import Distribution
from nxpatch.environment.interpreter import Target
from nxpatch.patching.content import hash_on_disk
from nxpatch.patching.ledger import Place
from nxpatch.patching.record import Record
from nxpatch.patching.store import own_sites


def top_level(path: str) -> str:
    return path.partition("/")[0]


def module_of(path: str) -> str:
    return top_level(path).partition(".")[0]


class Install:
    """One installed distribution."""

    def __init__(self, target: Target, distribution: Distribution) -> None:
        self._target = target
        self._roots: dict[str, Path | None] = {}
        self.distribution = distribution
        self.name = distribution.name
        self.version = distribution.version
        self.editable = distribution.origin == "editable"
        self.record_path = distribution.metadata / "RECORD"

    @functools.cached_property
    def record(self) -> Record | None:
        """None where it does not list the code: an editable install, or an .egg-info."""
        if self.editable or not self.record_path.is_file():
            return None
        return Record(self.record_path.read_bytes())

    @functools.cached_property
    def borrowed(self) -> bool:
        """Whether the target only sees it, and another environment owns it."""
        own = {site.resolve() for site in own_sites(self._target)}
        return not self.editable and self.distribution.site.resolve() not in own

    @property
    def contents(self) -> str:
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
        """Those that hold a file in RECORD, each with a final slash."""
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
        from urllib.parse import unquote, urlsplit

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
    """The target's packages, each read once."""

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
