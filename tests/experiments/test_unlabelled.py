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
