"""GCoT's nodes and routers, ready for a `StateGraph`."""

from functools import partial
from typing import Any, Literal

from langgraph.types import Send

from ...llm_backends import Backend
from ..arguments import check_kind, checked_settings, split_strategies
from ..node import make_node
from .answering import extract_answer
from .backtracking import backtrack, branch
from .branching import prepare
from .settings import GCoTSettings
from .state import BranchState, GCoTState
from .strategies import Strategies
from .voting import cluster, review


class GCoTNodes:
    """Takes the arguments of `create_gcot`, but for `checkpointer`.

    `prepare`, `review` and `cluster` work on a `GCoTState`. `branch`, `backtrack` and
    `extract_answer` work on a `BranchState`, in a subgraph named "explore". The methods are the
    routers, which send to nodes of these names.
    """

    def __init__(
        self, backend: Backend, settings: GCoTSettings | None = None, **options: Any
    ) -> None:
        embeddings, judge = options.pop("embeddings", None), options.pop("judge", None)
        check_kind("embeddings", embeddings, "embed_documents", "a LangChain Embeddings")
        check_kind("judge", judge, "invoke", "a LangChain chat model")
        settings = checked_settings(backend, settings, GCoTSettings)
        self.settings, functions = split_strategies(settings, **options)
        strategies = Strategies(**functions, embeddings=embeddings, judge=judge)
        node = partial(make_node, backend, self.settings, strategies)
        self.prepare = node(prepare, starts_run=True)
        self.branch = node(branch)
        self.backtrack = node(backtrack)
        self.extract_answer = node(extract_answer)
        self.review = node(review)
        self.cluster = node(cluster)

    def after_prepare(self, state: GCoTState) -> list[Send]:
        return _send("explore", state, stem=state["wave"])

    def after_review(self, state: GCoTState) -> list[Send] | Literal["cluster"]:
        return self.after_prepare(state) or "cluster"

    def enter_branch(self, state: BranchState) -> Literal["branch", "backtrack"]:
        return "branch" if state["stem"]["valley"] is None else "backtrack"

    def after_branch(self, state: BranchState) -> list[Send]:
        forks = _send("backtrack", state, stem=state["forks"])
        return forks + _send("extract_answer", state, draft=state["drafts"])

    def after_backtrack(self, state: BranchState) -> list[Send]:
        # A router sees its own node's write last, and none of its siblings'.
        return _send("extract_answer", state, draft=state["drafts"][-1:])


def _send(node: str, state: GCoTState | BranchState, **items: list[Any]) -> list[Send]:
    """One job for each item of the list, under its keyword."""
    shared = {"task": state["task"], "format_version": state["format_version"]}
    return [Send(node, {key: item, **shared}) for key in items for item in items[key]]
