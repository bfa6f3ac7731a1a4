"""Checks that no answer runs, and that none takes unbounded work."""

import builtins
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from backtrail.experiments.metrics import accuracy, match
from backtrail.nodes import cluster_answers
from backtrail.nodes.text import expressions, words
from backtrail.nodes.text import extraction as spans
from backtrail.nodes.text.equivalence import same_answer
from backtrail.nodes.text.formulas import read_formula
from backtrail.nodes.voting import clusters as clustering
from support.scripts import Vectors

PAST_THE_LIMITS = [
    "9^9^9^9",
    "9^{9^{9^{9}}}",
    "(10^{300})!",
    "((9!)!)!",
    r"\binom{10^{99}}{10^{98}}",
    r"\sin(10^{300})",
    r"e^{e^{e^{e^{9}}}}",
    r"\sqrt[9^{9^{9}}]{2}",
    r"2^{10^{300} i}",
    "1e999999999 + 1",
    r"\sum_{k=1}^{10^{99}} k",
    r"\operatorname{eye}(99999)",
    r"\Gamma(10^{9})",
    "(1, 9^{9^{9^9}})",
    "(" * 400 + "1+1" + ")" * 400,
    "|x" * 40 + "|" * 40,
    "1+" * 300 + "1",
    "1/(1-1)",
]


@pytest.mark.parametrize("formula", PAST_THE_LIMITS, ids=lambda formula: formula[:20])
def test_a_formula_past_the_limits_stays_text(formula):
    assert isinstance(read_formula(formula), str)
    assert same_answer(formula, f"${formula}$")
    assert not same_answer(formula, f"-{formula}")


def test_no_text_is_evaluated(monkeypatch):
    assert same_answer(r"\sqrt{4} f(x)", "2f(x)")  # imports are done, which do run code
    ran = []
    for name in ("eval", "exec"):
        monkeypatch.setattr(builtins, name, lambda *args: ran.append(args))
    code = "open('ran', 'w').close()"
    for text in [code, f"1+{code}", rf"\frac{{{code}}}{{2}}", f"f({code})", f"x_{{{code}}}+1"]:
        assert isinstance(read_formula(text), str)
        assert accuracy(text, [r"\sqrt{2}"]) == 0
    assert same_answer(r"1.5e3 \cdot f(007.5) + x_{ab}", r"x_{ab} + 1500 f(7.5)")
    assert ran == []


def test_formulas_are_compared_on_many_threads():
    def compares(n):
        return same_answer(rf"\sqrt{{{4 * n}}}x", rf"2x\sqrt{{{n}}}"), same_answer(f"x+{n}", "x+0")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(compares, range(101, 117))) == {(True, False)}


def test_numbers_and_prose_are_never_parsed(monkeypatch):
    monkeypatch.delattr(expressions, "sample")
    read_formula.cache_clear()
    answers = ["18", r"\frac{36}{2}", "x = 18", "20 - 2 = 18", "$18", "Paris, in 1990-1991"]
    clusters = cluster_answers(answers, [1] * 6, embeddings=Vectors())
    assert [cluster["paths"] for cluster in clusters] == [[0, 1, 2, 3, 4], [5]]


@pytest.mark.parametrize(
    "answer",
    [str, pytest.param("7 {}".format, marks=pytest.mark.slow), "name{}".format, lambda n: "7"],
    ids=["numbers", "a shared number", "names", "copies"],
)
def test_the_votes_work_grows_with_the_answers_and_not_their_pairs(answer, monkeypatch):
    calls = dict.fromkeys(["read_answer", "are_same", "are_in_conflict", "cosine"], 0)

    def counted(name, function):
        def call(*args):
            calls[name] += 1
            return function(*args)

        return call

    for name in calls:
        monkeypatch.setattr(clustering, name, counted(name, getattr(clustering, name)))
    answers = [answer(n) for n in range(1100)]
    clusters = cluster_answers(answers, [1] * 1100, embeddings=Vectors(), tau=0.99)
    assert len(clusters) == len(set(answers))
    assert calls["read_answer"] <= 1101
    assert sum(calls.values()) < 70 * 1100  # there are 550 pairs to an answer


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [" ", "#", ".", "a. ", "\n", "\ufffd", r"\boxed{", r"\boxed{1},", "<answer>", "**a ", "1"],
)
def test_a_long_run_is_scanned_to_its_end(run):
    # At this length a quadratic scan outlasts pytest's timeout.
    text = f"So {run * (400_000 // len(run))}x. The answer is 7."
    assert text[slice(*spans.concluded(text, "How many?", is_cut_off=False))] == "7"
    assert text[slice(*spans.by_rule(text))] == "7"
    assert (spans.marked(text) is not None) == (run == r"\boxed{1},")
    assert spans.undressed(spans.without_restatement(text, "How many?")).endswith("7.")
    assert words.unused_numbers(text, "Is it 7 or 8?") == 1
    assert not same_answer(text, "8")
    assert (accuracy(text, ["7"]), match(text, ["8"])) == (1, 0)


@pytest.mark.slow
def test_sympy_is_not_imported_for_plain_answers():
    program = (
        "import sys; from backtrail.nodes import cluster_answers;"
        "cluster_answers(['1/2', '9 + 9 = 18', 'x = 3'], [1, 1, 1]); print('sympy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
