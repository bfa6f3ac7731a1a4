"""GCoT's wiring: prepare, one subgraph per branch, review, cluster."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer, Send

from ..llm_backends import Backend
from ..nodes.answers.extraction import Extractor
from ..nodes.gcot import strategies as user
from ..nodes.gcot.answering import extract_answer
from ..nodes.gcot.backtracking import backtrack, branch
from ..nodes.gcot.branching import prepare
from ..nodes.gcot.settings import GCoTSettings
from ..nodes.gcot.state import BranchOutput, BranchState, DraftJob, GCoTOutput, GCoTState, StemJob
from ..nodes.gcot.voting import cluster, review
from ..nodes.run import make_node
from ..nodes.state import Input
from .arguments import check_kind, checked_settings, split_strategies
from .reasoning_graph import ReasoningGraph


def create_gcot(
    backend: Backend,
    settings: GCoTSettings | None = None,
    *,
    branching: user.Branching | str | None = None,
    backtracking: user.Backtracking | str | None = None,
    extractor: Extractor | None = None,
    scoring: user.Scoring | str | None = None,
    verifier: user.Verifier | None = None,
    aggregation: user.Aggregation | str | None = None,
    representative: user.Representative | str | None = None,
    embeddings: Embeddings | None = None,
    judge: BaseChatModel | None = None,
    checkpointer: Checkpointer = None,
) -> ReasoningGraph[GCoTSettings]:
    """Branches on the first token, backtracks where confidence dips, and clusters the answers.

    Each stage takes a function, sync or async, or a name as in the settings; docs/gcot.md has
    the signatures. `embeddings` compares answers, by default with all-MiniLM-L6-v2. A `judge`
    picks the winning cluster.
    """
    settings, functions = split_strategies(
        checked_settings(backend, settings, GCoTSettings),
        branching=branching,
        backtracking=backtracking,
        extractor=extractor,
        scoring=scoring,
        verifier=verifier,
        aggregation=aggregation,
        representative=representative,
    )
    check_kind("embeddings", embeddings, "embed_documents", "a LangChain Embeddings")
    check_kind("judge", judge, "invoke", "a LangChain chat model")
    strategies = user.Strategies(**functions, embeddings=embeddings, judge=judge)

    def add_nodes(graph: StateGraph[Any, Any, Any, Any], *bodies: Callable[..., Any]) -> None:
        for body in bodies:
            node = make_node(partial(body, strategies=strategies), backend, settings)
            graph.add_node(body.__name__, node)

    # A subgraph, because a graph's steps are barriers and no branch should wait for another.
    explore = StateGraph(
        BranchState, GCoTSettings, input_schema=StemJob, output_schema=BranchOutput
    )
    add_nodes(explore, branch, backtrack, extract_answer)
    explore.add_conditional_edges(START, _by_kind_of_stem)
    explore.add_conditional_edges("branch", _after_branch, ["backtrack", "extract_answer"])
    explore.add_conditional_edges("backtrack", _to_extraction, ["extract_answer"])
    explore.add_edge("extract_answer", END)

    graph = StateGraph(GCoTState, GCoTSettings, input_schema=Input, output_schema=GCoTOutput)
    add_nodes(graph, prepare, review, cluster)
    graph.add_node("explore", explore.compile(name="explore"))
    graph.add_edge(START, "prepare")
    graph.add_conditional_edges("prepare", _to_explorers, ["explore"])
    graph.add_edge("explore", "review")
    graph.add_conditional_edges("review", _after_review, ["explore", "cluster"])
    graph.add_edge("cluster", END)
    return ReasoningGraph.of(graph.compile(checkpointer, name="gcot"), backend, settings)


def _to_explorers(state: GCoTState) -> list[Send]:
    return [Send("explore", StemJob(task=state["task"], stem=stem)) for stem in state["wave"]]


def _after_review(state: GCoTState) -> list[Send] | Literal["cluster"]:
    return _to_explorers(state) or "cluster"


def _by_kind_of_stem(state: BranchState) -> Literal["branch", "backtrack"]:
    return "branch" if state["stem"]["valley"] is None else "backtrack"


def _after_branch(state: BranchState) -> list[Send]:
    forks = [Send("backtrack", StemJob(task=state["task"], stem=fork)) for fork in state["forks"]]
    return forks + _send_drafts(state, state["drafts"])


def _to_extraction(state: BranchState) -> list[Send]:
    """A router sees its own node's write last, and none of its siblings'."""
    return _send_drafts(state, state["drafts"][-1:])


def _send_drafts(state: BranchState, drafts: list[Any]) -> list[Send]:
    return [Send("extract_answer", DraftJob(task=state["task"], draft=draft)) for draft in drafts]
