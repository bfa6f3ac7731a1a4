"""Takes a user's function apart into its code and all that it reads, to compare it later.

Bytecode is used, since source may be missing, edited since, or a whole line around a lambda.
"""

import dis
import inspect
import re
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

from ..llm_backends.common.identity import digest_of

Parts = dict[tuple[str, ...], str]
"""What lies at each path of names from the function. It is the same in every process."""

_PLAIN = (str, bytes, int, float, complex, type(None))
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_MEMBERS = {
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__name__", "__self__"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
    re.Pattern: ("pattern", "flags"),
}
# Attributes that count though the user's code does not name them.
_IMPLIED = "__call__ __wrapped__ __getitem__ __contains__ __iter__ forward model model_name"
_DEEPEST = 40
_MOST_PARTS_OF_A_CONTAINER = 64


def parts_of(function: object) -> Parts:
    """Follows a function's closure, defaults, globals, helpers and the attributes that they name.

    It does not enter other libraries' code, so that an upgrade ends no training.
    """
    walk = _Walk(innermost(function))
    while True:  # a helper may name an attribute of an object that was passed before it
        known = len(walk.named), len(walk.filled)
        walk.seen.clear()
        parts = walk.parts(function, "", 0)
        if known == (len(walk.named), len(walk.filled)):
            return parts


def innermost(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return function


class _Walk:
    def __init__(self, root: object) -> None:
        self._package = str(getattr(root, "__module__", "")).partition(".")[0]
        self.named = set[str](_IMPLIED.split())
        self.filled = set[str]()
        """The containers that the code adds to, such as a cache."""
        self.seen = dict[int, object]()

    def parts(self, value: Any, name: str, depth: int) -> Parts:
        if isinstance(value, _PLAIN):
            return {(): ascii(value)}
        if id(value) in self.seen or depth > _DEEPEST:
            return {(): ""}
        if not isinstance(value, tuple | frozenset):  # the compiler shares these as it likes
            self.seen[id(value)] = value
        is_container = isinstance(value, _CONTAINERS)
        label, inside = self._open_container(value, depth) if is_container else self._open(value)
        parts: Parts = {(): label}
        for key, one in inside.items():
            parts |= {(key, *path): text for path, text in self.parts(one, key, depth + 1).items()}
        if is_container and len(parts) > _MOST_PARTS_OF_A_CONTAINER:
            parts = {(): digest_of(sorted(parts.items()), 32)}
        if is_container and name in self.filled:
            parts[()] = "filled"
        return parts

    def _open_container(self, container: Any, depth: int) -> tuple[str, dict[str, Any]]:
        def text(value: object) -> str:
            return value if type(value) is str else ascii(self.parts(value, "", depth + 1))

        if isinstance(container, set | frozenset):
            return ascii(sorted(map(text, [*container]))), {}
        pairs = [*container.items()] if isinstance(container, dict) else enumerate([*container])
        items = {text(key): one for key, one in pairs}
        return ascii(sorted(items)), items

    def _open(self, value: Any) -> tuple[str, dict[str, Any]]:
        """Returns what tells a value apart by itself, and the values inside it that count."""
        for kind, members in _MEMBERS.items():
            if isinstance(value, kind):
                return kind.__name__, {name: getattr(value, name) for name in members}
        if isinstance(value, FunctionType):
            return self._open_function(value)
        if inspect.ismodule(value):
            return value.__name__, self._attributes(value) if self._is_own(vars(value)) else {}
        if isinstance(value, type):
            made_by = {"__init__": value.__init__} if self._is_own_class(value) else {}
            return value.__name__, made_by | self._attributes(value)
        kind = type(value)
        is_a_value = kind.__hash__ not in (None, object.__hash__) or hasattr(kind, "shape")
        if isinstance(value, Enum) or (is_a_value and not self._is_own_class(kind)):
            return re.sub(r" at 0x\w+", "", ascii(value)), {}  # such as a path, a date or an array
        return kind.__name__, self._attributes(value)

    def _open_function(self, function: FunctionType) -> tuple[str, dict[str, Any]]:
        code, inside = function.__code__, dict[str, Any]()
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not yet assigned
                inside[name] = cell.cell_contents
        if not self._is_own(function.__globals__):
            return function.__name__, inside
        read = set[str]()
        label = digest_of(self._steps(code, read), 32)
        inside |= {
            name: function.__globals__[name] for name in sorted(read & {*function.__globals__})
        }
        defaults = {"defaults": (function.__defaults__, function.__kwdefaults__)}
        return label, defaults | inside | self._attributes(function)

    def _steps(self, code: CodeType, read: set[str]) -> list[object]:
        """Lists the instructions, and notes the globals, attributes and containers they use."""
        steps, first_at = list[object](), dict[object, str]()
        for step in dis.get_instructions(code):
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
            if step.opname == "STORE_SUBSCR" or (is_attribute and value in ("setdefault", "add")):
                self.filled.add(first_at.get(start, "?"))  # it starts where its container does
            elif is_attribute or step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                first_at[start] = value
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                read.add(value)
            elif is_attribute or (step.opcode in dis.hasconst and isinstance(value, str)):
                self.named.add(value)  # a string may be meant for getattr
            if isinstance(value, CodeType):
                value = self._steps(value, read)
            elif step.opcode in dis.hasconst:
                value = self.parts(value, "", 0)
            steps.append((step.opname, value))
        return steps

    def _attributes(self, value: Any) -> dict[str, Any]:
        """Returns those that the code names, without running any property."""
        found = dict[str, Any]()
        for kind in reversed((value if isinstance(value, type) else type(value)).__mro__):
            if self._is_own_class(kind):
                found |= vars(kind)
        if not isinstance(value, type):
            with suppress(AttributeError):
                found |= object.__getattribute__(value, "__dict__")
        return {
            name: getattr(value, name, None) if isinstance(one, MemberDescriptorType) else one
            for name in sorted(self.named & found.keys())
            for one in [found[name]]
        }

    def _is_own_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or self._is_own(vars(module))

    def _is_own(self, module: Mapping[str, Any]) -> bool:
        package = str(module.get("__name__")).partition(".")[0]
        if package == "backtrail" or package in sys.stdlib_module_names:
            return False
        is_installed = re.search(r"(site|dist)-packages", str(module.get("__file__")))
        return package == self._package or not is_installed
