"""A person reviews each rollback: first how much to keep, then the model's summary of the rest."""

from typing import Any

from langgraph.checkpoint.memory import InMemorySaver

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import Backend, TransformersBackend


def review(backend: Backend, question: str) -> dict[str, Any]:
    settings = RecRollSettings(
        max_rounds=2, max_new_tokens=96, segment_by="sentence", traceback="start"
    )
    graph = create_recroll(backend, settings, checkpointer=InMemorySaver())
    thread: Any = {"configurable": {"thread_id": "review"}}
    pauses: Any = {"interrupt_before": ["feedback"], "interrupt_after": ["feedback"]}

    result = graph.invoke({"question": question}, thread, **pauses)
    while (paused := graph.get_state(thread)).next:
        ask = _ask_how_much_to_keep if paused.next == ("feedback",) else _ask_for_wording
        if edit := ask(paused.values):
            graph.update_state(thread, edit)
        result = graph.invoke(None, thread, **pauses)
    return result


def _ask_how_much_to_keep(state: dict[str, Any]) -> dict[str, int]:
    for number, segment in enumerate(state["trace"], start=1):
        print(f"{number:3} {segment['text']!r}")
    while reply := input(f"Segments to keep [{state['rollback_to']}]: ").strip():
        if reply.isdecimal() and int(reply) <= len(state["trace"]):
            return {"rollback_to": int(reply)}
        print(f"Give a number from 0 to {len(state['trace'])}.")
    return {}


def _ask_for_wording(state: dict[str, Any]) -> dict[str, str]:
    reply = input(f"Summary [{state['summary']!r}]: ").strip()
    return {"summary": reply} if reply else {}


if __name__ == "__main__":
    question = "I have 3 bags of 4 pears and eat 5 pears. How many are left?"
    print(repr(review(TransformersBackend(), question)["answer"]))
