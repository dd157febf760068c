"""Finding what a constructor works out from an attribute, and so goes stale when that is set afterwards."""

import ast
import inspect
import textwrap
from collections.abc import Collection, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

_NOT_OF_AN_EPISODE = ("__init__", "render", "close", "__repr__", "__str__")


def stale_attributes(env: Any, name: str, also_set: Collection[str]) -> list[str]:
    """Those that follow from `name` in a constructor, that episodes read, and that nothing sets again.

    It reads the source of the owner's classes, so it finds nothing in compiled code.
    """
    path, dot, attribute = name.rpartition(".")
    owner = attrgetter(path)(env) if path else env
    derived = {attribute}
    read: set[str] = set()
    renewed: set[str] = set()
    for method in _methods(type(owner)):
        if method.name == "__init__":
            derived |= _derived_in(method, derived)
        elif not method.name.removeprefix("_").startswith(_NOT_OF_AN_EPISODE):
            read |= _own_attributes(method, ast.Load)
            renewed |= _own_attributes(method, ast.Store)
    stale = (derived & read) - renewed - {attribute, "observation_space", "action_space"}
    return sorted({f"{path}{dot}{each}" for each in stale}.difference(also_set))


def _methods(kind: type) -> Iterator[ast.FunctionDef]:
    """The base classes' come first."""
    for base in reversed(kind.__mro__):
        with suppress(OSError, TypeError, SyntaxError):  # it has no source
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            yield from (
                node for node in ast.iter_child_nodes(definition) if isinstance(node, ast.FunctionDef)
            )


def _derived_in(constructor: ast.FunctionDef, attributes: set[str]) -> set[str]:
    """A local name carries the value too, as the argument does in `self.mass = mass`."""
    pairs = [pair for node in ast.walk(constructor) for pair in _assignments(node)]
    pairs.sort(key=lambda pair: pair[0].lineno)
    carriers = {f"self.{name}" for name in attributes}
    for target, value in pairs:
        if ast.unparse(target) in carriers:
            carriers |= _sole_name(value)
    for target, value in pairs:
        if carriers & {
            ast.unparse(node) for node in ast.walk(value) if isinstance(node, ast.Name | ast.Attribute)
        }:
            carriers.add(ast.unparse(target))
    return {carrier.removeprefix("self.") for carrier in carriers if carrier.startswith("self.")}


def _sole_name(value: ast.expr) -> set[str]:
    """The variable in `mass` or `float(mass)`."""
    if isinstance(value, ast.Call) and len(value.args) == 1:
        value = value.args[0]
    return {value.id} if isinstance(value, ast.Name) else set()


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    if isinstance(node, ast.AnnAssign) and node.value:
        yield node.target, node.value
    elif isinstance(node, ast.Assign) and not isinstance(node.value, ast.Lambda):  # which reads it later
        for target in node.targets:
            if not isinstance(target, ast.Tuple):
                yield target, node.value
            elif isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts, strict=False)
            else:
                yield from ((each, node.value) for each in target.elts)


def _own_attributes(method: ast.FunctionDef, use: type[ast.expr_context]) -> set[str]:
    nodes = (node for node in ast.walk(method) if isinstance(node, ast.Attribute))
    return {node.attr for node in nodes if isinstance(node.ctx, use) and ast.unparse(node.value) == "self"}
