"""Describes users' functions and models, so that a run notices when they change."""

import ast
import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ..llm_backends.common.identity import digest_of
from ..nodes import Selector

_digest = partial(digest_of, length=8)
_PLAIN = (str, int, float, bool, type(None))


def describe_function(value: Any) -> str:
    """Returns a function's name, with a digest of its source and the plain values it reads."""
    if isinstance(value, partial):
        arguments = {**dict(enumerate(value.args)), **value.keywords}
        return f"{describe_function(value.func)} {describe_options(arguments)}"
    if isinstance(value, Selector):
        return f"Selector {_digest((value.ranker, value.calibration, value.bias))}"
    if not callable(value):
        model = getattr(value, "model_name", None) or getattr(value, "model", None)
        return type(value).__name__ + (f" {model}" if isinstance(model, str) else "")
    name = getattr(value, "__name__", type(value).__name__)
    function = value if inspect.isroutine(value) else value.__call__
    if (getattr(function, "__module__", None) or "").startswith("backtrail."):
        return name  # an upgrade that rewords one of ours must not end a run
    source = values = None
    with suppress(OSError, TypeError):
        source = inspect.getsource(function)
    with suppress(AttributeError, TypeError, ValueError):
        values = _values_read(function, _names_written(source or ""))
    return f"{name} {_digest((source, values))}"


def describe_options(options: Mapping[Any, object]) -> str:
    """Returns a digest of those options that are numbers or text."""
    return _digest(_plain(options))


def describe_closely(value: Any) -> str:
    """Describes a function by its bytecode and the sets that it reads, as well as its source.

    That tells apart lambdas on one line. It may change with Python's version, which suits a cache
    but not a stored run.
    """
    if not inspect.isfunction(value):
        return describe_function(value)
    code, outer = value.__code__, inspect.getclosurevars(value)
    read = [*outer.globals.values(), *outer.nonlocals.values(), *(value.__defaults__ or ())]
    sets = [sorted(map(repr, one)) for one in read if isinstance(one, set | frozenset | tuple)]
    digest = _digest((code.co_code, code.co_consts, code.co_names, sets))
    return f"{describe_function(value)} {digest}"


def _names_written(source: str) -> set[str]:
    """Finds the attributes and outer variables that a function sets, such as a count of calls."""
    written = set[str]()
    # A lambda's source is a line that may not parse alone, and a lambda sets nothing.
    with suppress(SyntaxError):
        # Nested under an `if`, a method parses with its indentation.
        tree = ast.parse("if 1:\n" * source[:1].isspace() + source)
        nodes = list(ast.walk(tree))
        stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        for node in nodes:
            if isinstance(node, ast.Global | ast.Nonlocal):
                written |= stored.intersection(node.names)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                written.add(node.attr)
    return written


def _values_read(function: Any, written: set[str]) -> dict[Any, object]:
    outer = inspect.getclosurevars(function)
    attributes = getattr(getattr(function, "__self__", None), "__dict__", {})
    parameters = inspect.signature(function).parameters
    read = {**outer.globals, **outer.nonlocals, **attributes}
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    return _plain({name: read[name] for name in sorted(read.keys() - written)} | defaults)


def _plain(values: Mapping[Any, object]) -> dict[Any, object]:
    return {name: value for name, value in values.items() if isinstance(value, _PLAIN)}
