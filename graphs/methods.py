"""The registry of methods by name, which the command, Studio and the reports all read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ..llm_backends import Backend
from ..nodes import Attempt
from ..nodes.gcot.settings import GCoTSettings
from ..nodes.recroll.settings import RecRollSettings
from ..nodes.runtime.settings import Settings
from .baselines import BASELINES, create_baseline
from .gcot import create_gcot
from .reasoning_graph import ReasoningGraph
from .recroll import create_recroll, create_recroll_gcot


@dataclass(frozen=True)
class Method:
    """A way of decoding that users can ask for by name."""

    create: Callable[..., ReasoningGraph[Any]]
    """Takes a backend, settings and any `selector=`, and with `needs_gold` also `verifier=`."""
    settings: type[Settings]
    picture: Literal["paths", "rounds"]
    """The output key that holds its paths or rounds, which decides how it is drawn."""
    is_published: bool = False
    """Whether its settings start from `.paper()`."""
    needs_gold: bool = False
    in_studio: bool = False

    def make_settings(self, **values: Any) -> Settings:
        kind: Any = self.settings
        return kind.paper(**values) if self.is_published else kind(**values)


def start_afresh(attempt: Attempt) -> str:
    """Gives no feedback, which turns RecRoll into plain retries."""
    return ""


def _baseline(name: str) -> Method:
    def create(backend: Backend, settings: Any, **options: Any) -> ReasoningGraph[Any]:
        return create_baseline(backend, name, settings, **options)

    return Method(create, RecRollSettings if name == "native_cot" else GCoTSettings, "paths")


METHODS = {
    "gcot": Method(create_gcot, GCoTSettings, "paths", in_studio=True),
    "gcot_paper": Method(create_gcot, GCoTSettings, "paths", is_published=True),
    "recroll": Method(create_recroll, RecRollSettings, "rounds", in_studio=True),
    "recroll_paper": Method(create_recroll, RecRollSettings, "rounds", is_published=True),
    "recroll_gcot": Method(create_recroll_gcot, RecRollSettings, "rounds", in_studio=True),
    **{name: _baseline(name) for name in BASELINES},
    "recroll_gold": Method(create_recroll, RecRollSettings, "rounds", needs_gold=True),
    "retry_gold": Method(
        partial(create_recroll, feedback=start_afresh), RecRollSettings, "rounds", needs_gold=True
    ),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise ValueError(f"Unknown method {name!r}. The methods are {', '.join(METHODS)}.")
    return METHODS[name]


def family_of(settings: Settings) -> str | None:
    """Names the first method whose settings class is nearest to that of `settings`."""
    classes = type(settings).__mro__
    return next((n for c in classes for n, method in METHODS.items() if method.settings is c), None)
