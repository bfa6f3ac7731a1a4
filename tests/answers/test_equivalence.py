import re
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail.experiments.metrics import accuracy, match
from backtrail.nodes import cluster_answers
from backtrail.nodes.text.equivalence import are_in_conflict, read_answer, same_answer
from backtrail.nodes.voting.clusters import Answers, cosine
from support.scripts import Vectors

SAME = [
    ["18", "$18", "18.", "eighteen", "9 + 9 = 18", "18 = 9 + 9", "**18**", "18.00", "18 dollars"],
    ["18", "x = 18", "The answer is 18", "$\\boxed{18}$", "\uff11\uff18", "١٨", "She has 18 eggs."],
    ["18 eggs", "She has eighteen eggs left."],
    ["0.5", "1/2", ".5", "½", "\\frac{1}{2}", "one half", "a half", "half", "50%", "2/4"],
    ["2.5", "2 1/2", "2½", "two and a half", "two point five", "5/2"],
    ["2/3", "two thirds", "two-thirds"],
    ["1,000", "1000", "one thousand", "a thousand", "1e3"],
    ["2 million", "2,000,000", "two million"],
    ["121", "one hundred and twenty-one"],
    ["-4", "minus four", "\u22124", "-$4", "$-4"],
    ["5 km", "5km", "five kilometres", "5 \\text{ km}"],
    ["60 mph", "60 miles per hour"],
    ["9 m²", "9 square metres"],
    ["1 second", "one second", "1 s"],
    ["3rd", "third", "the third"],
    ["3 pm", "3 P.M."],
    ["B", "(B)", "b)", "B.", "Option B", "B. Paris", "The answer is (B) Paris"],
    ["Yes", "yes.", "Yes, it is plausible.", "True"],
    ["No", "No, it is not plausible.", "false"],
    ["Paris", "paris.", '"Paris"', "It is Paris"],
    ["東京", "東京。"],
]
DIFFERENT = [
    ["24 toys", "26 toys", "2.4 toys", "-24 toys", "24,000 toys", "toys"],
    ["$18.", "$19.", "€18", "18 cents", "9 + 9 = 17"],
    ["1990", "1991", "1990-1991"],
    ["5 kg", "5 g", "5 km", "5 m", "5 m²", "5 minutes", "5 hours", "5 km/h", "5%"],
    ["20 °C", "20 degrees Fahrenheit"],
    ["3 am", "3 pm", "3:30 pm"],
    ["3, 5", "5, 3"],
    ["x = 3, y = 4", "x = 5, y = 4"],
    ["2 million", "2 billion", "2"],
    ["A", "B", "(C)", "Option D", "E. Paris"],
    ["Vitamin A", "Vitamin C"],
    ["Yes, it is plausible.", "No, it is not plausible."],
    ["Yes, 3", "Yes, 4"],
    ["plausible", "not plausible"],
    ["It is plausible", "It is implausible"],
    ["He can swim", "He can't swim"],
    ["Yes", "It isn't."],
    ["可能", "不可能"],
    ["Да", "Нет"],
]
UNDECIDED = [
    ("They were U.S. presidents.", "All served as presidents."),
    ("Apollo 11", "Chapter 11"),
    ("18", "more than 18"),
    ("not plausible", "implausible"),
    ("one of the kings", "a king"),
    ("C++", "C#"),
    ("A. Lincoln", "A. Johnson"),
    ("John F. Kennedy", "John Kennedy"),
]


def conflict(a, b):
    return are_in_conflict(read_answer(a), read_answer(b))


def pairs(groups):
    return [pair for group in groups for pair in combinations(group, 2)]


@pytest.mark.parametrize("group", SAME, ids=str)
def test_answers_that_differ_only_in_form(group):
    assert [(a, b) for a, b in pairs([group]) if conflict(a, b)] == []
    assert [other for other in group if not same_answer(group[0], other)] == []


@pytest.mark.parametrize("group", DIFFERENT, ids=str)
def test_answers_that_differ_in_a_fact(group):
    assert [(a, b) for a, b in pairs([group]) if not conflict(a, b) or same_answer(a, b)] == []


@pytest.mark.parametrize(("a", "b"), UNDECIDED)
def test_the_rest_is_left_to_embeddings(a, b):
    assert (same_answer(a, b), conflict(a, b)) == (False, False)


PIECES = re.split(" ", r"1 20 .5 x y , - + = < ^ ( ) [ ] \{ \} \frac \sqrt{2} % $ ! km not or A ½")
answers = st.one_of(
    st.text(),
    st.text("0123456789.,/-=$%e ^½"),
    st.lists(st.sampled_from([*PIECES, " "]), max_size=6).map("".join),
    st.just("9" * 5000),
)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@seeded
@given(answers, answers)
def test_both_relations_are_symmetric(a, b):
    assert (same_answer(a, b), conflict(a, b)) == (same_answer(b, a), conflict(b, a))
    assert same_answer(a, a)
    assert not conflict(a, a)


@st.composite
def spellings(draw):
    """Two spellings of a positive number of eighths, and one of its negative."""
    n = draw(st.integers(1, 10**7))
    forms = [
        f"{n / 8}",
        f"{n / 8:,.4f}",
        f"{n / 8:,}".replace(",", "{,}"),
        f"{n}/8",
        f"{n // 8} {n % 8}/8",
        rf"{n // 8}\frac{{{n % 8}}}{{8}}",
        rf"\dfrac{{{3 * n}}}{{24}}",
        f"{n * 125}e-3",
        rf"{n * 125} \times 10^{{-3}}",
        rf"\sqrt{{{n * n}/64}}",
    ]
    dress = st.sampled_from(["{}", "${}$", "**{}**", r"\boxed{{{}}}", "x = {}", "It is {}."])
    first, second, third = (draw(st.sampled_from(forms)) for _ in range(3))
    minus = draw(st.sampled_from("-\u2212"))
    return [draw(dress).format(form) for form in (first, second, minus + third)]


@seeded
@given(spellings())
def test_a_number_is_its_respelling_and_never_its_negative(texts):
    first, second, negative = texts
    assert groups_of(texts, embeddings=Vectors(), tau=0) == [[0, 1], [2]]
    assert (accuracy(second, [first]), accuracy(negative, [first])) == (1, 0)
    assert (match(first, [negative]), match(negative, [first])) == (0, 0)


@seeded
@given(
    st.lists(st.sampled_from([*"abcdefgh", "1", "2", " "]), max_size=12),
    st.sampled_from([0.01, 0.1, 0.3]),
)
def test_the_published_clustering_is_equations_9_and_10(texts, tau):
    vectors, expected = Vectors().embed_documents(texts), []
    for new in (index for index, text in enumerate(texts) if text.strip()):
        home = next((g for g in expected if cosine(vectors[g[0]], vectors[new]) >= tau), [])
        expected += [] if home else [home]
        home.append(new)
    assert groups_of(texts, embeddings=Vectors(), tau=tau, match_facts=False) == expected


def test_repeating_the_question_changes_no_answer():
    texts = ["Carthage", "Rome beat Carthage.", "Carthage beat Rome.", "Rome beat Epirus.", "Rome"]
    groups = Answers(texts, Vectors(), "Whom did Rome beat?").group_greedily(0.8, match_facts=True)
    assert groups == [[0, 1], [2], [3], [4]]


def groups_of(answers, **options):
    return [c["paths"] for c in cluster_answers(answers, [1] * len(answers), **options)]


def test_a_bare_number_is_no_bridge_between_units():
    assert groups_of(["18", "18 kg", "18 g"], embeddings=Vectors()) == [[0, 1], [2]]


def test_with_the_real_embeddings():
    answers = ["24 toys", "26 toys", "18", "$18", "It is in Paris", "It is located in Paris"]
    assert groups_of(answers) == [[0], [1], [2, 3], [4, 5]]
    assert groups_of(answers, match_facts=False) == [[0, 1], [2], [3], [4, 5]]


def test_the_order_of_a_list_counts_even_if_the_question_has_its_words():
    texts = ["apple, fig, pear", "fig, apple, pear"]
    answers = Answers(texts, Vectors(), "Sort these: pear, fig, apple")
    assert answers.group_greedily(0, match_facts=True) == [[0], [1]]
