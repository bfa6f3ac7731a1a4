"""Runs a node of the user's own, checks what it returns, and has the method complete that."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Annotated, Any, get_type_hints

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command, Overwrite
from pydantic import Field, TypeAdapter, ValidationError

from ...llm_backends.common.blocking import run_blocking
from .headline import headlined
from .node import Node
from .run import Run, call_blocking
from .state import TEXT_INPUTS, Update

_SHARE: Any = Annotated[float, Field(ge=0, le=1)]


class NodeError(ValueError):
    """A user's node has broken its contract. The message may quote anything in the state."""


@dataclass(frozen=True)
class Returned:
    """What a user's node has returned, with the state that it read."""

    name: str
    state: Mapping[str, Any]
    update: Update
    leads_to: Collection[str]
    """The method's own nodes that may run next. There is none after the vote."""

    def error(self, key: str, problem: str) -> NodeError:
        return NodeError(f"The node {self.name!r} returned a bad {key!r}: {problem.rstrip('.')}.")


@dataclass(frozen=True)
class Contract:
    """What a method asks of a user's node."""

    states: Sequence[type]
    must_write: Mapping[str, Sequence[str]]
    """For each of the method's nodes, the keys of which a replacement must write one."""
    complete: Callable[[Returned, Run[Any, Any]], Awaitable[Update]]
    """Adds what later nodes need and the update leaves out."""
    record: type
    """A path or a round, with every key that it can have."""
    nullable: Collection[str] = ()

    @cached_property
    def types(self) -> dict[str, Any]:
        hints = {key: hint for one in self.states for key, hint in get_type_hints(one).items()}
        hints |= {key: hints[key] | None for key in self.nullable}
        return hints | {"confidence": _SHARE, "probability": _SHARE | None}


def own_node(
    name: str,
    node: Runnable[Any, Any],
    contract: Contract,
    like: Node,
    *,
    keys: Collection[str],
    leads_to: Collection[str],
) -> Node:
    """Wraps `node`, in a graph that has these state `keys` and the library's node `like`."""

    async def complete(state: Any, run: Run[Any, Any]) -> Update:
        return await contract.complete(state["returned"], run)

    assert like.sibling
    completing, preparing = like.sibling(complete), like.sibling(complete, starts_run=True)

    async def checked(state: Any, call: Callable[[Runnable[Any, Any], Any], Awaitable[Any]]) -> Any:
        if not isinstance(state, Mapping):
            return await call(node, state)
        # A copy, so that a change in place shows as a change.
        result = await call(node, {**state, **deepcopy(_among(contract.types, state))})
        if (update := _update_in(name, result)) is None:
            return result
        needed = contract.must_write.get(name, ())
        update = _among(keys, update) if isinstance(node, Pregel) else update
        update = _without_echo(state, update, needed[:1])
        returned = Returned(name, state, update, leads_to)
        _check_keys(returned, keys, needed)
        _check_types(returned, contract, may_lack=True)
        _check_spelling(returned, contract)
        written = [key for key in update if key != "headline"]
        if name == "prepare" or "prepare" in leads_to:
            update = _with_input(state, update)
        if name == "prepare" or ("task" in state and "prepare" not in leads_to and written):
            given = {**state, "returned": replace(returned, update=update)}
            update = await call(preparing if name == "prepare" else completing, given)
            _check_types(replace(returned, update=_among(written, update)), contract)
        said = returned.update.get("headline") or f"{name} wrote {', '.join(written) or 'nothing'}."
        update = headlined(said, update)
        return replace(result, update=update) if isinstance(result, Command) else update

    def invoke(state: Any, config: RunnableConfig) -> Any:
        def call(runnable: Runnable[Any, Any], given: Any) -> Awaitable[Any]:
            is_async = hasattr(runnable, "afunc") and not getattr(runnable, "func", None)
            return call_blocking(runnable.ainvoke if is_async else runnable.invoke, given, config)

        return run_blocking(checked(state, call))

    async def ainvoke(state: Any, config: RunnableConfig) -> Any:
        return await checked(state, lambda runnable, given: runnable.ainvoke(given, config))

    return Node(invoke, ainvoke, name, like.sibling, is_users=True)


def _among(keys: Collection[str], values: Mapping[str, Any]) -> Update:
    return {key: value for key, value in values.items() if key in keys}


def _update_in(name: str, result: object) -> Update | None:
    """Returns a node's update, or None if it steers the graph in a way that is its own affair."""
    if isinstance(result, Command):
        return None if result.graph or not isinstance(result.update, dict) else result.update
    if isinstance(result, list | tuple) and any(isinstance(one, Command) for one in result):
        return None
    if not isinstance(result, dict | None):
        raise NodeError(f"The node {name!r} must return a dict of state keys, not {result!r:.80}.")
    return result or {}


def _without_echo(state: Mapping[str, Any], update: Update, kept: Collection[str]) -> Update:
    """Keeps only the changes of a node that returns its whole state, as in `{**state, …}`."""
    if not (state and state.keys() <= update.keys()):
        return update
    return {k: v for k, v in update.items() if k in kept or k not in state or v != state[k]}


def _with_input(state: Mapping[str, Any], update: Update) -> Update:
    """Passes on the input, which lasts for one step only, unless the node gives another."""
    if "task" in update:
        return update
    is_replaced = any(update.get(key) for key in TEXT_INPUTS)
    return _among(("passages",) if is_replaced else (*TEXT_INPUTS, "passages"), state) | update


def _check_keys(returned: Returned, keys: Collection[str], needed: Sequence[str]) -> None:
    name, update = returned.name, returned.update
    for key in (key for key in update if key not in keys):
        close = get_close_matches(str(key), keys, n=1)
        advice = "To add a key, annotate the node's argument with a subclass of the state."
        raise NodeError(
            f"The node {name!r} returned {key!r}, which is no key of the state. "
            + (f"Did you mean {close[0]!r}?" if close else advice)
        )
    if needed and not update.keys() & set(needed):
        raise NodeError(
            f"The node {name!r} must write {needed[0]!r}, and wrote "
            f"{', '.join(map(repr, update)) or 'nothing'}."
        )


def _check_spelling(returned: Returned, contract: Contract) -> None:
    """A path or a round may have keys of the user's own, but not a near miss of one of ours."""
    known = contract.record.__annotations__.keys()
    for key, value in _among(contract.types.keys() - {"parsed"}, returned.update).items():
        value = unwrapped(value)
        for record in value if isinstance(value, list) else [value]:
            for own in record.keys() - known if isinstance(record, dict) else ():
                if close := get_close_matches(str(own), known - record.keys(), n=1, cutoff=0.9):
                    raise returned.error(key, f"{own!r} must be spelt {close[0]!r}")


def _check_types(returned: Returned, contract: Contract, *, may_lack: bool = False) -> None:
    """Checks each value against its key's type. With `may_lack`, a record may be partial."""
    for key, value in _among(contract.types, returned.update).items():
        value = unwrapped(value)
        try:
            if key == "messages":
                convert_to_messages(value if isinstance(value, list) else [value])
            else:
                _adapter(contract.types[key]).validate_python(value, strict=True)
        except ValidationError as error:
            found = [one for one in error.errors() if not (may_lack and one["type"] == "missing")]
            if found:
                raise returned.error(key, _worded(key, found[0])) from None
        except (ValueError, NotImplementedError):
            raise returned.error(key, f"{value!r:.80} is no list of messages") from None


def _worded(key: str, problem: Mapping[str, Any]) -> str:
    place = "".join(f"[{step!r}]" for step in problem["loc"])
    cause = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.80}"
    subject = key + place if place else "it"
    return f"{subject} is missing" if problem["type"] == "missing" else f"{subject} {cause}"


def unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, Overwrite) else value


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint)
