"""RecRoll's wiring: generate, traceback, criteria and feedback in a loop."""

import os
from collections.abc import Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from ..llm_backends import Backend
from ..llm_backends.auxiliary.nli import DEFAULT_NLI_MODEL
from ..nodes import ReasoningInput, RecRollNodes, RecRollOutput, RecRollState
from ..nodes.formats import Extractor
from ..nodes.recroll import strategies as user
from ..nodes.recroll.settings import RecRollSettings
from ..nodes.runtime.checks import checked_settings
from ..nodes.runtime.settings import changed
from ..nodes.shared.execution import Execute
from ..nodes.voting.selector.model import GivenSelector
from .gcot import create_gcot
from .reasoning_graph import ReasoningGraph, options_among


def create_recroll(
    backend: Backend,
    settings: RecRollSettings | None = None,
    *,
    generate: ReasoningGraph[Any] | None = None,
    segmenter: user.Segmenter | None = None,
    extractor: Extractor | None = None,
    verifier: user.Verifier | None = None,
    execute: Execute | None = None,
    traceback: user.Traceback | str | None = None,
    criteria: user.Criteria | str | Sequence[user.Criteria | str] | None = None,
    feedback: user.Feedback | BaseChatModel | str | None = None,
    embeddings: Embeddings | None = None,
    selector: GivenSelector | None = None,
    nli_model: str | os.PathLike[str] = DEFAULT_NLI_MODEL,
    checkpointer: Checkpointer = None,
) -> ReasoningGraph[RecRollSettings]:
    """Generates, rolls back, replaces the removed text with a summary, and goes on.

    `traceback`, `criteria` and `feedback` take a name as in the settings, or a function of one
    `Attempt`, sync or async; docs/recroll.md has the signatures. With none of the options it
    goes on with unfinished work, repairs what the verifier faults, and else starts anew;
    `RecRollSettings.paper()` gives Algorithm 2. A `selector` from `fit_selector`, or the path of
    its file, chooses among the rounds' answers and gives the `probability`. `embeddings` compares
    the question with `examples` and `labels`. With `execute(question, code)`, the vote is on what
    code returns; see docs/repair.md.
    """
    given = options_among(locals())
    nodes = RecRollNodes(backend, settings, **given)
    given["selector"] = nodes.selector
    compiled = _wired(nodes).compile(checkpointer, name="recroll")
    if generate is not None:
        compiled.nodes["generate"].subgraphs = [generate]  # for drawings and nested state
    return ReasoningGraph.of(compiled, backend, nodes.settings, **given)


def _wired(nodes: RecRollNodes) -> StateGraph[Any, Any, Any, Any]:
    graph = StateGraph(
        RecRollState, RecRollSettings, input_schema=ReasoningInput, output_schema=RecRollOutput
    )
    for name in ("prepare", "generate", "traceback", "criteria", "feedback", "finish"):
        graph.add_node(name, getattr(nodes, name))
    graph.add_edge(START, "prepare")
    graph.add_edge("prepare", "generate")
    graph.add_edge("generate", "traceback")
    graph.add_edge("traceback", "criteria")
    graph.add_conditional_edges("criteria", nodes.after_criteria)
    graph.add_conditional_edges("feedback", nodes.after_feedback)
    graph.add_edge("finish", END)
    return graph


def create_recroll_gcot(
    backend: Backend,
    settings: RecRollSettings | None = None,
    *,
    selector: GivenSelector | None = None,
) -> ReasoningGraph[RecRollSettings]:
    """Builds a RecRoll graph whose rounds are GCoT searches, and which stops on a clear vote."""
    settings = checked_settings(backend, settings, RecRollSettings)
    if settings.criteria is None:
        settings = changed(settings, {"criteria": "vote"})
    return create_recroll(backend, settings, generate=create_gcot(backend), selector=selector)
