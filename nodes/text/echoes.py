"""Moved. Delete this file once nothing imports it."""

# ruff: noqa: F401
import re

from .numbers import without_thousands_commas
from .words import asking_part, has_a_result, unused_numbers, without_question_words, words_in


def numbers_in(text: str) -> set[str]:
    numbers = re.findall(r"\d+(?:\.\d+)?", without_thousands_commas(text))
    return set(map(without_trailing_zeros, numbers))


def without_trailing_zeros(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number
