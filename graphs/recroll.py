"""RecRoll's wiring: generate, traceback, criteria and feedback in a loop."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from ..llm_backends import Backend
from ..llm_backends.nli import DEFAULT_NLI_MODEL, shared_word_ranker
from ..nodes.answers.extraction import Extractor
from ..nodes.recroll import ends, generation, rollback, stopping, tracing
from ..nodes.recroll import strategies as user
from ..nodes.recroll.settings import RecRollSettings
from ..nodes.recroll.state import RecRollOutput, RecRollState
from ..nodes.run import make_node
from ..nodes.settings import changed
from ..nodes.state import Input
from .arguments import check_kind, checked_settings, split_strategies
from .gcot import create_gcot
from .reasoning_graph import ReasoningGraph

_NODES = (
    ends.prepare,
    generation.generate,
    tracing.traceback,
    stopping.criteria,
    rollback.feedback,
    ends.finish,
)


def create_recroll(
    backend: Backend,
    settings: RecRollSettings | None = None,
    *,
    generate: ReasoningGraph[Any] | None = None,
    segmenter: user.Segmenter | None = None,
    extractor: Extractor | None = None,
    verifier: user.Verifier | None = None,
    traceback: user.Traceback | str | None = None,
    criteria: user.Criteria | str | Sequence[user.Criteria | str] | None = None,
    feedback: user.Feedback | BaseChatModel | str | None = None,
    nli_model: str | os.PathLike[str] = DEFAULT_NLI_MODEL,
    checkpointer: Checkpointer = None,
) -> ReasoningGraph[RecRollSettings]:
    """Generates, rolls back, replaces the removed text with a summary, and goes on.

    `traceback`, `criteria` and `feedback` take a name as in the settings, or a function of one
    `Attempt`, sync or async; docs/recroll.md has the signatures. With none of the options this is
    the paper's Algorithm 2.
    """
    summariser = feedback if isinstance(feedback, BaseChatModel) else None
    listed = criteria if isinstance(criteria, list | tuple) else [criteria] if criteria else []
    tests: list[Any] = [test for test in listed if not isinstance(test, str)]
    for test in tests:
        check_kind("criteria", test, "__call__", "a function")
    settings, functions = split_strategies(
        checked_settings(backend, settings, RecRollSettings),
        segmenter=segmenter,
        extractor=extractor,
        verifier=verifier,
        traceback=traceback,
        criteria=[name for name in listed if isinstance(name, str)] or None,
        feedback=None if summariser else feedback,
    )
    if generate is not None and getattr(generate, "backend", None) is not backend:
        raise TypeError("generate must be one of backtrail's graphs, built on the same backend.")
    strategies = user.Strategies(
        **{**functions, "criteria": tests},
        generate=generate,
        summariser=summariser,
        rank_words=shared_word_ranker(os.fspath(nli_model)),
    )

    graph = StateGraph(
        RecRollState, RecRollSettings, input_schema=Input, output_schema=RecRollOutput
    )
    for body in _NODES:
        node = make_node(partial(body, strategies=strategies), backend, settings)
        graph.add_node(body.__name__, node)
    graph.add_edge(START, "prepare")
    graph.add_edge("prepare", "generate")
    graph.add_edge("generate", "traceback")
    graph.add_edge("traceback", "criteria")
    graph.add_conditional_edges("criteria", _after_criteria)
    graph.add_conditional_edges("feedback", _after_feedback)
    graph.add_edge("finish", END)
    return ReasoningGraph.of(graph.compile(checkpointer, name="recroll"), backend, settings)


def create_recroll_gcot(
    backend: Backend, settings: RecRollSettings | None = None
) -> ReasoningGraph[RecRollSettings]:
    """Each round is a GCoT search, and the run stops once its vote is clear."""
    settings = checked_settings(backend, settings, RecRollSettings)
    if settings.criteria is None:
        settings = changed(settings, {"criteria": "vote"})
    return create_recroll(backend, settings, generate=create_gcot(backend))


def _after_criteria(state: RecRollState) -> Literal["feedback", "finish"]:
    return "finish" if state["stop_reason"] else "feedback"


def _after_feedback(state: RecRollState) -> Literal["generate", "finish"]:
    return "finish" if state["stop_reason"] else "generate"
