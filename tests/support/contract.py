"""Checks that hold for every search and every policy."""

import pytest

from support.scripts import ainvoke, thread

QUESTION = {"question": "Who?"}


def check_result(create, name):
    """The name is in the output, both ways of calling agree, and a rerun is the same."""
    result = create().invoke(QUESTION)
    assert (result["algorithm"], bool(result["answer"])) == (name, True)
    assert 0 <= result["confidence"] <= 1
    assert ainvoke(create(), QUESTION) == result
    return result


def check_resuming(create, name, saver, *, is_older):
    """A run that pauses at every node is the same run, also from a state without the name."""
    graph = create(checkpointer=saver)
    graph.invoke(QUESTION, thread(), interrupt_after=["prepare"])
    task = graph.get_state(thread()).values["task"]
    assert task.pop("algorithm") == name
    if is_older:
        graph.update_state(thread(), {"task": task, "format_version": 5}, as_node="prepare")
    while graph.get_state(thread()).next:
        result = graph.invoke(None, thread(), interrupt_before="*")
    assert result == create().invoke(QUESTION)


def streamed(create, **label):
    events = create().stream(QUESTION, stream_mode="custom")
    return "".join(e["text"] for e in events if e["type"] == "token" and label.items() <= e.items())


any_age = pytest.mark.parametrize("is_older", [False, True], ids=["named", "older"])
