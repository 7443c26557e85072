"""Finds where a module passes a keyword on, and where it uses the name without binding it."""

from __future__ import annotations

import ast
import bisect
from typing import NamedTuple

from nxpatch.hook.source import Function


class Site(NamedTuple):
    """An expression, with the class and function that it is in."""

    node: ast.expr
    class_name: str
    function: Function | None


class Mentions(ast.NodeVisitor):
    """The places where one module uses a given name as a keyword, a key or a variable."""

    def __init__(self, name: str, text: str, module: ast.Module) -> None:
        self.keyword_calls: list[Site] = []  # f(name=...)
        self.keyed: list[Site] = []  # {"name": ...} and inputs["name"] = ...
        self._name = name
        self._lines = [n for n, line in enumerate(text.split("\n"), 1) if name in line]
        self._class_name = ""
        self._functions: list[Function] = []
        self._bound = [False]  # for the module, and for each function that is open
        self._loose: list[Site] = []
        self.visit(module)
        self.unbound = [] if self._bound[0] else self._loose

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.stmt | ast.expr):
            next_mention = self._lines[bisect.bisect_left(self._lines, node.lineno) :][:1]
            if not next_mention or next_mention[0] > (node.end_lineno or node.lineno):
                return
        super().visit(node)

    def _site(self, node: ast.expr) -> Site:
        return Site(node, self._class_name, self._functions[-1] if self._functions else None)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        outer = self._class_name, self._bound[-1]
        self._class_name = node.name
        self.generic_visit(node)
        self._class_name, self._bound[-1] = outer  # a class attribute is no name in its methods

    def visit_FunctionDef(self, node: Function) -> None:
        self._functions.append(node)
        self.visit_Lambda(node)
        self._functions.pop()

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)

    def visit_Lambda(self, node: ast.Lambda | Function) -> None:
        self._bound.append(False)
        self.generic_visit(node)
        self._bound.pop()

    def visit_arg(self, node: ast.arg) -> None:
        self._bound[-1] |= node.arg == self._name

    def visit_alias(self, node: ast.alias) -> None:
        self._bound[-1] |= (node.asname or node.name) == self._name

    def visit_Assign(self, node: ast.Assign) -> None:
        for part in (node.value, *node.targets):  # in the order that they run
            self.visit(part)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        for part in (node.value, node.target) if node.value else ():
            self.visit(part)

    def visit_comprehension(self, node: ast.comprehension) -> None:
        self.generic_visit(node)
        if isinstance(node.target, ast.Name) and node.target.id == self._name:
            function = self._site(node.target).function
            self._loose = [site for site in self._loose if site.function is not function]

    def visit_Name(self, node: ast.Name) -> None:
        if node.id != self._name:
            return
        if isinstance(node.ctx, ast.Store):
            self._bound[-1] = True
        elif not any(self._bound[1:]):
            self._loose.append(self._site(node))

    def visit_Call(self, node: ast.Call) -> None:
        if any(keyword.arg == self._name for keyword in node.keywords):
            is_dict = isinstance(node.func, ast.Name) and node.func.id == "dict"
            is_update = isinstance(node.func, ast.Attribute) and node.func.attr == "update"
            (self.keyed if is_dict or is_update else self.keyword_calls).append(self._site(node))
        self.generic_visit(node)

    def visit_Dict(self, node: ast.Dict) -> None:
        if any(self._is_key(key) for key in node.keys):
            self.keyed.append(self._site(node))
        self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        if isinstance(node.ctx, ast.Store) and self._is_key(node.slice):
            self.keyed.append(self._site(node))
        self.generic_visit(node)

    def _is_key(self, node: ast.expr | None) -> bool:
        return isinstance(node, ast.Constant) and node.value == self._name
