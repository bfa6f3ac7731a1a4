from decimal import Decimal

import pytest

from backtrail.nodes.text.equivalence import same_answer
from backtrail.nodes.text.numbers import find_numbers, magnitudes, terms


@pytest.mark.parametrize(
    ("text", "number", "values"),
    [
        ("Total 1.234,50 EUR", "1.234,50", ["1234.5"]),
        ("It costs 1,200.", "1,200", ["1200", "1.2"]),
        ("CHF 1'200.05", "1'200.05", ["1200.05"]),
        ("Rs 1,00,000", "1,00,000", ["100000"]),
        ("Refund \u2212$5.10", "\u2212$5.10", ["-5.1"]),
        ("Discount 3,50-", "3,50-", ["-3.5"]),
    ],
)
def test_a_number_has_its_span_and_every_value(text, number, values):
    [found] = find_numbers(text)
    assert (text[slice(*found.span)], found.values) == (number, list(map(Decimal, values)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,000 and 1000.00 and -1000", "1000"),
        ("3,5 kg or 3.50 kg or .5", "3.5 0.5"),
        ("1,2,3 and [100,200] and 400 500", "1 2 3 100 200 400 500"),
        ("9" * 5000, "9" * 5000),
        ("none", ""),
    ],
    ids=lambda text: text[:20],
)
def test_each_magnitude_has_one_spelling(text, expected):
    assert magnitudes(text) == set(expected.split())


def test_terms_keep_their_order_and_a_subtraction_is_no_sign():
    found = [term for term, _ in terms("So 5-7 is -2.0", signed=True)]
    assert found == ["so", "5", "7", "is", "-2"]


@pytest.mark.parametrize("answer", ["1.234,50", "1 234,50 €", "It is 1.234,5."])
def test_answers_are_compared_in_any_notation(answer):
    assert same_answer(answer, "1234.5")
