"""Describes a rival by its functions, prompts and models, however deep in it they lie."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.pregel import Pregel

from ..graphs.functions import describe_function, describe_options

_LIBRARIES = ("langchain", "langgraph", "backtrail.")


def described(rival: object) -> str:
    """Returns a name and a digest that are the same in every process, until the rival changes."""
    parts = list(_parts(rival, set()))
    name = getattr(rival, "__name__", type(rival).__name__)
    return f"{name} {describe_options(dict(enumerate(parts)))}"


def _parts(given: Any, seen: set[int]) -> Iterator[str]:
    if id(given) in seen:
        return
    seen.add(id(given))
    if isinstance(given, BaseLanguageModel):
        yield f"{describe_function(given)} {describe_options(given._identifying_params)}"
    elif isinstance(given, BaseMessage):
        yield str(given.text)
    elif isinstance(given, BasePromptTemplate):
        with suppress(NotImplementedError):
            yield getattr(given, "pretty_repr", given.__repr__)()
    elif isinstance(given, RunnableBindingBase):
        yield describe_options(given.kwargs)
    elif callable(given) and not _is_a_librarys(given):  # an upgrade must not end a run
        yield describe_function(given)
    for part in _inside(given):
        yield from _parts(part, seen)


def _is_a_librarys(function: object) -> bool:
    return (getattr(function, "__module__", None) or "").startswith(_LIBRARIES)


def _inside(given: Any) -> Iterable[object]:
    if isinstance(given, Pregel):
        return [node.bound for node in given.nodes.values()]
    if isinstance(given, Mapping):
        return list(given.values())
    if isinstance(given, list | tuple):
        return given
    if isinstance(given, Runnable) and not isinstance(given, BaseLanguageModel):
        # Cached properties appear with use, and are no part of what the user built.
        return [value for name, value in vars(given).items() if not hasattr(type(given), name)]
    with suppress(ValueError):  # a variable that is not yet set
        if inspect.isfunction(given):
            outer = inspect.getclosurevars(given)
            read = sorted({**outer.globals, **outer.nonlocals}.items())
            is_own = not _is_a_librarys(given)
            return [
                value
                for name, value in read
                if isinstance(value, Runnable | BaseMessage)
                or (inspect.isfunction(value) and name in outer.nonlocals and not is_own)
            ]
    return []
