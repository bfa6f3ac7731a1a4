import gzip
from pathlib import Path

import pytest

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.nodes.runtime.state import FORMAT_VERSION
from support.scripts import RETRY, VALLEY, Recording, thread

QUESTION = {"question": "Who?"}
SAMPLES = Path(__file__).parents[1] / "samples"


def test_a_threads_next_question_carries_nothing_over(create, saver):
    graph = create(checkpointer=saver)
    graph.invoke({"prompt": "Something else\nA:"}, thread())
    assert graph.invoke(QUESTION, thread()) == create().invoke(QUESTION)
    graph.invoke({"messages": ["And?"]}, thread())
    assert len(graph.invoke(QUESTION, thread())["messages"]) == 2


def test_nor_does_a_chat_turn_that_failed(create, saver):
    graph = create(checkpointer=saver)
    with pytest.raises(ValueError, match="too long"):
        graph.invoke({"messages": ["x" * 9000]}, thread())
    assert graph.invoke(QUESTION, thread())["reasoning"] == create().invoke(QUESTION)["reasoning"]


def test_a_loop_resumes_where_it_paused(recroll, saver):
    graph = recroll(checkpointer=saver)
    result, pauses = graph.invoke(QUESTION, thread(), interrupt_before=["feedback"]), 0
    while graph.get_state(thread()).next:
        result, pauses = graph.invoke(None, thread(), interrupt_before=["feedback"]), pauses + 1
    assert (result, pauses) == (recroll().invoke(QUESTION), 8)


def test_a_resumed_run_keeps_its_context(recroll, saver):
    graph = recroll(checkpointer=saver)
    graph.invoke(QUESTION, thread(), context={"max_rounds": 2}, interrupt_before=["feedback"])
    assert len(graph.invoke(None, thread())["rounds"]) == 2
    assert len(graph.invoke(QUESTION, thread())["rounds"]) == 8


def paused(recroll, saver, **pause):
    backend = Recording(RETRY)
    graph = recroll(backend, checkpointer=saver)
    graph.invoke(QUESTION, thread(), context={"max_rounds": 2}, **pause)
    return graph, backend


@pytest.mark.parametrize(
    ("edit", "context"),
    [
        ({"rollback_to": 1}, "A: a\n\n[b\n\nc]"),
        ({"summary": "mine"}, "A:[mine]"),
        ({"rollback_to": 2, "summary": "mine"}, "A: a\n\nb\n\n[mine]"),
    ],
)
def test_editing_before_a_rollback(recroll, saver, edit, context):
    graph, backend = paused(recroll, saver, interrupt_before=["feedback"])
    graph.update_state(thread(), edit)
    first, _ = graph.invoke(None, thread(), context={"feedback": "carry_over"})["rounds"]
    assert f"Q: Who?\n{context}" in backend.contexts
    assert first.items() >= edit.items()


@pytest.mark.parametrize("rounds_first", [1, 2])
def test_rewording_the_models_summary(recroll, saver, rounds_first):
    graph, backend = paused(recroll, saver, interrupt_after=["feedback"])
    if rounds_first == 2:
        graph.invoke(None, thread(), interrupt_after=["feedback"])
    written = graph.get_state(thread()).values["summary"]
    graph.update_state(thread(), {"summary": written.upper()})
    result = graph.invoke(None, thread())
    expected = [["TRIED ABC", "tried de"], ["tried abc", "TRIED DE"]][rounds_first - 1]
    assert [played["summary"] for played in result["rounds"]] == expected
    assert result["stack"] == [{"position": 0, "text": expected[1], "round": 2}]
    assert f"Q: Who?\nA:[{expected[0]}]" in backend.contexts


@pytest.mark.parametrize(
    ("pause", "edit", "cause"),
    [
        ("interrupt_before", {"rollback_to": 4}, "0 to 3"),
        ("interrupt_before", {"summary": 5}, "text or token ids"),
        ("interrupt_after", {"rollback_to": 1}, "already rolled back"),
    ],
)
def test_a_bad_edit_is_refused_and_can_be_taken_back(recroll, saver, pause, edit, cause):
    graph, _ = paused(recroll, saver, **{pause: ["feedback"]})
    before = graph.get_state(thread()).values
    graph.update_state(thread(), edit)
    with pytest.raises(ValueError, match=cause):
        graph.invoke(None, thread())
    graph.update_state(thread(), {key: before[key] for key in edit})
    assert graph.invoke(None, thread())["answer"] == "5"


def test_a_fork_from_an_earlier_checkpoint_leaves_the_first_run_whole(recroll, saver):
    graph, _ = paused(recroll, saver)
    history = list(graph.get_state_history(thread()))
    earlier = next(s for s in history if s.next == ("feedback",) and s.values["round"] == 1)
    forked = graph.invoke(None, graph.update_state(earlier.config, {"summary": "mine"}))
    assert [played["summary"] for played in forked["rounds"]] == ["mine", "tried de"]
    first_run = graph.get_state(history[0].config).values
    assert [played["summary"] for played in first_run["rounds"]] == ["tried abc", "tried de"]


@pytest.mark.parametrize(("method", "node"), [("gcot", "explore"), ("recroll", "feedback")])
def test_another_tokenizer_or_a_newer_format_is_refused(request, saver, method, node):
    create = request.getfixturevalue(method)
    create(checkpointer=saver).invoke(QUESTION, thread(), interrupt_before=[node])
    other = create(Recording({**VALLEY, **RETRY}), checkpointer=saver)
    with pytest.raises(ValueError, match="another tokenizer"):
        other.invoke(None, thread())
    assert "answer" in other.invoke(QUESTION, thread())

    other.invoke(QUESTION, thread(), interrupt_before=[node])
    other.update_state(thread(), {"format_version": FORMAT_VERSION + 1})
    with pytest.raises(ValueError, match="Upgrade backtrail"):
        other.invoke(None, thread())


def repairing(saver):
    backend = Recording({"A:": {"min": 0.6, "max": 0.3, "sum": 0.1}})
    settings = RecRollSettings(answer_format="code")
    return create_recroll(
        backend, settings, verifier=lambda a: a.answer == "sum", checkpointer=saver
    )


def write_sample(path, gcot, recroll, saver):
    """GCoT paused at its fan-out and its fan-in, and RecRoll inside its second round or repair."""
    for node in ("explore", "cluster"):
        gcot(checkpointer=saver).invoke(QUESTION, thread(node), interrupt_before=[node])
    for given in (QUESTION, None):
        recroll(checkpointer=saver).invoke(given, thread("feedback"), interrupt_before=["feedback"])
        repairing(saver).invoke(given, thread("repair"), interrupt_after=["feedback"])
    path.write_bytes(gzip.compress("\n".join(saver.conn.iterdump()).encode()))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_checkpoints_of_every_format_resume(gcot, recroll, saver, version):
    path = SAMPLES / f"checkpoints-{version}.sql.gz"
    if version == FORMAT_VERSION and not path.exists():
        write_sample(path, gcot, recroll, saver)
        pytest.fail(f"Wrote {path.name}: commit it, and never change it after a release.")
    saver.conn.executescript(gzip.decompress(path.read_bytes()).decode())
    for node in ("explore", "cluster"):
        result = gcot(checkpointer=saver).invoke(None, thread(node))
        assert (result["answer"], len(result["paths"])) == ("no", 3)
        assert result["algorithm"] == "branching"
    result = recroll(checkpointer=saver).invoke(None, thread("feedback"))
    assert [played["answer"] for played in result["rounds"]] == ["4", *"5" * 7]
    assert result["algorithm"] == "summarising"
    if version >= 7:
        rounds = repairing(saver).invoke(None, thread("repair"))["rounds"]
        assert [played["answer"] for played in rounds] == ["min", "max", "sum"]
