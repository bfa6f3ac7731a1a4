import json
from dataclasses import replace

import pytest

from backtrail.experiments import load_task
from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import ScriptedBackend
from backtrail.training.demonstrations import (
    demonstrated_rows,
    read_demonstrations,
    rows_to_imitate,
)
from backtrail.training.rollouts import RolloutWorker
from backtrail.training.rows import imitated_rows

TASK = load_task([{"question": "Sum?", "answer": "7"}])
ROUNDS = [{"text": "1+2=3", "summary": "At 3."}, {"text": "3+4=7"}]
SHOWN = {"question": "Sum?", "rounds": ROUNDS}
WORDING = {"summary_prompt": " Note:", "summary_template": "[{summary}]", "answer_template": " So:"}
WORDING["traceback"] = "start"
LABELS = {"?!": {" Yes": 0.25, " No": 0.25, " A": 0.25, " B": 0.25}}


def rows_of(shown, backend=None, **settings):
    backend = backend or ScriptedBackend(LABELS)
    graph = create_recroll(backend, RecRollSettings(**WORDING | settings))
    [rows] = demonstrated_rows(read_demonstrations([shown]), graph, TASK)
    decode = backend.load_tokenizer().decode
    return [(decode(row.context).partition("A:")[2], decode(row.token_ids)) for row in rows]


def test_each_call_is_a_row_without_the_removed_text_or_a_loss_on_templates():
    assert rows_of(SHOWN) == [
        ("", "1+2=3<end>"),
        ("1+2=3 Note:", " At 3.<end>"),
        ("[At 3.]", "3+4=7<end>"),
        ("[At 3.]3+4=7 So:", " 7<end>"),
    ]


def test_the_criterion_is_shown_an_unfinished_answer_and_the_right_one():
    asked = "\n\nIs that answer correct? Yes or no:"
    assert rows_of(SHOWN, criteria=("confident",), min_confidence=0)[-2:] == [
        (f"1+2=3 So: 3{asked}", " No"),
        (f"[At 3.]3+4=7 So: 7{asked}", " Yes"),
    ]


def test_a_rollback_point_keeps_its_text_and_teaches_the_traceback():
    first = {"text": "1+2=3\n3+4=8", "summary": "Redo.", "rollback_to": 1}
    rows = rows_of({**SHOWN, "rounds": [first, ROUNDS[1]]}, traceback="model", segment_by="line")
    assert rows[2] == ("1+2=3\n[Redo.]", "3+4=7<end>")
    assert rows[-1][0].endswith("B. 3+4=8\nThe first step with a mistake is step")
    assert rows[-1][1] == " B"


def test_an_output_of_the_graph_is_recited_as_the_calls_that_it_made():
    backend = ScriptedBackend({"A:": "1+2=3", "Note:": " At 3.", "]": "3+4=7", "7 So:": " 7"})
    graph = create_recroll(backend, RecRollSettings(**WORDING, max_rounds=2))
    worker = RolloutWorker(graph, TASK)
    [run] = worker.gather([worker.rollout(TASK[0], 0)])
    [rows] = demonstrated_rows(read_demonstrations([{**SHOWN, **run.result}]), graph, TASK)
    assert [*map(vars, rows)] == [*map(vars, imitated_rows(run, graph, "7".__eq__))]


def test_the_answer_of_an_unknown_question_is_given_or_read_from_the_text():
    assert rows_of({**SHOWN, "question": "Other?", "answer": 8})[-1][1] == " 8<end>"
    assert rows_of({**SHOWN, "question": "Other?"})[-1][1] == " 7<end>"


@pytest.mark.parametrize(("answer", "read"), [(float("nan"), ""), (7.0, "7"), (True, "True")])
def test_a_question_and_its_answer_are_read_as_a_tasks_are(answer, read):
    question = "Cafe\u0301\xa0sum? \r\nSay."
    [shown] = read_demonstrations([{"question": question, "answer": answer, "rounds": ROUNDS}])
    assert shown.question == load_task([{"question": question, "answer": 7}])[0].question
    assert shown.answer == read


def test_a_generated_question_with_spaces_at_its_line_ends_is_known_as_held_out():
    task = replace(TASK, _examples=[replace(TASK[0], question="1 2 \n4 \nSum?")])
    shown = read_demonstrations([{**SHOWN, "question": task[0].question}])
    graph = create_recroll(ScriptedBackend(LABELS), RecRollSettings(**WORDING))
    with pytest.raises(ValueError, match="Every demonstration is of a held-out question"):
        rows_to_imitate(shown, graph, task, task)


def test_what_an_editor_adds_unseen_is_not_taught_but_a_real_run_stays_as_it_is():
    written = {"text": " 1\xa0+ 2 \r\n= 3\n", "summary": "At\xa03."}
    rounds = [written, {**written, "finish_reason": "stop"}]
    [shown] = read_demonstrations([{**SHOWN, "rounds": rounds}])
    assert [(one.text, one.summary) for one in shown.rounds] == [
        (" 1 + 2\n= 3\n", "At 3."),
        (written["text"], written["summary"]),
    ]


def test_a_reply_ends_as_the_chat_template_ends_it(smol_backend):
    graph = create_recroll(smol_backend, RecRollSettings(**WORDING))
    [rows] = demonstrated_rows(read_demonstrations([SHOWN]), graph, TASK)
    assert {row.token_ids[-1] for row in rows} == {2}  # <|im_end|>


@pytest.mark.parametrize(
    ("shown", "settings", "message"),
    [
        ({"rounds": ROUNDS}, {}, "Demonstration 1, question: Field required"),
        ({**SHOWN, "rounds": []}, {}, "Demonstration 1, rounds: List should have at least 1"),
        ({**SHOWN, "rounds": [ROUNDS[0], {}]}, {}, "Demonstration 1, rounds, 2, text"),
        ({**SHOWN, "rounds": ROUNDS[::-1]}, {}, "Demonstration 1: round 1 has no summary"),
        ({**SHOWN, "rounds": [{"text": "7", "Rollback": 1}]}, {}, "must be spelt rollback_to"),
        ({"question": "Other?", "rounds": [{"text": "Paris"}]}, {}, 'Give it an "answer"'),
        (SHOWN, {"labels": ("a", "b")}, "only a short answer is worked out in rounds"),
        (SHOWN, {"answer_format": "code"}, "only a short answer is worked out in rounds"),
        (SHOWN, {"max_rounds": 1}, "it has 2 rounds, and max_rounds is 1"),
        (SHOWN, {"max_new_tokens": 4}, "round 1 needs a max_new_tokens of 5, and that is 4"),
        (SHOWN, {"max_summary_tokens": 2}, "round 1 needs a max_summary_tokens of 5"),
        ({**SHOWN, "rounds": [{**ROUNDS[0], "rollback_to": 5}, ROUNDS[1]]}, {}, "0 to 1, not 5"),
    ],
)
def test_a_bad_demonstration_is_named(shown, settings, message):
    with pytest.raises(ValueError, match=message):
        rows_of(shown, **settings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "count"),
    [(json.dumps(SHOWN), 1), (json.dumps([SHOWN] * 2), 2), (f"{json.dumps(SHOWN)}\r\n" * 2, 2)],
    ids=["object", "list", "lines"],
)
def test_a_file_reads_like_the_dicts(tmp_path, text, count, encoding):
    (path := tmp_path / "shown.json").write_text(text, encoding=encoding)
    assert read_demonstrations(path) == read_demonstrations([SHOWN] * count)
