"""Questions that have no answers, as `distil` takes them."""

import json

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
        ("q.csv", f"{FIRST}\n{SECOND}\n"),
        ("q.csv", f'"{FIRST}"\r\n\r\n{SECOND}\r\n'),
        ("q.csv", f'"{FIRST}",,\n{SECOND},,\n'),
        ("q.csv", f"{FIRST};\n{SECOND};\n"),
        ("q.tsv", f"{FIRST}\n{SECOND}"),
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


def test_no_line_of_a_column_without_a_header_is_lost(tmp_path, caplog):
    lines = ["Frage", "Input, output and storage are what?", '"Hi" is what?', "Is |x| 1,000?"]
    (path := tmp_path / "q.csv").write_text("\n".join([*lines, '"Two\nlines?"']))
    asked = [one.question for one in load_task(path, require_answers=False)]
    assert asked == [*lines, "Two\nlines?"]
    assert "each row is a question, even 'Frage'" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", f"{FIRST}\t5\n{SECOND}\tyes\n"),
        ("q.csv", f'"{FIRST}",5\n{SECOND},yes\n'),
        ("q.csv", "Add 2 and 2,4\nAdd 3 and 3,6\n"),
        ("q.csv", "Why?, So\nWho?, Me\n"),
        ("q.csv", "Why?\nWho?;Me\nHow?\n"),
    ],
)
def test_answers_under_no_header_are_not_taken_into_the_questions(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match="no question column"):
        load_task(path, require_answers=False)


def test_columns_beside_a_document_are_labels_only_until_its_own_is_named(caplog):
    rows = [{"text": FIRST, "source": "web", "date": "2020"}]
    assert load_task(rows, require_answers=False).metric == "fields"
    assert "'source', 'date' are taken as labels" in caplog.text
    assert load_task(rows, require_answers=False, question_column="text")[0].answers == []


LABEL = {"shop": "Tern", "total": 9.5}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("labelled", "unlabelled", "columns"),
    [
        ({"answer": LABEL}, {}, {}),
        ({"answer": LABEL}, {"answer": None}, {}),
        ({"answer": LABEL}, {"answer": {}}, {}),
        ({"truth": LABEL}, {}, {"answer_column": "truth"}),
        (LABEL, {}, {}),
        (LABEL, {"shop": "", "total": None}, {}),
    ],
)
def test_some_documents_may_lack_their_objects(labelled, unlabelled, columns, order):
    rows = [{"text": "Known", **labelled}, {"text": "New", **unlabelled}][::order]
    task = load_task(rows, require_answers=False, **columns)
    answers = {one.question: [*map(json.loads, one.answers)] for one in task}
    assert (task.metric, answers) == ("fields", {"Known": [LABEL], "New": []})
    assert task._settings["response_schema"]["properties"]["total"] == {"type": "number"}


def test_an_object_of_nulls_is_a_label_and_words_among_objects_are_refused():
    rows = [{"text": "A", "answer": LABEL}, {"text": "B", "answer": dict.fromkeys(LABEL)}]
    assert load_task(rows, require_answers=False)[1].answers == ['{"shop": null, "total": null}']
    with pytest.raises(ValueError, match="index 2: the answer must be an object"):
        load_task([*rows, {"text": "C", "answer": "Tern"}], require_answers=False)
    with pytest.raises(ValueError, match="no column 'truth'"):
        load_task(rows, require_answers=False, answer_column="truth")
