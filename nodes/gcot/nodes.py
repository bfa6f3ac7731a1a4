"""GCoT's nodes and routers, ready for a `StateGraph`."""

from functools import cached_property, partial
from typing import Any, Literal

from langchain_core.runnables import Runnable
from langgraph.types import Send

from ...llm_backends import Backend
from ..runtime.checks import check_kind, checked_settings, split_strategies
from ..runtime.node import make_node
from ..runtime.settings import changed
from ..runtime.upgrade import earlier_defaults
from ..shared.execution import with_executor
from ..voting.selector.model import selector_of
from . import headlines
from .backtrack import backtrack
from .branch import branch
from .cluster import cluster
from .extract_answer import extract_answer
from .prepare import prepare
from .review import no_review, review
from .settings import GCoTSettings
from .state import BranchState, GCoTState
from .strategies import Strategies


class GCoTNodes:
    """GCoT's nodes and routers, for a graph of your own wiring.

    It takes the arguments of `create_gcot`, but for `checkpointer`.
    `prepare`, `review` and `cluster` work on a `GCoTState`. `branch`, `backtrack` and
    `extract_answer` work on a `BranchState`, in a subgraph named "explore". The methods are the
    routers, which send to nodes of these names.
    """

    def __init__(
        self, backend: Backend, settings: GCoTSettings | None = None, **options: Any
    ) -> None:
        fixed = options.pop("_fixed", None)
        embeddings, judge = options.pop("embeddings", None), options.pop("judge", None)
        check_kind("embeddings", embeddings, "embed_documents", "a LangChain Embeddings")
        check_kind("judge", judge, "invoke", "a LangChain chat model")
        settings = checked_settings(backend, settings, GCoTSettings)
        self.selector = selector_of(options.pop("selector", None), backend)
        if self.selector and "branching" in self.selector.settings:
            kept = earlier_defaults(settings, self.selector.settings)
            for name in ("grounding", "confidence"):  # a selector has never decided these
                kept.pop(name, None)
            settings = changed(settings, {**kept, **(fixed or {})})
        self.settings, functions = split_strategies(settings, **options)
        strategies = Strategies(
            **with_executor(functions), embeddings=embeddings, judge=judge, selector=self.selector
        )
        node = partial(make_node, backend, self.settings, strategies, fixed=fixed)
        self.prepare = node(prepare, headlines.prepare, starts_run=True)
        self.branch = node(branch, headlines.branch)
        self.backtrack = node(backtrack, headlines.backtrack)
        self.extract_answer = node(extract_answer, headlines.extract_answer)
        self._review = node(review, headlines.review)
        self.cluster = node(cluster, headlines.cluster)

    @cached_property
    def review(self) -> Runnable[Any, Any]:
        return self._review

    def after_prepare(self, state: GCoTState) -> list[Send]:
        if "review" not in vars(self):  # never read, so the vote would be among the first wave only
            raise no_review()
        return _send("explore", state, stem=state["wave"])

    def after_review(self, state: GCoTState) -> list[Send] | Literal["cluster"]:
        return self.after_prepare(state) or "cluster"

    def enter_branch(self, state: BranchState) -> Literal["branch", "backtrack"]:
        return "branch" if state["stem"]["valley"] is None else "backtrack"

    def after_branch(self, state: BranchState) -> list[Send]:
        forks = _send("backtrack", state, stem=state.get("forks", []))
        return forks + _send("extract_answer", state, draft=state["drafts"])

    def after_backtrack(self, state: BranchState) -> list[Send]:
        # A router sees its own node's write last, and none of its siblings'.
        return _send("extract_answer", state, draft=state["drafts"][-1:])


def _send(node: str, state: GCoTState | BranchState, **items: list[Any]) -> list[Send]:
    """Makes a job for `node` of each item in the list, which it finds under that keyword."""
    shared = {key: state.get(key) for key in ("task", "format_version")}
    return [Send(node, {key: item, **shared}) for key in items for item in items[key]]
