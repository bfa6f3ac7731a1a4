"""Questions that have no answers, as `distil` takes them."""

import pytest

from backtrail.experiments import load_task

ASKED = ["Ann has 3 pens, and buys 2. How many?", "Is 7 prime?"]
FIRST, SECOND = ASKED


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", f"{FIRST}\r\n\r\n{SECOND}\r\n"),
        ("q.txt", f"Question\n{FIRST}\n{SECOND}\n"),
        ("q.csv", f"question\n{FIRST}\n{SECOND}\n"),
        ("q.csv", f'text\n"{FIRST}"\n{SECOND}\n'),
        ("q.csv", f'id,question,answer\n1,"{FIRST}",\n2,{SECOND},\n'),
        ("q.csv", f'question,,\n"{FIRST}",,\n{SECOND},,\n'),
        ("q.csv", f"question;;\n{FIRST};;\n{SECOND};;\n"),
        ("q.json", f'["{FIRST}", "{SECOND}"]'),
        ("q.json", f'{{"question": ["{FIRST}", "{SECOND}"]}}'),
        ("q.jsonl", f'{{"prompt": "{FIRST}"}}\n{{"document": "{SECOND}"}}\n'),
    ],
)
def test_a_file_of_questions_alone_is_read_only_on_request(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    task = load_task(path, require_answers=False)
    assert [(one.question, one.answers) for one in task] == [(FIRST, []), (SECOND, [])]
    with pytest.raises(ValueError, match=name):
        load_task(path)


def test_the_answers_that_are_known_choose_the_metric():
    task = load_task([FIRST, "Why?", {"question": SECOND, "answer": "yes"}], require_answers=False)
    assert task.metric == "accuracy"
    assert [task.score("yes", one) for one in task] == [0, 0, 1]


def test_options_are_listed_without_an_answer():
    [one] = load_task([{"question": "Which?", "choices": ["x", "y"]}], require_answers=False)
    assert (one.question, one.answers) == ("Which?\nA) x\nB) y", [])


@pytest.mark.parametrize("line", ["Input, output and storage are what?", "Problem:", "[Sums] 2+2?"])
def test_no_line_of_a_text_file_is_lost(tmp_path, line):
    for lines in [[FIRST, line, SECOND], *[[line, FIRST]] * line.endswith("?")]:
        (path := tmp_path / "q.txt").write_text("\n".join(lines))
        assert [one.question for one in load_task(path, require_answers=False)] == lines


def test_answers_under_no_header_are_not_taken_into_the_questions(tmp_path):
    (path := tmp_path / "q.txt").write_text(f"{FIRST}\t5\n{SECOND}\tyes\n")
    with pytest.raises(ValueError, match="no question column"):
        load_task(path, require_answers=False)


def test_columns_beside_a_document_are_labels_only_until_its_own_is_named(caplog):
    rows = [{"text": FIRST, "source": "web", "date": "2020"}]
    assert load_task(rows, require_answers=False).metric == "fields"
    assert "'source', 'date' are taken as labels" in caplog.text
    assert load_task(rows, require_answers=False, question_column="text")[0].answers == []
