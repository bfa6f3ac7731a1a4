"""GCoT's wiring: prepare, one subgraph per branch, review, cluster."""

from collections.abc import Mapping
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from ..llm_backends import Backend
from ..nodes import BranchOutput, BranchState, GCoTNodes, GCoTOutput, GCoTState, ReasoningInput
from ..nodes.formats import Extractor
from ..nodes.gcot import headlines
from ..nodes.gcot import strategies as user
from ..nodes.gcot.settings import GCoTSettings
from ..nodes.runtime.node import inline_subgraph
from ..nodes.shared.execution import Execute
from ..nodes.voting.selector.model import GivenSelector
from .reasoning_graph import ReasoningGraph, options_among


def create_gcot(
    backend: Backend,
    settings: GCoTSettings | None = None,
    *,
    branching: user.Branching | str | None = None,
    backtracking: user.Backtracking | str | None = None,
    extractor: Extractor | None = None,
    scoring: user.Scoring | str | None = None,
    verifier: user.Verifier | None = None,
    execute: Execute | None = None,
    aggregation: user.Aggregation | str | None = None,
    representative: user.Representative | str | None = None,
    embeddings: Embeddings | None = None,
    judge: BaseChatModel | None = None,
    selector: GivenSelector | None = None,
    checkpointer: Checkpointer = None,
) -> ReasoningGraph[GCoTSettings]:
    """Branches on the first token, backtracks where confidence dips, and clusters the answers.

    Each stage takes a function, sync or async, or a name as in the settings; docs/gcot.md has
    the signatures. `embeddings` compares answers, by default with all-MiniLM-L6-v2. A `judge`
    picks the winning cluster. A `selector` from `fit_selector`, or the path of its file, weighs the
    paths and gives the answer's `probability`. With `execute(question, code)`, the vote is on what
    code returns; see docs/repair.md.
    """
    return wire_gcot(backend, settings, options_among(locals()), checkpointer)


def wire_gcot(
    backend: Backend,
    settings: GCoTSettings | None,
    given: dict[str, Any],
    checkpointer: Checkpointer,
    fixed: Mapping[str, Any] | None = None,
) -> ReasoningGraph[GCoTSettings]:
    """Builds the graph with the user's functions in `given`. No run can change what is `fixed`."""
    nodes = GCoTNodes(backend, settings, _fixed=fixed, **given)
    given["selector"] = nodes.selector
    graph = StateGraph(
        GCoTState, GCoTSettings, input_schema=ReasoningInput, output_schema=GCoTOutput
    )
    graph.add_node("prepare", nodes.prepare)
    graph.add_node("explore", _explorer(nodes))
    graph.add_node("review", nodes.review)
    graph.add_node("cluster", nodes.cluster)
    graph.add_edge(START, "prepare")
    graph.add_conditional_edges("prepare", nodes.after_prepare, ["explore"])
    graph.add_edge("explore", "review")
    graph.add_conditional_edges("review", nodes.after_review, ["explore", "cluster"])
    graph.add_edge("cluster", END)
    compiled = graph.compile(checkpointer, name="gcot")
    wired = ReasoningGraph.of(compiled, backend, nodes.settings, **given)
    wired.fixed = fixed or {}
    return wired


def _explorer(nodes: GCoTNodes) -> Runnable[Any, Any]:
    """Builds one branch's subgraph. Steps are barriers, and no branch should wait for another."""
    graph = StateGraph(BranchState, GCoTSettings, output_schema=BranchOutput)
    graph.add_node("branch", nodes.branch)
    graph.add_node("backtrack", nodes.backtrack)
    graph.add_node("extract_answer", nodes.extract_answer)
    graph.add_conditional_edges(START, nodes.enter_branch)
    graph.add_conditional_edges("branch", nodes.after_branch, ["backtrack", "extract_answer"])
    graph.add_conditional_edges("backtrack", nodes.after_backtrack, ["extract_answer"])
    graph.add_edge("extract_answer", END)
    return inline_subgraph(graph.compile(name="explore"), headlines.explore)
