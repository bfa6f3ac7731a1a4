"""Changes one node of a compiled graph, and puts checks around the user's nodes."""

import copy
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from ..nodes.gcot import headlines
from ..nodes.gcot import own_nodes as of_gcot
from ..nodes.recroll import own_nodes as of_recroll
from ..nodes.recroll.settings import RecRollSettings
from ..nodes.runtime.node import Node, inline_subgraph
from ..nodes.runtime.own_node import own_node, unwrapped
from ..nodes.runtime.settings import Settings
from ..nodes.runtime.state import Update

Graph = CompiledStateGraph[Any, Any, Any, Any]
Builder = StateGraph[Any, Any, Any, Any]
Side = Literal["instead_of", "before", "after"]

_SUBGRAPH = "explore"
# Each is sent one path at a time, which an edge to another node would not pass on.
_PER_PATH = ("branch", "backtrack", "extract_answer")


class Rewiring:
    """Edits the graphs of one method, given one that has a node of the library's."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        method = of_recroll if isinstance(settings, RecRollSettings) else of_gcot
        self._contract = method.CONTRACT
        bound = (node.bound for node in graph.nodes.values())
        self._like = next((one for one in bound if isinstance(one, Node) and one.sibling), None)

    def checked(self, graph: Graph) -> Graph:
        """Returns a copy in which what each of the user's nodes returns is checked."""
        graph = copy.copy(graph)
        graph.nodes = dict(graph.nodes)
        for name, spec in graph.builder.nodes.items():
            bound = graph.nodes[name].bound
            if isinstance(bound, Node) or spec.is_error_handler or not self._like:
                continue
            if name == _SUBGRAPH and isinstance(bound, CompiledStateGraph):
                changes = {"bound": (inner := self.checked(bound)), "subgraphs": [inner]}
            else:
                keys, leads_to = graph.builder.channels, self._leads_to(graph.builder, name)
                changes = {"bound": self._own(name, bound, keys, leads_to)}
            graph.nodes[name] = graph.nodes[name].copy(changes)
        return graph

    def with_node(self, graph: Graph, node: Any, side: Side, place: str) -> Graph:
        """Returns a copy with `node` in, before or after the node named `place`."""
        builder, inner = _builder_of(graph), _subgraph(graph)
        names = [*builder.nodes, *(inner.builder.nodes if inner else ())]
        if place not in names:
            raise ValueError(f"The graph has no node {place!r}. It has {', '.join(names)}.")
        name = place if side == "instead_of" else self._new_name(node, f"{side}_{place}", names)
        if inner and (place not in builder.nodes or (side, place) == ("before", _SUBGRAPH)):
            where = ("after", START) if place == _SUBGRAPH else (side, place)
            inner = self._edited(inner, name, node, *where)
            runnable = inline_subgraph(inner, headlines.explore)
            builder.nodes[_SUBGRAPH] = replace(builder.nodes[_SUBGRAPH], runnable=runnable)
            return self.checked(_compiled(builder, graph))
        return self._edited(graph, name, node, side, place)

    def _edited(self, graph: Graph, name: str, node: Any, side: Side, place: str) -> Graph:
        builder = _builder_of(graph)
        builder.nodes.pop(name, None)
        builder.add_node(name, node)
        # The argument's annotation may add keys to the state, but the checks need all of ours.
        read = builder.schemas[builder.nodes[name].input_schema]
        if not read.keys() >= builder.schemas[builder.state_schema].keys():
            builder.nodes[name] = replace(builder.nodes[name], input_schema=builder.state_schema)
        if side != "instead_of" and place in _PER_PATH:
            host, keys = graph.nodes[place].bound, {*builder.channels, "draft"}
            own = self._own(name, builder.nodes.pop(name).runnable, keys, [place])
            both = _in_one_step(place, *((own, host) if side == "before" else (host, own)))
            builder.nodes[place] = replace(builder.nodes[place], runnable=both)
        elif side == "before":
            _insert_before(builder, name, place)
        elif side == "after":
            _insert_after(builder, name, place)
        return self.checked(_compiled(builder, graph))

    def _own(self, name: str, node: Any, keys: Collection[str], leads_to: Collection[str]) -> Node:
        if not self._like:
            raise ValueError("The graph has none of backtrail's nodes. Edit its own wiring.")
        return own_node(name, node, self._contract, self._like, keys=keys, leads_to=leads_to)

    def _new_name(self, node: Any, default: str, names: Collection[str]) -> str:
        own = getattr(node, "__name__", None) or getattr(node, "name", None)
        options = [own, default, *(f"{default}_{n}" for n in range(2, len(names) + 3))]
        taken = {*names, *self._contract.must_write}
        return next(one for one in options if one and one.isidentifier() and one not in taken)

    def _leads_to(self, builder: Builder, name: str) -> set[str]:
        """Names the method's nodes that may follow `name`, directly or after other users' nodes."""
        found, seen, waiting = set[str](), {END}, [name]
        while waiting:
            start = waiting.pop()
            ends = {end for begin, end in builder.edges if begin == start}
            ends |= {end for begins, end in builder.waiting_edges if start in begins}
            ends |= set(builder.nodes[start].ends or ())
            for branch in builder.branches.get(start, {}).values():
                ends |= set(branch.ends.values() if branch.ends else builder.nodes)
            for end in ends - seen:
                seen.add(end)
                runnable = builder.nodes[end].runnable
                if end in self._contract.must_write or isinstance(runnable, Node):
                    found.add(str(runnable.name) if isinstance(runnable, Node) else end)
                else:
                    waiting.append(end)
        return found


def has_own_nodes(graph: Graph) -> bool:
    """Tells whether a node of the user's could change what the library's nodes have written."""
    inner = _subgraph(graph)
    is_own = (isinstance(one.bound, Node) and one.bound.is_users for one in graph.nodes.values())
    return any(is_own) or bool(inner and has_own_nodes(inner))


def entered_at(graph: Graph, name: str) -> Graph:
    """Returns a copy that takes a whole state as its input, and starts at the node `name`."""
    builder = _builder_of(graph)
    builder.edges = {edge for edge in builder.edges if edge[0] != START} | {(START, name)}
    builder.branches.pop(START, None)
    builder.input_schema = builder.state_schema
    return builder.compile()


def _subgraph(graph: Graph) -> Graph | None:
    node = graph.nodes.get(_SUBGRAPH)
    inner = node and next(iter(node.subgraphs), None)
    is_ours = isinstance(inner, CompiledStateGraph) and {*_PER_PATH} & inner.nodes.keys()
    return inner if is_ours else None  # type: ignore[return-value]


def _builder_of(graph: Graph) -> Builder:
    builder = copy.copy(graph.builder)
    for name in ("nodes", "edges", "waiting_edges", "schemas", "channels", "managed"):
        setattr(builder, name, copy.copy(getattr(builder, name)))
    builder.branches = defaultdict(dict, {k: dict(v) for k, v in builder.branches.items()})
    builder.compiled = False
    return builder


def _compiled(builder: Builder, like: Graph) -> Graph:
    graph = builder.compile(
        like.checkpointer,
        cache=like.cache,
        store=like.store,
        interrupt_before=like.interrupt_before_nodes,  # type: ignore[arg-type]
        interrupt_after=like.interrupt_after_nodes,  # type: ignore[arg-type]
        debug=like.debug,
        name=like.name,
    )
    graph.config = like.config
    for name, node in graph.nodes.items():
        if name in like.nodes and node.bound is like.nodes[name].bound:
            node.subgraphs = like.nodes[name].subgraphs
    return graph


def _insert_before(builder: Builder, name: str, place: str) -> None:
    def moved(end: str) -> str:
        return name if end == place else end

    builder.edges = {(start, moved(end)) for start, end in builder.edges} | {(name, place)}
    builder.waiting_edges = {(starts, moved(end)) for starts, end in builder.waiting_edges}
    for branches in builder.branches.values():
        for key, branch in branches.items():
            ends = branch.ends or {end: end for end in [*builder.nodes, END]}
            branches[key] = branch._replace(ends={label: moved(end) for label, end in ends.items()})


def _insert_after(builder: Builder, name: str, place: str) -> None:
    def moved(start: str) -> str:
        return name if start == place else start

    builder.edges = {(moved(start), end) for start, end in builder.edges} | {(place, name)}
    builder.waiting_edges = {(tuple(map(moved, s)), end) for s, end in builder.waiting_edges}
    builder.branches[name] = builder.branches.pop(place, {})


def _in_one_step(name: str, first: Runnable[Any, Any], second: Runnable[Any, Any]) -> Node:
    """Chains two nodes on one path. The second reads what the first wrote, and may replace it."""

    def joined(one: Update, other: Update) -> Update:
        said = " ".join(update["headline"] for update in (one, other))
        both = {**one, **other, "headline": said}
        return {key: unwrapped(value) for key, value in both.items() if key != "stem"}

    def invoke(job: Any, config: RunnableConfig) -> Update:
        update = first.invoke(job, config)
        return joined(update, second.invoke({**job, **update}, config))

    async def ainvoke(job: Any, config: RunnableConfig) -> Update:
        update = await first.ainvoke(job, config)
        return joined(update, await second.ainvoke({**job, **update}, config))

    return Node(invoke, ainvoke, name, is_users=True)
