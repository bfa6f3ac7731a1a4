"""GCoT's wiring: prepare, one subgraph per first token, cluster."""

from functools import partial
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, Send

from ..llm_backends import Backend
from ..nodes.gcot.branching import backtrack, branch, extract_answer, prepare
from ..nodes.gcot.settings import GCoTSettings
from ..nodes.gcot.state import (
    BranchOutput,
    BranchState,
    DraftJob,
    GCoTOutput,
    GCoTState,
    StemJob,
)
from ..nodes.gcot.voting import cluster
from ..nodes.run import make_node
from ..nodes.state import Input
from .reasoning_graph import ReasoningGraph, checked_settings


def create_gcot(
    backend: Backend,
    settings: GCoTSettings | None = None,
    *,
    embeddings: Embeddings | None = None,
    checkpointer: Checkpointer = None,
) -> ReasoningGraph[GCoTSettings]:
    """Branches on the first token, backtracks where confidence dips, and clusters the answers.

    `embeddings` compares answers; the default is all-MiniLM-L6-v2, loaded on first use.
    """
    settings = checked_settings(backend, settings, GCoTSettings)
    if not (embeddings is None or hasattr(embeddings, "embed_documents")):
        raise TypeError(f"embeddings must be a LangChain Embeddings, not {embeddings!r}.")
    graph = StateGraph(GCoTState, GCoTSettings, input_schema=Input, output_schema=GCoTOutput)
    graph.add_node("prepare", make_node(prepare, backend, settings))
    graph.add_node("explore", _create_explorer(backend, settings))
    graph.add_node("cluster", make_node(partial(cluster, embeddings=embeddings), backend, settings))
    graph.add_edge(START, "prepare")
    graph.add_conditional_edges("prepare", _to_explorers, ["explore"])
    graph.add_edge("explore", "cluster")
    graph.add_edge("cluster", END)
    return ReasoningGraph.of(graph.compile(checkpointer, name="gcot"), backend, settings)


def _create_explorer(
    backend: Backend, settings: GCoTSettings
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """A subgraph, because a graph's steps are barriers and no branch should wait for another."""
    graph = StateGraph(BranchState, GCoTSettings, input_schema=StemJob, output_schema=BranchOutput)
    for body in (branch, backtrack, extract_answer):
        graph.add_node(body.__name__, make_node(body, backend, settings))
    graph.add_edge(START, "branch")
    graph.add_conditional_edges("branch", _after_branch, ["backtrack", "extract_answer"])
    graph.add_conditional_edges("backtrack", _to_extraction, ["extract_answer"])
    graph.add_edge("extract_answer", END)
    return graph.compile(name="explore")


def _to_explorers(state: GCoTState) -> list[Send]:
    return [Send("explore", StemJob(task=state["task"], stem=stem)) for stem in state["stems"]]


def _after_branch(state: BranchState) -> list[Send]:
    forks = [Send("backtrack", StemJob(task=state["task"], stem=fork)) for fork in state["forks"]]
    return forks or _to_extraction(state)


def _to_extraction(state: BranchState) -> list[Send]:
    """A router sees its own node's writes and not its siblings', so each draft is sent once."""
    return [Send("extract_answer", DraftJob(task=state["task"], draft=d)) for d in state["drafts"]]
