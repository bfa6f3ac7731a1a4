"""RecRoll's nodes and routers, ready for a `StateGraph`."""

import os
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel

from ...llm_backends import Backend
from ...llm_backends.auxiliary.nli import DEFAULT_NLI_MODEL, shared_word_ranker
from ..runtime.arguments import check_can_abstain, check_kind, checked_settings, split_strategies
from ..runtime.node import make_node
from ..voting.selector.apply import selector_of
from .as_trained import as_trained
from .criteria import criteria
from .feedback import feedback
from .finish import finish
from .generate import generate
from .prepare import prepare
from .settings import RecRollSettings
from .state import RecRollState
from .strategies import Strategies
from .traceback import traceback


class RecRollNodes:
    """RecRoll's nodes and routers, for a graph of your own wiring.

    It takes the arguments of `create_recroll`, but for `checkpointer`.
    The nodes work on a `RecRollState`. The methods are the routers, which name these nodes.
    """

    def __init__(
        self, backend: Backend, settings: RecRollSettings | None = None, **options: Any
    ) -> None:
        settings = checked_settings(backend, settings, RecRollSettings)
        self.selector = selector_of(options.pop("selector", None), backend)
        check_can_abstain(settings, self.selector)
        settings, strategies = _read_options(backend, settings, **options)
        self.settings = as_trained(backend, settings, strategies)
        strategies = replace(strategies, selector=self.selector)
        node = partial(make_node, backend, self.settings, strategies)
        self.prepare = node(prepare, starts_run=True)
        self.generate = node(generate)
        self.traceback = node(traceback)
        self.criteria = node(criteria)
        self.feedback = node(feedback)
        self.finish = node(finish)

    def after_criteria(self, state: RecRollState) -> Literal["feedback", "finish"]:
        return "finish" if state["stop_reason"] else "feedback"

    def after_feedback(self, state: RecRollState) -> Literal["generate", "finish"]:
        return "finish" if state["stop_reason"] else "generate"


def _read_options(
    backend: Backend,
    settings: RecRollSettings,
    *,
    generate: object = None,
    criteria: object = None,
    feedback: object = None,
    nli_model: str | os.PathLike[str] = DEFAULT_NLI_MODEL,
    **others: object,
) -> tuple[RecRollSettings, Strategies]:
    if generate is not None and getattr(generate, "backend", None) is not backend:
        raise TypeError("generate must be one of backtrail's graphs, built on the same backend.")
    summariser = feedback if isinstance(feedback, BaseChatModel) else None
    listed = criteria if isinstance(criteria, list | tuple) else [criteria] if criteria else []
    tests: list[Any] = [test for test in listed if not isinstance(test, str)]
    for test in tests:
        check_kind("criteria", test, "__call__", "a function")
    settings, functions = split_strategies(
        settings,
        criteria=[name for name in listed if isinstance(name, str)] or None,
        feedback=None if summariser else feedback,
        **others,
    )
    return settings, Strategies(
        **{**functions, "criteria": tests},
        generate=generate,
        summariser=summariser,
        rank_words=shared_word_ranker(os.fspath(nli_model)),
    )
