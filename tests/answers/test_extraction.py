import re

import pytest

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.nodes.text import extraction as spans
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


@pytest.mark.parametrize(("limit", "answer"), [(1, "28"), (9, "14 + 14 = 28")])
def test_a_sum_that_only_finishes_a_cut_off_step_gives_its_result(limit, answer):
    assert run([" x"], [" 14 + 14", " = 28"], max_new_tokens=limit)["answer"] == answer


def test_work_that_is_done_only_in_the_answer_gives_its_result():
    assert run([" Ten."], [" 5 + 7 = 12,", " 12 / 6 = 2"])["answer"] == "2"


def test_markdowns_line_breaks_are_no_part_of_a_grid():
    assert run([" <answer>1 2  \n2 1</answer>"])["answer"] == "1 2\n2 1"
    assert run([" x"], [" <answer>1 2\n", "2 1</answer>\n", "More"])["answer"] == "1 2\n2 1"


def test_a_reply_that_is_only_a_grid_is_the_answer():
    assert run([" 1 2  \n2 1"], [" 2 1"])["answer"] == "1 2\n2 1"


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


@pytest.mark.parametrize(
    ("reasoning", "answer"),
    [
        (r"First \boxed{3}. Then doubled, \boxed{6}. I hope that helps!", "6"),
        (r"\boxed{\frac{\sqrt{2}}{x^{2}}}", r"\frac{\sqrt{2}}{x^{2}}"),
        (r"\boxed{\left\{ 1 \right.}", r"\left\{ 1 \right."),
        (r"\boxed{\boxed{7}}", "7"),
        (r"\fbox{7}", "7"),
        (r"\boxed{\textbf{(B)}}", "B"),
        (r"$\boxed{1}$, $\boxed{2}$, and $\boxed{3}$", "1, 2 and 3"),
        (r"x = \boxed{1} or x = \boxed{2}", "1 or 2"),
        (r"\boxed{4} and \boxed{4}", "4"),
        (r"\boxed{4}. Put it in \boxed{answer} or <answer>...</answer>", "4"),
        (r"\boxed{4}. So the answer is 4.", "4"),
        (r"<answer>**4**</answer>", "4"),
        (r"\boxed{3}. Wait, I forgot one. \boxed{4}", "4"),
        (r"<think>\boxed{3}?</think> \boxed{4}", "4"),
        (r"<think>\boxed{4}</think>", "4"),
        (r"<think>\boxed{3}</think> There are nine.", "asked"),
        (r"\boxed{3}. Wait, that is wrong: there are 4.", "asked"),
        (r"\boxed{3} is the count of pairs. The final answer is 6.", "asked"),
    ],
)
def test_a_marked_answer_counts_unless_it_is_taken_back(reasoning, answer):
    assert run([" " + reasoning], [" asked"])["answer"] == answer


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("**18**", "18"),
        ("**18** pens", "18 pens"),
        ("__18__.", "18."),
        ("*Paris*", "Paris"),
        ("`18`", "18"),
        ("** 18", "18"),
        ("**Answer:** 18", "18"),
        ("$18$", "18"),
        ("$18", "$18"),
        ("2*3*4", "2*3*4"),
        ("2**3", "2**3"),
        ("__init__", "__init__"),
        ("(B)", "B"),
        ("**B)**", "B"),
        ("Option [B].", "B"),
        ("(B) Paris", "(B) Paris"),
        ("17. Wait, no, it is 18.", "18."),
        ("17, sorry, 18", "18"),
        ("17. Actually, the answer is 18", "18"),
        ("Lyon. No, Paris.", "Paris."),
        ("18. Wait, let me check", "18."),
        ("Yes, no doubt", "Yes, no doubt"),
        ("18. I hope this helps!", "18."),
        ("18 Q: Bob has 3", "18"),
        ("18<|im_end|>", "18"),
        ("18. She had 20 and lost 2.", "18."),
        ("1. The battle of 1754", "1. The battle of 1754"),
        ("Dr. Jones", "Dr. Jones"),
    ],
)
def test_a_reply_is_trimmed_to_its_answer(said, answer):
    assert run([" x"], [" " + said])["answer"] == answer


def test_the_published_template_trims_nothing():
    said = "**17**. Wait, 18. I hope this helps!"
    assert run([" x"], [" " + said], extraction="template")["answer"] == said


def test_only_the_trimmed_answers_tokens_are_scored():
    path = run([" x"], [" **", "18", "**", " Note:", " so"])
    assert (path["answer"], path["answer_tokens"]) == ("18", ["18"])


def test_a_pattern_that_would_never_end_does_or_is_named(monkeypatch):
    words = " word" * 30 + "!"
    assert run([words], [" 9"], answer_pattern=r"((?:\w+\s?)+)\.$")["answer"] == "9"
    monkeypatch.setattr(spans, "MAX_PATTERN_SECONDS", 0.05)
    pattern = r"((?:\w|\w\w|\s)+)\.$"
    with pytest.raises(ValueError, match=re.escape(f"answer_pattern {pattern!r} took over")):
        run([" So." + words], answer_pattern=pattern)
