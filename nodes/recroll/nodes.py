"""RecRoll's nodes and routers, ready for a `StateGraph`."""

import logging
import os
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from pydantic import ValidationError

from ...llm_backends import Backend
from ...llm_backends.auxiliary.nli import DEFAULT_NLI_MODEL, shared_word_ranker
from ...llm_backends.common.training_record import RECORD_NAME, trained_settings
from ..runtime.checks import (
    check_kind,
    checked_settings,
    first_problem,
    split_strategies,
)
from ..runtime.node import make_node
from ..runtime.settings import changed, non_default, recorded
from ..shared.execution import with_executor
from ..voting.selector.model import selector_of
from . import headlines
from .criteria import criteria
from .feedback import feedback
from .finish import finish
from .generate import generate
from .prepare import prepare
from .settings import RecRollSettings
from .state import RecRollState
from .strategies import Strategies
from .traceback import traceback

_OF_ONE_RUN = {"confidence", "min_probability", "record_calls", "reply", "seed"}
_WORDING = ("answer_template", "summary_prompt", "summary_template", "system_prompt")

_log = logging.getLogger(__name__)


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
        settings, strategies = _read_options(backend, settings, **options)
        self.settings = _as_trained(backend, settings, strategies)
        strategies = replace(strategies, selector=self.selector)
        node = partial(make_node, backend, self.settings, strategies)
        self.prepare = node(prepare, headlines.prepare, starts_run=True)
        self.generate = node(generate, headlines.generate)
        self.traceback = node(traceback, headlines.traceback)
        self.criteria = node(criteria, headlines.criteria)
        self.feedback = node(feedback, headlines.feedback)
        self.finish = node(finish, headlines.finish)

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
    embeddings: Any = None,
    nli_model: str | os.PathLike[str] = DEFAULT_NLI_MODEL,
    **others: object,
) -> tuple[RecRollSettings, Strategies]:
    if generate is not None and getattr(generate, "backend", None) is not backend:
        raise TypeError("generate must be one of backtrail's graphs, built on the same backend.")
    check_kind("embeddings", embeddings, "embed_documents", "a LangChain Embeddings")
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
        **{**with_executor(functions), "criteria": tests},
        generate=generate,
        summariser=summariser,
        embeddings=embeddings,
        rank_words=shared_word_ranker(os.fspath(nli_model)),
    )


def _as_trained(
    backend: Backend, settings: RecRollSettings, strategies: Strategies
) -> RecRollSettings:
    """Gives a fine-tuned model the settings that it was trained for, and warns of other wording."""
    if not (stored := trained_settings(backend)):
        return settings
    try:
        trained, default = RecRollSettings(**stored), recorded(RecRollSettings())
    except ValidationError as error:  # it would look like a mistake in the user's own settings
        place, problem = first_problem(error)
        cause = ": ".join([*map(str, place[:1]), problem])
        raise ValueError(f"The model's {RECORD_NAME} has a bad setting. {cause}.") from None
    given = set(non_default(settings))
    for name in given.intersection(_WORDING):
        if getattr(settings, name) != (value := getattr(trained, name)):
            _log.warning("The model was trained with %s=%r, and may do worse.", name, value)
    left_alone = given | _OF_ONE_RUN | ({"criteria"} if strategies.criteria else set())
    if settings.criteria == ("never",):  # as in `.paper()`, whose rounds all run
        left_alone.add("max_rounds")
    missing = {
        name: value
        for name, value in recorded(trained).items()
        if name not in left_alone and value != default[name]
    }
    return changed(settings, missing)
