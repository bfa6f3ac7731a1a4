"""Finds what a text takes over from its question."""

import re

from .notation import without_thousands_commas

_WORD = re.compile(r"\w+")
_MOST_WORDS_OF_A_RESULT = 12


def without_question_words(answer: str, question: str) -> str:
    """Gives what the answer adds to the question, or all of it if it adds nothing."""
    asked = set(words_in(asking_part(question)))
    rest = _WORD.sub(lambda word: "" if word[0].casefold() in asked else word[0], answer)
    return " ".join(rest.split()).strip(" ,.") if rest != answer and _WORD.search(rest) else answer


def unused_numbers(reasoning: str, question: str) -> int:
    """Counts the numbers that the question gives in digits and the reasoning never uses."""
    return len(numbers_in(asking_part(question)) - numbers_in(reasoning))


def has_a_result(question: str, answer: str) -> bool:
    """Tells whether a brief answer has a number that its question does not give."""
    is_brief = len(words_in(answer)) <= _MOST_WORDS_OF_A_RESULT
    return is_brief and bool(numbers_in(answer) - numbers_in(question))


def asking_part(question: str) -> str:
    """Returns a question's last paragraph, leaving out any passage before it."""
    return re.split(r"\n[ \t]*\n", question.strip())[-1]


def words_in(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def numbers_in(text: str) -> set[str]:
    """Lists the numbers in one spelling: 1,000 is 1000, and 2.50 is 2.5."""
    numbers = re.findall(r"\d+(?:\.\d+)?", without_thousands_commas(text))
    return set(map(without_trailing_zeros, numbers))


def without_trailing_zeros(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number
