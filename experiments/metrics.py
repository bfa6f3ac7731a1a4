"""Scores one answer against its gold answers, from 0 to 1."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction

from ..nodes.text.equivalence import Reading, read_answer, same_answer, same_quantities
from ..nodes.text.notation import plain
from ..nodes.text.numbers import NUMBER, read_number, without_thousands_commas
from ..nodes.text.quantities import Quantity
from . import commitment
from .field_scores import fields

MATCH_WORDS = 25

_LETTER = re.compile(r"\(?([A-J])\)?\.?", re.IGNORECASE)
_VERDICT = re.compile(r"(?:(yes|true)|no|false)\.?", re.IGNORECASE)
_UNIT_IN_BRACKETS = re.compile(r"(?<=[\d%]) \([A-Za-z][A-Za-z /.-]+\)$")
_COUNTED = re.compile(r"(?<=\d) (?:quarters?|dozens?)\b")
_ARTICLES = {"a", "an", "the"}
# Chinese and Japanese have no spaces, so each of their characters is a word.
_CHARACTER = r"[\u3040-\u30ff\u4e00-\u9fff]"
_WORD = re.compile(
    rf"{_CHARACTER}|{NUMBER.pattern}|(?:^-)?(?:(?!{_CHARACTER})[^\W\d_])+(?:\+\+|#)?|[,;]"
)


def accuracy(answer: str, golds: Sequence[str]) -> float:
    """Scores 1 if the answer commits to a gold answer's value, verdict, letter or words."""
    return _score(answer, golds, _is_right)


def match(answer: str, golds: Sequence[str]) -> float:
    """Scores 1 if a gold answer occurs in the answer's first 25 words (MATCH)."""
    return _score(answer, golds, _occurs)


def exact_match(answer: str, golds: Sequence[str]) -> float:
    """Scores 1 if the answer has a gold answer's words, as SQuAD defines it."""
    return float(any(_squad_words(answer) == _squad_words(gold) for gold in golds))


def f1(answer: str, golds: Sequence[str]) -> float:
    """Scores the overlap of words with the best gold answer, as SQuAD defines it."""
    found = Counter(_squad_words(answer))

    def against(wanted: Counter[str]) -> float:
        return 2 * (found & wanted).total() / (found.total() + wanted.total() or 1)

    return max(against(Counter(_squad_words(gold))) for gold in golds)


METRICS: dict[str, Callable[[str, Sequence[str]], float]] = {
    "accuracy": accuracy,
    "match": match,
    "exact_match": exact_match,
    "f1": f1,
    "fields": fields,
}


def is_closed(gold: str) -> bool:
    """Tells whether a gold answer is a number, a formula, a yes or no, or an option letter."""
    return bool(_gold_values(gold) or _VERDICT.fullmatch(plain(gold)) or _gold_letter(gold))


def _score(answer: str, golds: Sequence[str], is_right: Callable[[str, str], bool]) -> float:
    """Scores by the option letter if the gold answers have one, and else by `is_right`."""
    wanted = set(filter(None, map(_gold_letter, golds)))
    texts = [gold for gold in golds if not _gold_letter(gold)]
    # The option "vitamin C" names no letter, but "A. wren" is option A whatever follows.
    if wanted and (read_answer(answer).option or not any(same_answer(answer, t) for t in texts)):
        chosen = commitment.letters(answer)
        if chosen:
            return float(len(chosen) == 1 and chosen <= wanted)
    return float(any(is_right(answer, gold) for gold in texts))


def _is_right(answer: str, gold: str) -> bool:
    if verdict := _VERDICT.fullmatch(plain(gold)):
        return commitment.verdict(answer) == bool(verdict[1])
    if _has_decimal_comma(gold) and not same_answer(answer, gold):
        gold, answer = gold.replace(",", "."), re.sub(r"(?<=\d),(?=\d)", ".", answer)
    wanted = _gold_values(gold)
    if not wanted:
        return _occurs(answer, gold)
    # "8 quarters" may be eight coins, and "6 dozen" may be asked for in dozens.
    for text in dict.fromkeys([answer, _COUNTED.sub("", answer)]):
        found = commitment.statement(text)
        main = commitment.main_quantity(found)
        if len(wanted.quantities) == 1 and main and _agrees(main, wanted.quantities[0]):
            return True
        is_list = len(found.quantities) > 1 or len(wanted.quantities) > 1
        if is_list and not found.negations and same_quantities(found, wanted):
            return True
    return same_answer(answer, gold)


def _occurs(answer: str, gold: str) -> bool:
    opening = " ".join(answer.split()[: max(MATCH_WORDS, len(gold.split()))])
    wanted = _gold_values(gold)
    if _VERDICT.fullmatch(plain(gold)) or (wanted and not _is_in_prose(wanted)):
        return _is_right(answer, gold)
    if not wanted:
        # `same_answer` equates "1521" with "summer of 1521", but as an answer it is incomplete.
        is_complete = len(read_answer(opening).words) >= len(read_answer(gold).words)
        return _has_phrase(opening, gold) or (is_complete and same_answer(opening, gold))
    value, *others = wanted.quantities
    if others:
        return _is_right(opening, gold) or (
            "," not in wanted.gaps[1] and _has_phrase(opening, gold)
        )
    found = read_answer(opening)
    places = [i for i, quantity in enumerate(found.quantities) if _agrees(quantity, value)]
    if places:
        return any(commitment.is_firm(found, place) for place in places)
    # The gold answer may be part of a larger value, as a year is of a date.
    return any(isinstance(q.value, str) for q in found.quantities) and _has_phrase(opening, gold)


def _has_phrase(text: str, gold: str) -> bool:
    found, wanted = _words(text), [word for word in _words(gold) if word not in ",;"]
    if not wanted:
        return gold in text
    if len(wanted) > 1 and wanted[0] in _ARTICLES:
        wanted = wanted[1:]
    places = [place for place, word in enumerate(found) if word not in ",;"]
    words, length = [found[place] for place in places], len(wanted)
    return any(
        words[i : i + length] == wanted
        and commitment.is_affirmed(found[: places[i]][-8:], found[places[i + length - 1] + 1 :][:8])
        for i in range(len(words))
    )


def _gold_values(gold: str) -> Reading | None:
    """Reads a gold answer that has values and nothing else, apart from their units."""
    reading = read_answer(_UNIT_IN_BRACKETS.sub("", gold))
    is_bare = set(reading.words) <= {"and", "or", "square", "unit", "units"} and not reading.option
    return reading if reading.quantities and is_bare else None


def _has_decimal_comma(gold: str) -> bool:
    """Returns True for "12,5" and "0,125", and False for "1,250" and "1,2,3"."""
    if not (gold.count(",") == 1 and "." not in gold and NUMBER.fullmatch(gold)):
        return False
    return len(read_number(gold)) == 1


def _gold_letter(gold: str) -> str | None:
    letter = _LETTER.fullmatch(plain(gold))
    return letter[1].upper() if letter else None


def _is_in_prose(gold: Reading) -> bool:
    """Tells whether a gold answer is a plain number or date, and not a formula."""
    return not re.search(r"[\\^=<>≤≥(\[{+*|]", gold.text)


def _agrees(found: Quantity, wanted: Quantity) -> bool:
    if found.agrees_with(wanted):
        return True
    # A gold answer may have been printed from a float, as 2.9999999999999996 is.
    a, b = found.value, wanted.value
    if not (isinstance(a, Fraction) and isinstance(b, Fraction)):
        return False
    return 10**9 % b.denominator != 0 and abs(a - b) * 10**6 < min(abs(b), 1)


def _words(text: str) -> list[str]:
    return _WORD.findall(without_thousands_commas(plain(text).casefold()))


def _squad_words(text: str) -> list[str]:
    words = text.lower().translate(str.maketrans("", "", string.punctuation)).split()
    # Otherwise a blank answer would equal the gold answer "A".
    return [word for word in words if word not in _ARTICLES] or words or text.split()
