"""Follows a Python program far enough to know the arguments of its calls. Nothing is run.

As in a shell script, every branch is followed, and what the branches disagree on is unknown.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nxpatch.launch.limits import MAX_BYTES, Budget
from nxpatch.launch.sources.python import values
from nxpatch.launch.sources.python.values import Imported, NotKnown, as_text, is_unknown
from nxpatch.launch.words import FENCE, fenced
from nxpatch.report.secrets import excerpt

ENVIRONMENT = "os.environ"

_CHANGERS = ("append", "extend", "update", "setdefault", "pop", "insert", "remove", "clear")
_FAILURES = (NotKnown, TypeError, ValueError, LookupError, ArithmeticError, AttributeError)
_DEEPEST_CALL = 6

Definition = ast.FunctionDef | ast.AsyncFunctionDef
Frames = tuple[tuple[int, frozenset[str]], ...]  # each open function's id and local names


@dataclass(frozen=True)
class Call:
    """A call that the program makes, with the values of its arguments."""

    name: str  # dotted, as imported
    arguments: list[Any]
    keywords: dict[str, Any]  # an unknown key stands for any others
    environment: Mapping[Any, Any]
    span: tuple[int, int]


@dataclass(eq=False)
class _Function:
    node: Definition
    frames: Frames
    is_method: bool = False
    called: bool = False


@dataclass
class Interpreter:
    """The names that a program has set so far. Hands each outside call to `on_call`."""

    on_call: Callable[[Call], None]
    names: dict[str, Any]
    argv: Sequence[str]
    budget: Budget
    frames: Frames = ()
    functions: list[_Function] = field(default_factory=list)
    returns: list[list[Any]] = field(default_factory=list)  # for each open call

    def finish(self) -> None:
        """Follows the functions that nothing was seen to call, outermost callers first."""
        used = {
            node.id
            for one in self.functions
            for node in ast.walk(one.node)
            if isinstance(node, ast.Name)
        }
        for function in sorted(self.functions, key=lambda one: one.node.name in used):
            if not function.called:
                before = dict(self.names)
                self._call_function(function, [], {fenced("its caller"): None})
                self.names = before

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.budget.spend(20)
            follow = getattr(self, f"_run_{type(statement).__name__.removeprefix('Async')}", None)
            (follow or self._run_other)(statement)

    def _run_other(self, node: ast.stmt) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.value(child)
        if cases := getattr(node, "cases", None):
            self._run_one_of([[], *(case.body for case in cases)])

    def _run_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self.names[self._key(alias.asname or top)] = Imported(
                alias.name if alias.asname else top
            )

    def _run_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            self.names[self._key(alias.asname or alias.name)] = Imported(
                f"{node.module}.{alias.name}"
            )

    def _run_FunctionDef(self, node: Definition) -> None:
        self.functions.append(_Function(node, self.frames))
        self.names[self._key(node.name)] = self.functions[-1]

    def _run_ClassDef(self, node: ast.ClassDef) -> None:
        """A class stands for its __init__, and all instances share the attributes of `self`."""
        self.names[self._key(node.name)] = fenced(node.name)
        for member in node.body:
            if isinstance(member, Definition):
                self.functions.append(_Function(member, self.frames, is_method=True))
                name = self._key(node.name) if member.name == "__init__" else f"self.{member.name}"
                self.names[name] = self.functions[-1]

    def _run_Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self._assign(target, value)

    def _run_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._assign(node.target, self.value(node.value))

    def _run_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self.value(ast.BinOp(node.target, node.op, node.value)))

    def _run_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self._assign(target, _unknown(target))

    def _run_Return(self, node: ast.Return) -> None:
        value = self.value(node.value) if node.value else None
        for returned in self.returns[-1:]:
            returned.append((value, dict(self.names)))
            self.budget.spend(len(self.names))

    def _run_If(self, node: ast.If) -> None:
        test = node.test
        if isinstance(test, ast.Compare) and getattr(test.left, "id", "") == "__name__":
            return self.run(node.body)
        value = self.value(test)
        if is_unknown(value) or isinstance(value, list | dict):
            return self._run_one_of([node.body, node.orelse])
        return self.run(node.body if value else node.orelse)

    def _run_With(self, node: ast.With) -> None:
        for item in node.items:
            self.value(item.context_expr)
            if item.optional_vars:
                self._assign(item.optional_vars, _unknown(item.optional_vars))
        self.run(node.body)

    def _run_Try(self, node: ast.Try) -> None:
        self.run(node.body)
        imports = all(isinstance(one, ast.Import | ast.ImportFrom) for one in node.body)
        self._run_one_of([node.orelse, *(one.body for one in node.handlers if not imports)])
        self.run(node.finalbody)

    def _run_For(self, node: ast.For | ast.While) -> None:
        """What a later round may have changed is unknown in the first."""
        self.value(node.test if isinstance(node, ast.While) else node.iter)
        for inner in ast.walk(node):
            self.budget.spend(4)
            if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
                old = self.names.get(self._key(inner.id))
                self._assign(
                    inner,
                    values.either(old, old, "") if isinstance(old, list) else fenced(inner.id),
                )
        self._run_one_of([node.body, []])
        self.run(node.orelse)

    _run_While = _run_For

    def _run_one_of(self, ways: Sequence[Sequence[ast.stmt]]) -> None:
        before, ends = self.names, []
        for way in ways:
            self.names = dict(before)
            self.run(way)
            ends += [] if way and isinstance(way[-1], ast.Raise | ast.Return) else [self.names]
        self.names = self._merged(ends or [before])

    def _merged(self, ends: Sequence[dict[str, Any]]) -> dict[str, Any]:
        merged = dict(ends[0])
        for names in ends[1:]:
            self.budget.spend(len(names))
            for key, value in names.items():
                if merged.setdefault(key, value) is not value:
                    self.budget.spend(values.size_of(value))
                    merged[key] = values.either(merged[key], value, key.rpartition(":")[2])
        return merged

    def _key(self, name: str) -> str:
        return next((f"{id}:{name}" for id, own in reversed(self.frames) if name in own), name)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            known = isinstance(owner, dict) and isinstance(key, str | int)
            self._assign(target.value, {**owner, key: value} if known else _unknown(target.value))
        elif isinstance(target, ast.Tuple | ast.List):
            fits = isinstance(value, list) and len(value) == len(target.elts)
            for index, one in enumerate(target.elts):
                self._assign(one, value[index] if fits else _unknown(one))
        elif key := self._place(target):
            self.names[key] = value

    def _place(self, node: ast.expr) -> str:
        """The key in `names` of a name or an attribute."""
        if isinstance(node, ast.Name):
            is_environment = self.names.get(self._key(node.id)) == Imported(ENVIRONMENT)
            return ENVIRONMENT if is_environment else self._key(node.id)
        if not isinstance(node, ast.Attribute) or not (place := self._place(node.value)):
            return ""
        owner = self.names.get(place)
        return f"{owner.name if isinstance(owner, Imported) else place}.{node.attr}"

    def value(self, node: ast.expr) -> Any:
        try:
            value = getattr(self, f"_value_of_{type(node).__name__}", self._value_of_other)(node)
        except _FAILURES:
            return _unknown(node)
        size = values.size_of(value)
        self.budget.spend(size if isinstance(value, list | dict) else size // 8)
        return value if size <= MAX_BYTES else _unknown(node)

    def _value_of_other(self, node: ast.expr) -> Any:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.value(child)
        raise NotKnown

    def _value_of_Constant(self, node: ast.Constant) -> Any:
        if is_unknown(node.value) and not isinstance(node.value, str):
            raise NotKnown
        if isinstance(node.value, int) and abs(node.value) > 1e30:
            raise NotKnown
        return node.value.replace(FENCE, "") if isinstance(node.value, str) else node.value

    def _value_of_Name(self, node: ast.Name) -> Any:
        return self.names.get(self._place(node), Imported(node.id))

    def _value_of_Attribute(self, node: ast.Attribute) -> Any:
        if (place := self._place(node)) in self.names:
            return self.names[place]
        owner = self.value(node.value)
        if isinstance(owner, Imported):
            name = f"{owner.name}.{node.attr}"
            return self.names.get(name, Imported(name))
        if isinstance(owner, _Function) and node.attr in ("bind", "remote"):  # as Ray calls it
            return owner
        raise NotKnown

    def _value_of_Await(self, node: ast.Await) -> Any:
        return self.value(node.value)

    def _value_of_List(self, node: ast.List | ast.Tuple) -> list[Any]:
        return self._spread(node.elts)

    _value_of_Tuple = _value_of_List

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            found += value if isinstance(node, ast.Starred) and isinstance(value, list) else [value]
        return found

    def _value_of_Dict(self, node: ast.Dict) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, inner in zip(node.keys, node.values, strict=True):
            value = self.value(inner)
            if key is not None:
                found[values.plain(self.value(key))] = value
            else:
                found |= value if isinstance(value, dict) else {_unknown(inner): None}
        return found

    def _value_of_JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(as_text(self.value(part)) for part in node.values)

    def _value_of_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.value(node.value)
        if node.format_spec or node.conversion not in (-1, ord("s")):
            raise NotKnown
        return value

    def _value_of_BinOp(self, node: ast.BinOp) -> Any:
        return values.calculated(node.op, self.value(node.left), self.value(node.right))

    def _value_of_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.value(node.operand)
        if is_unknown(value) or not isinstance(node.op, ast.USub | ast.Not):
            raise NotKnown
        return -value if isinstance(node.op, ast.USub) else not value

    def _value_of_BoolOp(self, node: ast.BoolOp) -> Any:
        for value in [self.value(one) for one in node.values]:
            if is_unknown(value):
                raise NotKnown
            if bool(value) == isinstance(node.op, ast.Or):
                break
        return value

    def _value_of_Compare(self, node: ast.Compare) -> Any:
        left, right, *_ = [self.value(one) for one in (node.left, *node.comparators)]
        scalars = not any(is_unknown(one) or isinstance(one, list | dict) for one in (left, right))
        if (
            not scalars
            or node.ops[1:]
            or not isinstance(node.ops[0], ast.Eq | ast.NotEq | ast.Is | ast.IsNot)
        ):
            raise NotKnown
        return (left == right) == isinstance(node.ops[0], ast.Eq | ast.Is)

    def _value_of_IfExp(self, node: ast.IfExp) -> Any:
        test, yes, no = self.value(node.test), self.value(node.body), self.value(node.orelse)
        return values.either(yes, no, _source_of(node)) if is_unknown(test) else yes if test else no

    def _value_of_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self._assign(node.target, value := self.value(node.value))
        return value

    def _value_of_Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.value(node.value), self.value(node.slice)
        if is_unknown(key) or not isinstance(owner, list | dict):
            raise NotKnown
        return owner[key]

    def _value_of_Call(self, node: ast.Call) -> Any:
        arguments, keywords = self._spread(node.args), dict[str, Any]()
        for keyword in node.keywords:
            value = self.value(keyword.value)
            spread = value if isinstance(value, dict) else {_unknown(keyword.value): None}
            keywords |= (
                {keyword.arg: value} if keyword.arg else {str(k): v for k, v in spread.items()}
            )
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        callee = self.names.get(self._place(node.func))
        if isinstance(node.func, ast.Attribute) and not isinstance(callee, _Function):
            callee = self.value(node.func.value)
            if isinstance(callee, list | dict) or (
                isinstance(callee, str) and not callee.startswith(FENCE)
            ):
                return self._call_method(node.func, callee, arguments, keywords)
            if method == "options":  # Ray's
                return callee
        elif not isinstance(callee, _Function):
            callee = self.value(node.func)
        if isinstance(callee, _Function):
            return self._call_own(callee, node, arguments, keywords)
        name = ".".join(
            filter(None, [callee.name if isinstance(callee, Imported) else "?", method])
        )
        span = node.lineno, node.end_lineno or node.lineno
        return self._call_outside(Call(name, arguments, keywords, self._environment, span))

    @property
    def _environment(self) -> dict[Any, Any]:
        found = self.names[ENVIRONMENT]
        return found if isinstance(found, dict) else {fenced(ENVIRONMENT): None}

    def _call_method(
        self, method: ast.Attribute, owner: Any, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        if method.attr == "get" and self._place(method.value) == ENVIRONMENT:
            return self._variable(*arguments, **keywords)
        if method.attr not in _CHANGERS or isinstance(owner, str):
            return values.method_result(owner, method.attr, arguments, keywords)
        self._assign(method.value, _unknown(method.value))
        self._assign(method.value, values.changed(owner, method.attr, arguments, keywords))
        raise NotKnown

    def _variable(self, key: str, default: Any = None) -> Any:
        """A variable that nothing sets counts as unset only where it has a default."""
        found = values.method_result(self._environment, "get", [key, default], {})
        return fenced(f"${key}") if found is None else found

    def _call_outside(self, call: Call) -> Any:
        if call.name == "os.getenv":
            return self._variable(*call.arguments, **call.keywords)
        if call.name in values.FUNCTIONS:
            return values.FUNCTIONS[call.name](*call.arguments, **call.keywords)
        if call.name.endswith("load_dotenv"):
            self.names[ENVIRONMENT] = self._environment | {fenced("the .env file"): None}
        if call.name.endswith(".add_argument"):
            self._add_argument(call)
        if call.name.endswith(".parse_args"):
            return Imported("args")
        self.on_call(call)
        raise NotKnown

    def _add_argument(self, call: Call) -> None:
        """An option of argparse has its default, unless the program is run with it."""
        flags = [as_text(one) for one in call.arguments]
        name = call.keywords.get("dest") or max(flags, key=len).lstrip("-").replace("-", "_")
        value = call.keywords.get("default")
        argv = [part for word in self.argv for part in word.split("=", 1)]
        for flag, given in zip(argv, [*argv[1:], None], strict=False):
            value = given if flag in flags else value
        if value is None or "action" in call.keywords or any(word[:1] == FENCE for word in argv):
            value = fenced(f"args.{name}")
        elif call.keywords.get("type") == Imported("int"):
            value = values.FUNCTIONS["int"](value)
        self.names[f"args.{name}"] = value

    def _call_own(
        self, function: _Function, node: ast.Call, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """A list or dict that the function changes is changed for its caller too."""
        result = self._call_function(function, arguments, keywords)
        parameters = [one.arg for one in function.node.args.args][function.is_method :]
        passed = [
            *zip(parameters, node.args, strict=False),
            *((k.arg, k.value) for k in node.keywords),
        ]
        for name, argument in passed:
            ours, theirs = (
                self.names.get(self._place(argument)),
                self.names.get(f"{id(function)}:{name}"),
            )
            if name and isinstance(ours, list | dict) and ours is not theirs:
                self._assign(argument, values.either(ours, theirs, name))
        return result

    def _call_function(
        self, function: _Function, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        if len(self.returns) > _DEEPEST_CALL or any(id(function) == at for at, _ in self.frames):
            return fenced(function.node.name)
        function.called = True
        bound = self._bound(function, arguments, keywords)
        nodes = list(ast.walk(function.node))
        self.budget.spend(4 * len(nodes))
        own = {
            one.id for one in nodes if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
        }
        own -= {
            name
            for one in nodes
            if isinstance(one, ast.Global | ast.Nonlocal)
            for name in one.names
        }
        outer, self.frames = (
            self.frames,
            (*function.frames, (id(function), frozenset({*own, *bound}))),
        )
        self.names |= {self._key(name): value for name, value in bound.items()}
        self.returns.append([])
        self.run(function.node.body)
        returned, self.frames = self.returns.pop(), outer
        self.names = self._merged([self.names, *(names for _, names in returned)])
        results = self._merged([{function.node.name: value} for value, _ in returned] or [{}])
        return results.get(function.node.name, fenced(function.node.name))

    def _bound(
        self, function: _Function, arguments: list[Any], keywords: dict[str, Any]
    ) -> dict[str, Any]:
        signature = function.node.args
        by_position = [one.arg for one in (*signature.posonlyargs, *signature.args)]
        by_name = [one.arg for one in signature.kwonlyargs]
        bound: dict[str, Any] = {name: fenced(name) for name in by_position + by_name}
        if not any(FENCE in key for key in keywords):
            defaults = [*zip(by_position[::-1], signature.defaults[::-1], strict=False)]
            defaults += [(n, d) for n, d in zip(by_name, signature.kw_defaults, strict=True) if d]
            bound |= {name: self.value(default) for name, default in defaults}
        given = [Imported("self")] * function.is_method + arguments
        bound |= dict(zip(by_position, given, strict=False))
        extra = {key: value for key, value in keywords.items() if key not in bound}
        bound |= {key: value for key, value in keywords.items() if key in bound}
        if signature.vararg:
            bound[signature.vararg.arg] = fenced(signature.vararg.arg)
        return bound | ({signature.kwarg.arg: extra} if signature.kwarg else {})


def _source_of(node: ast.expr) -> str:
    """A short name for an expression."""
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    name = getattr(node, "id", "") or getattr(node, "attr", "")
    return excerpt(name, 60) if len(name) > 60 else name or "an expression"


def _unknown(node: ast.expr) -> str:
    return fenced(_source_of(node))
