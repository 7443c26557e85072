"""A package's source, indexed by class, that parses only what is asked for.

Parsing all of NxDI takes about a second, so classes are found by pattern, and a module can be
parsed with the functions that lack a given word emptied out.
"""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef

_CLASS = re.compile(r"\nclass +(\w+) *(?:\(([^()]*)\))?")
_TOP_LEVEL = re.compile(r"\n(?:class|def) ")
_FUNCTION = re.compile(r"\n((?: {4})?)def (\w+)\(.*(?:\n(?:\1[ )].*| *#.*| *$))*", re.MULTILINE)


class Class(NamedTuple):
    """A top-level class, found by pattern without parsing its module."""

    path: str
    name: str
    header: str  # what stands in its parentheses
    offset: int

    @property
    def bases(self) -> list[str]:
        return re.findall(r"(\w+)\s*(?:,|$)", re.sub("#.*", "", self.header))


class Definition(NamedTuple):
    """A function or method, with the file and class that define it."""

    path: str
    owner: Class | None
    node: Function

    @property
    def title(self) -> str:
        return f"{self.owner.name}.{self.node.name}" if self.owner else self.node.name


def read_package(package_dir: Path, overlay: Mapping[str, bytes | None]) -> dict[str, str]:
    """Source by path from the package's own name down, as it would be with `overlay` written."""
    contents: dict[str, bytes | None] = {}
    skip = len(str(package_dir)) - len(package_dir.name)
    for folder, subfolders, names in os.walk(package_dir, onerror=_raise):
        subfolders[:] = [name for name in subfolders if name.isidentifier() and name[:2] != "__"]
        for name in names:
            if name.endswith(".py") and name[0] != ".":
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    contents[f"{folder[skip:]}/{name}"] = file.read()
    for path, content in overlay.items():
        if path.startswith(f"{package_dir.name}/") and path.endswith(".py"):
            contents[path] = content
    return {
        path: content.decode("utf-8-sig", errors="replace")
        for path, content in sorted(contents.items())
        if content is not None
    }


def _raise(error: OSError) -> None:
    raise error


class PackageSource:
    """The source files of one package, with its classes indexed by name."""

    def __init__(self, files: Mapping[str, str], abridged_to: str = "") -> None:
        """With `abridged_to`, a function without that word is read as `def name(): pass`."""
        self.files = files
        self._word = abridged_to
        self._modules: dict[str, ast.Module] = {}
        self._classes: dict[str, list[Class]] = {}
        for path, text in files.items():
            for match in _CLASS.finditer("\n" + text):
                cls = Class(path, match[1], match[2] or "", match.start())
                self._classes.setdefault(cls.name, []).append(cls)

    def module(self, path: str) -> ast.Module:
        """Raises SyntaxError."""
        if path not in self._modules:
            text = self.files[path]
            if self._word:
                text = _FUNCTION.sub(self._emptied, text)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._modules[path] = ast.parse(text.replace("\0", "?"), path)
        return self._modules[path]

    def _emptied(self, function: re.Match[str]) -> str:
        text = function[0]
        if self._word in text or _ends_in_a_string(text):
            return text
        return f"\n{function[1]}def {function[2]}(): pass" + "\n" * (text.count("\n") - 1)

    def find_class(self, name: str, used_in: str = "") -> Class | None:
        text = self.files.get(used_in, "")
        if name not in self._classes and (at := text.find(f" as {name}")) > 0:
            name = re.split(r"\W", text[max(at - 200, 0) : at])[-1]
        namesakes = self._classes.get(name, [])
        if len(namesakes) == 1:
            return namesakes[0]
        return min(
            namesakes,
            key=lambda cls: (cls.path != used_in, f"{Path(cls.path).stem} import" not in text),
            default=None,
        )

    def lineage(self, cls: Class) -> list[Class]:
        """The class and its bases within the package, nearest first."""
        found = [cls]
        for known in found:
            bases = (self.find_class(name, known.path) for name in known.bases)
            found += [base for base in bases if base and base not in found]
        return found

    def family(self, cls: Class) -> list[Class]:
        """The class and all that derive from it."""
        everyone = [one for namesakes in self._classes.values() for one in namesakes]
        found = [cls]
        for known in found:
            children = [one for one in everyone if known.name in one.header]
            found += [c for c in children if c not in found and known in self.lineage(c)]
        return found

    def methods(self, classes: list[Class], name: str) -> Iterator[Definition]:
        """The method as each of these classes defines it itself, if it does."""
        for cls in classes:
            text = self.files[cls.path]
            end = _TOP_LEVEL.search(text, cls.offset)
            body = text[cls.offset : end.start() if end else None]
            if f"def {name}" not in body and not _ends_in_a_string(body):
                continue
            for node in self.module(cls.path).body:
                if isinstance(node, ast.ClassDef) and node.name == cls.name:
                    yield from (Definition(cls.path, cls, m) for m in _last(node.body, name))

    def functions(self, name: str, used_in: str) -> list[Definition]:
        """A module-level function: that of `used_in`, or else the package's only one."""
        homes = [path for path, text in self.files.items() if f"\ndef {name}(" in "\n" + text]
        home = used_in if used_in in homes else homes[0] if len(homes) == 1 else None
        nodes = _last(self.module(home).body, name) if home else []
        return [Definition(home or used_in, None, node) for node in nodes]


def _ends_in_a_string(text: str) -> bool:
    """Whether the text stops inside a long string, whose unindented line looked like an end."""
    return bool(text.count('"""') % 2 or text.count("'''") % 2)


def _last(body: list[ast.stmt], name: str) -> list[Function]:
    return [node for node in body if isinstance(node, Function) and node.name == name][-1:]
