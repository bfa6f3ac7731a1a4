import pytest

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.nodes.answers import spans
from support.scripts import ASKED, Recording, Vectors, says

QUESTION = "Ann has 20 pens. She loses 2. How many pens does she have left?"


def run(reasoning, said=(), backend=None, extractor=None, **settings):
    backend = backend or Recording({**says("A:", *reasoning), **says(ASKED, *said)})
    graph = create_gcot(
        backend, GCoTSettings(k=1, **settings), embeddings=Vectors(), extractor=extractor
    )
    return graph.invoke({"question": QUESTION})["paths"][0]


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ([" 18", ".\n", "More"], "18."),
        ([" 18\n"], "18"),
        (["\n", "$$", "\n", "18", "\n", "$$"], "18"),
        ([" as follows:", "\n", "18", "\n"], "18"),
        ([" $\\boxed{18}$"], "18"),
        (["\n", "1 2", "\n", "3 4", "\n", "\n", "5 6"], "1 2\n3 4"),
        ([" 1, 2", "\n", "I hope that helps"], "1, 2"),
        ([" How many pens does she have left?", " 18"], "18"),
        ([" Ann has 18 pens left."], "Ann has 18 pens left."),
        ([" Ann has 20 pens."], "Ann has 20 pens."),
    ],
)
def test_the_written_answer(said, answer):
    path = run([" x"], said)
    assert (path["answer"], path["answer_source"]) == (answer, "template")


@pytest.mark.parametrize(
    "said",
    [
        [],
        [" ", "\n"],
        [" **"],
        [" How many pens does she have left?"],
        [" Question: how many pens are left?"],
        [" How many pens does she"],
        [" Ann has 20 pens.", " She loses 2."],
    ],
    ids=str,
)
def test_a_blank_or_restated_answer_gives_way_to_the_paths_own(said):
    path = run([" Subtract.", " She has", " 18", ".", " Anything else?"], said)
    assert (path["answer"], path["answer_source"]) == ("She has 18.", "path")
    assert (path["answer_tokens"], path["confidence"]) == ([" She has", " 18", "."], 1.0)


def test_an_answer_runs_past_the_limit_to_finish_its_number():
    path = run([" x"], [" It", " is", " 1", "2", "3", " pens", " now"], max_answer_tokens=3)
    assert (path["answer"], path["answer_finish_reason"]) == ("It is 123", "length")
    assert run([" x"], [" Pi is ", *"3." + "1" * 40], max_answer_tokens=3)["answer"] == "Pi is"


def test_a_cut_off_path_is_marked_and_its_half_number_is_not_used():
    backend = Recording(says("A:", " Add.", " It is ", "1", "2", "3"))
    path = run([], backend=backend, max_new_tokens=4)
    assert (path["text"], path["finish_reason"]) == (" Add. It is 12", "length")
    assert backend.contexts[-1].endswith(f"It is {ASKED}")
    assert path["answer"] == "Add."


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<answer>1</answer> no, <answer>\n1 2\n2 1\n</answer>", "1 2\n2 1"),
        ("Use <answer> tags: <answer>4</answer> \\boxed{5}", "4"),
        ("\\boxed{1} or \\boxed{\\frac{1}{2}} or \\boxed{3", "\\frac{1}{2}"),
        ("<answer> </answer> \\boxed{}", None),
    ],
)
def test_marked_answers(text, answer):
    span = spans.marked(text)
    assert (span and text[slice(*span)]) == answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("3 and 1,200.50.", "1,200.50"),
        ("9-4", "4"),
        ("is -4", "-4"),
        ("No. Yes, not nothing", "Yes"),
    ],
)
def test_the_rule(text, answer):
    assert run([text], extraction="rule")["answer"] == answer


def test_the_order_of_extractors():
    reasoning, said = [" Result=", "7", " \\boxed{8}"], [" 9"]
    options = {"answer_pattern": r"Result=(\d)"}
    assert run(reasoning, said, extractor=lambda text: "six", **options)["answer"] == "six"
    assert run(reasoning, said, extractor=lambda text: None, **options)["answer_tokens"] == ["7"]
    assert run(reasoning, said, answer_pattern="absent")["answer"] == "8"
    assert run(reasoning, said, extraction="template")["answer"] == "9"
    with pytest.raises(ValueError, match="text or None, not 6"):
        run(reasoning, extractor=lambda text: 6)
