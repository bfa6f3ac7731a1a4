"""Fingerprints the user's functions, so that a run, a training or a cache notices a change.

A function is known by its bytecode and by all that it reads: its closure, defaults, globals and
helpers, and the attributes that they name. Its source would not do, as that may be missing, edited
since, or a whole line around a lambda. Other libraries' code is left out, so that upgrading one
changes no fingerprint.
"""

import dis
import hashlib
import inspect
import re
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property, partial
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.pregel import Pregel

from ..llm_backends.common.identity import digest_of
from ..nodes import Selector

Parts = dict[tuple[str, ...], str]
"""The text of each value that a function reads, by the names that lead to it."""

# Digests can be compared only within one version of this module's scheme, and of Python's bytecode.
_VERSION = f"v2-{sys.implementation.cache_tag}"

_PLAIN = (str, bytes, int, float, complex, type(None))
_MUTABLE = (dict, list, set, deque)
_CONTAINERS = (*_MUTABLE, tuple, frozenset)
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
_CACHE_METHODS = {"add", "setdefault"}
_MUTATORS = re.compile(r"(append|extend|pop)(left|item)?|clear|discard|insert|remove|sort|update")
_LIBRARIES = ("langchain", "langgraph", "backtrail.")
_MAX_DEPTH = 40
_MAX_CONTAINER_PARTS = 64
_before_its_run: dict[str, str] = {}
"""For a fingerprint that a function came to have by running, the one that it had before."""


def fingerprint_of(value: Any) -> str:
    """Returns the name of a function, a Runnable or a model, with a digest of what it does.

    It is the same in every process. Variables that the code itself changes, such as a cache or a
    count of calls, are left out.
    """
    if isinstance(value, Selector):
        return f"Selector {digest_of((value.ranker, value.calibration, value.bias), 8)}"
    inner = innermost(value)
    name = getattr(inner, "__name__", type(inner).__name__)
    model = getattr(value, "model_name", None) or getattr(value, "model", None)
    if not callable(value) and isinstance(model, str):
        name += f" {model}"
    code = value if inspect.isroutine(value) or not callable(value) else value.__call__
    is_built_in = str(getattr(code, "__module__", "")).startswith("backtrail.")
    if not isinstance(value, Runnable) and (is_built_in or not callable(value)):
        return name
    found = f"{name} {digest_of(sorted(parts_of(value, skip_state=True).items()))}@{_VERSION}"
    return _before_its_run.get(found, found)


@contextmanager
def unchanged_by_running(functions: Sequence[object]) -> Generator[None]:
    """Keeps the fingerprints of functions that change in the block, as one with a cache may."""
    before = list(map(fingerprint_of, functions))
    try:
        yield
    finally:
        for old, new in zip(before, map(fingerprint_of, functions), strict=True):
            if new != old:
                _before_its_run[new] = old


def same_fingerprint(first: str, second: str) -> bool:
    """Tells whether two fingerprints may be of one function. Across versions, only names count."""
    versions = [re.findall(r"#\w+@(\S+)$", one) for one in (first, second)]
    if versions[0] == versions[1]:
        return first == second
    # The first version left out a rival's model, and called every partial rival "partial".
    names = [one.partition(" #")[0].split() for one in (first, second)]
    return ["partial"] in names or all(one == other for one, other in zip(*names, strict=False))


def parts_of(function: object, *, skip_state: bool = False) -> Parts:
    """Takes a function apart. `skip_state` leaves out the variables that its code may change."""
    walk = _Walk(innermost(function), skip_state)
    if skip_state and not isinstance(function, Runnable | FunctionType):
        # A callable object's own options count, even those that its code never names.
        options = getattr(getattr(function, "__self__", function), "__dict__", {})
        plain = (name for name, one in options.items() if isinstance(one, _PLAIN))
        walk.named |= {name for name in plain if not name.startswith("__")}
    while True:  # a helper may name an attribute of an object that was visited before it
        known = len(walk.named), len(walk.caches), len(walk.changed)
        walk.seen.clear()
        parts = walk.parts(function, "", 0)
        if known == (len(walk.named), len(walk.caches), len(walk.changed)):
            return parts


def innermost(function: Any) -> Any:
    """Returns the function inside any `partial`s."""
    while isinstance(function, partial):
        function = function.func
    return function


class _Walk:
    """Visits every value that a function can read, and notes how its code uses each name."""

    def __init__(self, root: object, skip_state: bool) -> None:
        module = str(getattr(root, "__module__", ""))
        # The function's own package is the user's code, even if it is installed.
        self._package = None if module.startswith(_LIBRARIES) else module.partition(".")[0]
        self._skip_state = skip_state
        self.named = set[str](_IMPLIED.split())
        self.caches = set[str]()
        """The containers that the code adds keys to. Which keys they hold does not count."""
        self.changed = set[str]()
        """The variables that the code changes. "*" is an argument, which may be any container."""
        self.seen = dict[int, object]()

    def parts(self, value: Any, name: str, depth: int) -> Parts:
        is_state = name in self.changed or ("*" in self.changed and isinstance(value, _MUTABLE))
        if self._skip_state and is_state and name != "keywords":
            return {}
        if isinstance(value, _PLAIN):
            return {(): ascii(value)}
        if id(value) in self.seen or depth > _MAX_DEPTH:
            return {(): ""}
        if not isinstance(value, tuple | frozenset):  # the compiler shares these as it likes
            self.seen[id(value)] = value
        is_container = isinstance(value, _CONTAINERS)
        label, inside = self._open_container(value, depth) if is_container else self._open(value)
        parts: Parts = {(): label}
        for key, one in inside.items():
            parts |= {(key, *path): text for path, text in self.parts(one, key, depth + 1).items()}
        if is_container and len(parts) > _MAX_CONTAINER_PARTS:
            parts = {(): digest_of(sorted(parts.items()), 32)}
        if is_container and name in self.caches:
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
        """Returns a label for the value itself, and the values inside it that count."""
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
            label = _printed(value)  # such as a path, a date or an array
            return label, _cells(value) if ".." in label else {}  # dots stand for what is left out
        components = _components(value, set()) if isinstance(value, Runnable | BaseMessage) else []
        return kind.__name__, self._attributes(value) | {
            f"#{index}": one for index, one in enumerate(components)
        }

    def _open_function(self, function: FunctionType) -> tuple[str, dict[str, Any]]:
        code, inside = function.__code__, _closure(function)
        if not self._is_own(function.__globals__):
            return function.__name__, inside
        read = set[str]()
        label = digest_of(self._instructions(code, read), 32)
        inside |= {
            name: function.__globals__[name] for name in sorted(read & {*function.__globals__})
        }
        defaults = {"defaults": (function.__defaults__, function.__kwdefaults__)}
        return label, defaults | inside | self._attributes(function)

    def _instructions(self, code: CodeType, read: set[str]) -> list[object]:
        """Lists the instructions, and notes the globals and attributes that they use."""
        self._note_changes(code)
        steps = list[object]()
        for step in dis.get_instructions(code):
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                read.add(value)
                self.named |= {value} & {"super"}
            elif is_attribute or (step.opcode in dis.hasconst and isinstance(value, str)):
                self.named.add(value)  # a string may be meant for getattr
            if isinstance(value, CodeType):
                value = self._instructions(value, read)
            elif step.opcode in dis.hasconst:
                value = self.parts(value, "", 0)
            steps.append((step.opname, value))
        return steps

    def _note_changes(self, code: CodeType) -> None:
        """Notes the outer variables, attributes and containers that the code changes."""
        # In `cache[key] = …` and `cache.add(…)`, the change starts where the container's name does.
        name_at = dict[object, str]()
        arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        for step in dis.get_instructions(code):
            op, value = step.opname, step.argval
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            is_attribute = op in ("LOAD_ATTR", "LOAD_METHOD")
            if op == "STORE_SUBSCR" or (is_attribute and value in _CACHE_METHODS):
                self.caches.add(name_at.get(start, "?"))
                self.changed.add(name_at.get(start, "?"))
            elif is_attribute and _MUTATORS.fullmatch(value):
                self.changed.add(name_at.get(start, "?"))
            elif is_attribute or op in ("LOAD_GLOBAL", "LOAD_DEREF"):
                name_at[start] = value
            elif op == "STORE_FAST":  # after `a = a.split()`, the name is no longer the caller's
                arguments.discard(value)
            elif op.startswith("LOAD_FAST") and value in arguments:
                name_at[start] = "*"
            elif (
                op == "STORE_GLOBAL"
                or (op == "STORE_DEREF" and value in code.co_freevars)
                or (op == "STORE_ATTR" and code.co_name not in ("__init__", "__post_init__"))
            ):
                self.changed.add(value)

    def _attributes(self, value: Any) -> dict[str, Any]:
        """Returns the attributes that the code names, without running any property."""
        found, overridden = dict[str, Any](), dict[str, Any]()
        for kind in reversed((value if isinstance(value, type) else type(value)).__mro__):
            if self._is_own_class(kind):
                if "super" in self.named:
                    shared = sorted(self.named & found.keys() & vars(kind).keys())
                    overridden |= {f"{name} before {kind.__name__}": found[name] for name in shared}
                found |= vars(kind)
        if not isinstance(value, type):
            with suppress(AttributeError):
                found |= object.__getattribute__(value, "__dict__")
        return overridden | {
            name: getattr(value, name, None) if isinstance(one, MemberDescriptorType) else one
            for name in sorted(self.named & found.keys())
            for one in [found[name]]
        }

    def _is_own_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or self._is_own(vars(module))

    def _is_own(self, module: Mapping[str, Any]) -> bool:
        """Tells the user's code from a library's, given a module's variables."""
        package = str(module.get("__name__")).partition(".")[0]
        if package == "backtrail" or package in sys.stdlib_module_names:
            return False
        is_installed = re.search(r"(site|dist)-packages", str(module.get("__file__")))
        return package == self._package or not is_installed


def _printed(value: object) -> str:
    return re.sub(r" at 0x\w+", "", ascii(value))


def _cells(table: Any) -> dict[str, str]:
    """Digests all of an array or a DataFrame, which prints only its corners."""
    try:
        cells = table.__array__()
    except (AttributeError, TypeError, RuntimeError):  # no array, or a tensor that NumPy refuses
        return {}
    data = _printed(cells.tolist()).encode() if cells.dtype.hasobject else cells.tobytes()
    return {"#cells": hashlib.sha256(data).hexdigest()}


def _components(value: Any, seen: set[int]) -> Iterator[object]:
    """Yields the models, prompts, options and user's functions in a Runnable, at any depth."""
    if id(value) in seen:
        return
    seen.add(id(value))
    inside: Iterable[object] = ()
    if isinstance(value, BaseLanguageModel):
        names = {name: getattr(value, name, None) for name in ("model", "model_name")}
        yield f"{type(value).__name__} {_options({**names, **value._identifying_params})}"
    elif isinstance(value, BaseMessage):
        yield str(value.text)
    elif isinstance(value, Pregel):
        inside = [node.bound for node in value.nodes.values()]
    elif isinstance(value, Runnable):
        if isinstance(value, BasePromptTemplate):
            with suppress(NotImplementedError):
                yield getattr(value, "pretty_repr", value.__repr__)()
        elif isinstance(value, RunnableBindingBase):
            yield _options(value.kwargs)
        # Cached properties appear with use, and are no part of what the user built.
        inside = [one for name, one in vars(value).items() if not hasattr(type(value), name)]
    elif isinstance(value, Mapping | list | tuple):
        inside = list(value.values()) if isinstance(value, Mapping) else value
    elif callable(value) and not str(getattr(value, "__module__", "")).startswith(_LIBRARIES):
        yield value
    elif isinstance(value, FunctionType):  # a library's closure, such as an agent's node
        read = [one for _, one in sorted(_closure(value).items())]
        inside = [one for one in read if isinstance(one, Runnable | BaseMessage | FunctionType)]
    for one in inside:
        yield from _components(one, seen)


def _options(options: Mapping[str, object]) -> str:
    return ascii({name: one for name, one in options.items() if isinstance(one, _PLAIN)})


def _closure(function: FunctionType) -> dict[str, Any]:
    found = dict[str, Any]()
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not yet assigned
            found[name] = cell.cell_contents
    return found
