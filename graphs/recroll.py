"""RecRoll's wiring: generate, traceback, criteria and feedback in a loop."""

from functools import partial
from typing import Literal

from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from ..llm_backends import Backend
from ..nodes.recroll import loop
from ..nodes.recroll.attempt import Criteria, Feedback, Traceback
from ..nodes.recroll.settings import RecRollSettings
from ..nodes.recroll.state import RecRollOutput, RecRollState
from ..nodes.run import make_node
from ..nodes.state import Input
from .reasoning_graph import ReasoningGraph, checked_settings


def create_recroll(
    backend: Backend,
    settings: RecRollSettings | None = None,
    *,
    traceback: Traceback | None = None,
    criteria: Criteria | None = None,
    feedback: Feedback | None = None,
    checkpointer: Checkpointer = None,
) -> ReasoningGraph[RecRollSettings]:
    """Generates, rolls back, replaces the removed text with a summary, and goes on.

    Each function takes an `Attempt`, and may be async. `traceback` returns how many segments to
    keep, `criteria` whether to stop, and `feedback` a summary, or token ids to insert bare.
    Without them this is the paper's Algorithm 2.
    """
    settings = checked_settings(backend, settings, RecRollSettings)
    functions = {"traceback": traceback, "criteria": criteria, "feedback": feedback}
    for name, function in functions.items():
        if not (function is None or callable(function)):
            raise TypeError(f"{name} must be a function of one Attempt, not {function!r}.")
    bodies = {
        "prepare": loop.prepare,
        "generate": loop.generate,
        "traceback": partial(loop.traceback, choose=traceback),
        "criteria": partial(loop.criteria, is_met=criteria),
        "feedback": partial(loop.feedback, summarise=feedback),
        "finish": loop.finish,
    }
    graph = StateGraph(
        RecRollState, RecRollSettings, input_schema=Input, output_schema=RecRollOutput
    )
    for name, body in bodies.items():
        graph.add_node(name, make_node(body, backend, settings))
    graph.add_edge(START, "prepare")
    graph.add_edge("prepare", "generate")
    graph.add_edge("generate", "traceback")
    graph.add_edge("traceback", "criteria")
    graph.add_conditional_edges("criteria", _after_criteria)
    graph.add_conditional_edges("feedback", _after_feedback)
    graph.add_edge("finish", END)
    return ReasoningGraph.of(graph.compile(checkpointer, name="recroll"), backend, settings)


def _after_criteria(state: RecRollState) -> Literal["feedback", "finish"]:
    return "finish" if state["stop_reason"] else "feedback"


def _after_feedback(state: RecRollState) -> Literal["generate", "finish"]:
    return "finish" if state["stop_reason"] else "generate"
