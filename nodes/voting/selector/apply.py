"""Checks that a selector suits the graph that is given it, and applies it to a vote."""

import logging
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ....llm_backends import Backend
from ....llm_backends.common.identity import model_identity, same_model
from ...formats import format_of
from ...runtime.settings import Settings, recorded
from ...runtime.upgrade import upgraded_settings
from .model import Selector

GivenSelector = Selector | str | os.PathLike[str]

# These change neither the candidates nor their vote, or else belong to each question.
UNRECORDED_SETTINGS = {
    *("answer_format", "labels", "response_schema", "tools", "tool_choice", "parallel_tool_calls"),
    *("examples", "min_probability", "record_calls", "reply", "seed", "stop"),
}

_log = logging.getLogger("backtrail")
_IDENTITY = re.compile(
    r"(?P<name>.*?)(?: #(?P<digest>\w+))?(?: (?:b?float|u?int)\w+| on a server)?"
    r"(?: @\[(?P<more>.*))?",
    re.DOTALL,
)


def read_selector(given: object, model: str) -> Selector:
    """Returns the selector, or the one at a path. It refuses one that another model has fitted."""
    selector = Selector.load(given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(selector, Selector):
        raise TypeError(f"selector must be a Selector or the path of its file, not {given!r}.")
    if not may_be_one_model(selector.model, model):
        raise ValueError(
            f"The selector was fitted on the model {selector.model}, and this is {model}. "
            "Fit one on a run of this model."
        )
    if not same_model(selector.model, model):
        _warn_once(f"on {selector.model}, and this is {model}")
    return selector


def selector_of(given: object, backend: Backend) -> Selector | None:
    return None if given is None else read_selector(given, model_identity(backend))


def applicable(
    selector: Selector | None, settings: Settings, task: Mapping[str, Any]
) -> Selector | None:
    """Returns the selector if it knows this kind of answer, with a warning if settings differ."""
    if selector is None:
        return None
    if selector.answer_format != (kind := format_of(task).name):
        _warn_once(
            f"on the answer format {selector.answer_format!r}, and this turn's is {kind!r}",
            "Such turns get no probability, and never abstain",
        )
        return None
    now, then = recorded(settings), upgraded_settings(selector.settings)
    if kind not in ("json", "tools", "text"):  # grounding changes only these
        then.pop("grounding", None)
    if then.keys() - now.keys():
        _warn_once(f"on {selector.method}, and this is another method")
    elif names := [name for name in then if then[name] != now[name]]:
        _warn_once("with " + ", ".join(f"{name}={then[name]!r}" for name in names))
    return selector


class _Model(NamedTuple):
    owner: str
    name: str
    digest: str
    adapter: list[str]


def may_be_one_model(first: str, second: str) -> bool:
    """Tells whether two identities differ at most in precision, revision and where they run."""
    one, other = _read_identity(first), _read_identity(second)
    # A hub's model has an owner and no digest, and a folder or a loaded model the reverse.
    return (
        (one.name, one.adapter) == (other.name, other.adapter)
        and len({one.owner, other.owner} - {""}) < 2
        and len({one.digest, other.digest} - {""}) < 2
    )


def _read_identity(identity: str) -> _Model:
    found = _IDENTITY.fullmatch(identity)
    assert found
    *folders, name = found["name"].casefold().split("/")
    owner = folders[0] if len(folders) == 1 else ""
    return _Model(
        owner, name, found["digest"] or "", re.findall(r"adapter #\w+", found["more"] or "")
    )


@lru_cache(maxsize=256)
def _warn_once(difference: str, effect: str = "Its probability may be off") -> None:
    _log.warning("The selector was fitted %s. %s.", difference, effect)
