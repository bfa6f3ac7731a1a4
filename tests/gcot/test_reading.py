"""Questions whose answer is looked up in their own passage."""

import pytest

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.nodes.text.reading import is_quoted
from support.scripts import ASKED, Recording, Vectors, says

QUESTION = "The mill was built by Ada Holt in 1840, and no other.\n\nWho built the mill?"
RAMBLE = (" Well", ",", " one", " might", " say", " Tom")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Ada Holt", True),
        ("The mill is by ada holt.", True),
        ("1840", True),
        ("Ada Byron", False),
        ("1841", False),
        ("A", False),
        ("The mill.", False),
        ("No other.", False),
    ],
)
def test_what_is_quoted(answer, expected):
    assert is_quoted(QUESTION, answer) == expected
    assert not is_quoted(QUESTION.replace("\n\n", " "), answer)


def searched(firsts, question=QUESTION):
    script = {**says("A:", *RAMBLE), "A:": firsts, " Ada": " Holt", f"Holt{ASKED}": " B"}
    script |= {f" {word}{ASKED}": f" {word}" for word in ("Tom", "7", "9", "1840")}
    settings = GCoTSettings(k=len(firsts), answer_format="short", early_stop=False)
    graph = create_gcot(Recording(script), settings, embeddings=Vectors())
    return graph.invoke({"question": question})


def test_a_quotation_is_its_own_answer_and_outweighs_a_likelier_invention():
    result = searched({" Well": 0.6, " Ada": 0.3})
    assert result["answer"] == "Ada Holt"
    assert [path["weight"] for path in result["paths"]] == pytest.approx([0.6 / 5, 0.3])


def test_without_a_passage_the_model_is_asked_for_its_answer():
    result = searched({" Well": 0.6, " Ada": 0.3}, "Who built the mill?")
    assert [path["answer"] for path in result["paths"]] == ["Tom", "B"]


def test_a_number_from_the_passage_has_no_advantage_over_results():
    result = searched({" 7": 0.5, " 1840": 0.3, " 9": 0.1})
    assert result["answer"] == "7"
    assert result["paths"][0]["weight"] < 0.1  # its probability to the fourth power


def test_a_sum_is_no_lookup_though_the_passage_has_its_result():
    result = searched({" 1839 + 1 = 1840": 0.5, " Ada": 0.3})
    assert [path["answer"] for path in result["paths"]] == ["1840", "Ada Holt"]
    assert result["paths"][0]["weight"] < 0.1


@pytest.mark.parametrize(
    ("first", "is_enough"), [(" Ada", True), (" Tom", False), (" 1840", False)]
)
def test_recroll_keeps_a_first_answer_that_quotes_words(first, is_enough):
    backend = Recording({"A:": {first: 0.6, " Eve": 0.4}, f"{first}{ASKED}": first})
    graph = create_recroll(backend, RecRollSettings(answer_format="short", max_rounds=2))
    assert (len(graph.invoke({"question": QUESTION})["rounds"]) == 1) == is_enough
