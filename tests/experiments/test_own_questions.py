import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.experiments import load_task
from backtrail.experiments.tasks import files
from backtrail.nodes.prompt.saved_text import decode

CLEAN = 'question,answer\nWhich agent?,007\n"Café, or tea?",Café\n'
EXPECTED = [("Which agent?", ["007"]), ("Café, or tea?", ["Café"])]
ROWS = [{"question": question, "answer": answers[0]} for question, answers in EXPECTED]


def pairs(source, **options):
    return [(example.question, example.answers) for example in load_task(source, **options)]


@pytest.fixture
def file(tmp_path):
    def write(content, suffix=".csv"):
        path = tmp_path / f"mine{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    ("content", "suffix"),
    [
        *((CLEAN.encode(code), ".csv") for code in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (CLEAN.replace("\n", "\r\n"), ".csv"),
        (CLEAN.replace("\n", "\r"), ".CSV"),
        (CLEAN.replace("é", "e\u0301"), ".csv"),
        ("sep=;\n Question ; Gold Answer;;\nWhich agent?;007;;\n;;;\nCafé, or tea?;Café", ".csv"),
        (f"```csv\n{CLEAN}```\n", ".csv"),
        ("| q | a |\n|---|:---:|\n| Which agent? | 007 |\n| Café, or tea? | Café |\n", ".md"),
        ("".join(f"\ufeff{json.dumps(row)}\n" for row in ROWS), ".jsonl"),
        (f"My quiz, May\n\n{CLEAN}\n\n", ".csv"),
        ("PROMPT\tTarget\nWhich agent?\t007\nCafé, or tea?\tCafé\n", ".tsv"),
        (json.dumps(ROWS, indent=2), ".json"),
        (json.dumps({"title": "Quiz", "rows": ROWS}).encode("utf-16"), ".json"),
        (pd.DataFrame(ROWS).to_json(), ".json"),
        ("\n\n".join(map(json.dumps, ROWS)), ".jsonl"),
        ("\n".join(map(json.dumps, ROWS)), ".txt"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(file, content, suffix):
    assert pairs(file(content, suffix)) == EXPECTED


def test_a_tab_separated_file_may_quote_its_cells_or_not(file):
    path = file('q\ta\n"Hi" is what?\tA word\n"""Hi"" is what?"\t"A word"\n', ".tsv")
    assert pairs(path) == [('"Hi" is what?', ["A word"])] * 2


def test_a_dataframe_and_dicts():
    assert pairs(ROWS) == pairs(pd.DataFrame(ROWS)) == EXPECTED
    assert pairs(pd.DataFrame({"q": ["Two?", None], "a": [2, None]})) == [("Two?", ["2"])]


def test_a_float32_keeps_its_digits():
    assert pairs(pd.DataFrame({"q": ["?"], "a": [0.1]}).astype({"a": "float32"})) == [
        ("?", ["0.1"])
    ]


def test_options_join_the_question(file):
    expected = [("Capital?\nA) Rome\nB) Paris", ["B", "Paris"])]
    assert pairs(file("question,A,B,C,correct\nCapital?,Rome,Paris,,b\n")) == expected
    row = {"question": "Capital?", "choices": ["Rome", "Paris"]}
    assert pairs([{**row, "answer": "Paris"}]) == expected
    with pytest.raises(ValueError, match="'1' is neither an option nor its letter"):
        load_task([{**row, "answer": 1}])


def test_columns_can_be_named(file):
    path = file("Frage,question,Text,Lösung\nWer?,no,Es war Ada.,Ada\n")
    names = {"question_column": "frage", "answer_column": "Lösung", "context_column": "Text"}
    assert pairs(path, **names) == [("Es war Ada.\n\nWer?", ["Ada"])]


@pytest.mark.parametrize(
    ("content", "suffix", "cause"),
    [
        ("", ".csv", "has no questions"),
        ("question,answer\n", ".csv", "has no questions"),
        ("x,answer\n1,2\n", ".csv", "line 1: there is no question column among 'x'"),
        ("question,answer,label\na,b,c\n", ".csv", "'answer' and 'label' could each be"),
        ("question,answer\na,b\nc,\n", ".csv", "line 3: the answer is empty"),
        ('Quiz\nq,a\n"a\nb",c\nd,\n', ".csv", "line 5: the answer is empty"),
        ("question,answer\nOne, two?,3\n", ".csv", "line 2: it has 3 cells"),
        ('question,answer\n"a,b\nc,d\n', ".csv", "line 2: a quote is not closed"),
        ('{"q": "a", "a": 1}\n{"q": "b", "a": \n', ".jsonl", "not valid JSON"),
        ('[{"q": "a", "a": 1}, 7]', ".json", "row 2: it must be an object"),
        ('[{"q": "a", "a": 1, "a": 2}]', ".json", "row 1: .* could each be"),
        ('[{"q": {"x": 1}, "a": 1}]', ".json", "row 1: the question must be text"),
        pytest.param("[" * 100_000, ".json", "cannot be read", id="deep"),
        (b"PK\x03\x04", ".xlsx", "is a workbook"),
        (b"\0\1\2", ".csv", "is not text"),
    ],
)
def test_an_error_names_the_file_the_row_and_the_cause(file, content, suffix, cause):
    with pytest.raises(ValueError, match=f"mine{suffix}.*{cause}"):
        load_task(file(content, suffix))


def test_a_file_past_the_limit_is_refused(file):
    with (path := file("")).open("wb") as sparse:
        sparse.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 100 MB"):
        load_task(path)


def test_the_metric_follows_the_gold_answers():
    assert load_task([{"q": "a", "a": 1}, {"q": "b", "a": "Yes."}, ROWS[1]]).metric == "accuracy"
    assert load_task(ROWS).metric == "match"


def test_a_smaller_sample_is_the_start_of_a_larger_and_shots_are_never_scored():
    rows = [{"q": f"Q{n % 10}", "a": n} for n in range(20)]
    few, more = (pairs(rows, shuffle=True, limit=limit) for limit in (3, 9))
    assert few == more[:3] != pairs(rows, limit=3)
    task = load_task(rows, shots=2)
    assert [shot.question for shot in task._shots] == ["Q0", "Q1"]
    assert {example.question for example in task} == {f"Q{n}" for n in range(2, 10)}


def test_another_encoding_is_named(file, caplog):
    path = file("question,answer\nСтолица?,Киев\n".encode("cp1251"))  # noqa: RUF001
    assert pairs(path, encoding="windows-1251") == [("Столица?", ["Киев"])]
    assert not caplog.text
    load_task(path)
    assert "read as windows-1252. Is that wrong? Name its encoding" in caplog.text
    with pytest.raises(ValueError, match="not text in utf-8"):
        load_task(path, encoding="utf-8")
    with pytest.raises(ValueError, match="not text in klingon"):
        load_task(path, encoding="klingon")


@given(
    st.text("abc ,\néü€—°½", min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_short_texts_in_the_usual_encodings(text, encoding):
    assert decode(text.encode(encoding), "It") == text
