"""The tensor_capture_hook contract: whoever is passed it accepts it, and the name is bound."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from nxpatch.hook.mentions import Mentions, Site
from nxpatch.hook.source import Definition, PackageSource, read_package
from nxpatch.report.model import Finding

HOOK = "tensor_capture_hook"
HOOK_ERRORS = ("hook.not-accepted", "hook.unbound")  # the findings that say it is broken

# generate() hands whatever this method returns to the forward of the model that it wraps.
_ADAPTER_METHOD = "prepare_inputs_for_generation"
_ADAPTED_MODELS = "NeuronBaseForCausalLM"


def check_hook(
    package_dir: Path, overlay: Mapping[str, bytes | None] | None = None
) -> list[Finding]:
    """Judge NxDI's source as it would be with `overlay` written; None there is a deleted file."""
    files = read_package(package_dir, overlay or {})
    mentioning = [path for path, text in files.items() if HOOK in text]
    if not mentioning:
        return [Finding("hook.absent", "skipped", HOOK, f"This NxDI does not use {HOOK}.")]
    # Parsing everything is slow. An emptied function accepts no keyword, so if the abridged
    # source has no finding, the whole source has none either.
    abridged = _Contract(PackageSource(files, abridged_to=HOOK), mentioning)
    if abridged.findings and (whole := _Contract(PackageSource(files), mentioning)).findings:
        return whole.findings
    message = f"{HOOK} is intact in the {len(mentioning)} files that use it."
    return [Finding("hook.intact", "ok", HOOK, message)]


def newly_broken(package_dir: Path, overlay: Mapping[str, bytes | None]) -> list[Finding]:
    """The errors that writing `overlay` would add to those that are there already."""

    def identity(finding: Finding) -> str:
        return re.sub(r"\.py:\d+", "", finding.message)

    errors = [finding for finding in check_hook(package_dir, overlay) if finding.level == "error"]
    before = {identity(finding) for finding in check_hook(package_dir)} if errors else set()
    return [finding for finding in errors if identity(finding) not in before]


class _Contract:
    def __init__(self, source: PackageSource, paths: list[str]) -> None:
        self._source = source
        self._followed: set[ast.AST] = set()
        found: list[Finding] = []
        for path in paths:
            try:
                found += self._check_module(path)
            except SyntaxError as error:
                place = _place(error.filename or path, error.lineno or 1)
                found.append(_unreadable(place, error.msg))
            except (RecursionError, MemoryError):  # Python's parser raises either
                found.append(_unreadable(_place(path, 1), "it is nested too deeply"))
        self.findings = list(dict.fromkeys(found))

    def _check_module(self, path: str) -> Iterator[Finding]:
        mentions = Mentions(HOOK, self._source.files[path], self._source.module(path))
        for site in {site.function: site for site in reversed(mentions.unbound)}.values():
            message = (
                f"{_title(site)} uses {HOOK} but never binds it, so it raises NameError.\n"
                f"  {_place(path, site.node.lineno)}"
            )
            yield Finding("hook.unbound", "error", HOOK, message)
        for site in mentions.keyword_calls:
            yield from self._check_call(path, site)
        for site in mentions.keyed:
            if site.function and site.function.name == _ADAPTER_METHOD:
                yield from self._check_adapter(path, site)
            else:
                for call in _unpacking_calls(site, _holders(site)):
                    yield from self._check_call(path, call)

    def _check_call(self, path: str, site: Site) -> Iterator[Finding]:
        assert isinstance(site.node, ast.Call)
        callees = self._callees(path, site, site.node.func)
        if not callees and getattr(site.node.func, "attr", "") == "forward":
            message = (
                f"Cannot tell which forward {_title(site)} passes {HOOK} to.\n"
                f"  {_place(path, site.node.lineno)}"
            )
            yield Finding("hook.unresolved", "skipped", HOOK, message)
        for callee in callees:
            yield from self._check_callee(path, site, callee)

    def _check_adapter(self, path: str, site: Site) -> Iterator[Finding]:
        base = self._source.find_class(_ADAPTED_MODELS)
        keys = site.node.keys if isinstance(site.node, ast.Dict) else []
        others = {key.value for key in keys if isinstance(key, ast.Constant)} - {HOOK}
        for callee in self._source.methods(self._source.family(base) if base else [], "forward"):
            # A model that rejects the adapter's other inputs too is not meant for the adapter.
            takes = _parameters(callee)
            if callee.owner == base or not takes or callee.node.args.kwarg or others <= takes:
                yield from self._check_callee(path, site, callee)

    def _check_callee(self, path: str, site: Site, callee: Definition) -> Iterator[Finding]:
        if HOOK in _parameters(callee):
            return
        rest = callee.node.args.kwarg
        if rest is None:
            message = (
                f"{_title(site)} passes {HOOK} to {callee.title}, which does not accept it, "
                f"so the call raises TypeError.\n  call: {_place(path, site.node.lineno)}\n"
                f"  def:  {_place(callee.path, callee.node.lineno)}"
            )
            yield Finding("hook.not-accepted", "error", HOOK, message)
        elif callee.node not in self._followed and f"pop('{HOOK}'" not in ast.unparse(callee.node):
            self._followed.add(callee.node)
            inside = Site(site.node, callee.owner.name if callee.owner else "", callee.node)
            for call in _unpacking_calls(inside, {rest.arg}):
                yield from self._check_call(callee.path, call)

    def _callees(self, path: str, site: Site, func: ast.expr) -> list[Definition]:
        source = self._source
        if isinstance(func, ast.Attribute):
            receiver, name = ast.unparse(func.value), func.attr
        elif isinstance(func, ast.Name) and func.id != "self":
            return source.functions(func.id, path)
        else:
            receiver, name = ast.unparse(func), "forward"
        through_super = receiver.startswith("super(")
        own = through_super or receiver == "self"
        cls = source.find_class(site.class_name if own else receiver.rpartition(".")[2], path)
        if cls is None:
            return []
        inherited = next(source.methods(source.lineage(cls)[through_super:], name), None)
        overrides = source.methods(source.family(cls)[1:], name) if receiver == "self" else ()
        return [*([inherited] if inherited else []), *overrides]


def _unreadable(place: str, reason: str) -> Finding:
    message = f"Cannot parse {place} ({reason}), so {HOOK} was not checked there."
    return Finding("hook.unreadable", "skipped", HOOK, message, undecided=True)


def _holders(site: Site) -> set[str]:
    """The variables that hold the dict at this site, or the dict itself."""
    holders = {ast.unparse(site.node)}
    for statement in ast.walk(site.function) if site.function else ():
        if isinstance(statement, ast.Assign | ast.Expr) and site.node in ast.walk(statement):
            holders.update(re.findall(r"^\w+", ast.unparse(statement)))
    return holders


def _unpacking_calls(site: Site, holders: set[str]) -> Iterator[Site]:
    for node in ast.walk(site.function) if site.function else ():
        if isinstance(node, ast.Call) and any(
            keyword.arg is None and ast.unparse(keyword.value) in holders
            for keyword in node.keywords
        ):
            yield site._replace(node=node)


def _parameters(callee: Definition) -> set[str]:
    return {parameter.arg for parameter in callee.node.args.args + callee.node.args.kwonlyargs}


def _title(site: Site) -> str:
    names = [site.class_name, site.function.name if site.function else ""]
    return ".".join(filter(None, names)) or "The module"


def _place(path: str, line: int) -> str:
    return f"{path.partition('/')[2]}:{line}"
