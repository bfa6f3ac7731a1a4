"""Tells when two answers are surely the same, or surely not. Embeddings confuse both kinds."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from . import english
from . import words as wording
from .extraction import marked, with_listed_boxes
from .formulas import Group, Relation, same_items, solution_of, value_keys
from .notation import plain
from .quantities import Quantity, read_quantities

_VERDICT = re.compile(
    rf"(?:(?P<yes>{english.AFFIRMATIVE})|{english.NEGATIVE})"
    r"(?:\s*[^\w\s-]|\s-|\s(?:it|because|i)\b|$)"
)
_MORE_VERDICTS = re.compile(r"\W+(?:(?:and|or)\W+)?(?:yes|no|true|false)\b(?! \w)")
_OPTION = re.compile(
    rf"^(?:{english.OPTION} )?[(\[] ?([A-Za-z]) ?[)\]](?![-+*/^(])[.:]?"
    rf"|(?<= )\(([A-J])\)|\b{english.OPTION} ([A-Z]|[b-hj-z])\b[.:)]?"
    r"|^([A-Za-z])(?:\)|[.:]?$|: )|^([A-E])(?:\. (?![A-Z]\.)| - (?=\w\w))"
)
_ANOTHER_OPTION = re.compile(r"(?:,|\bor|\band|/) ?(?:option )?\(?[A-J](?:\)|\.?$)| \(?B[.)] ")
# "Vitamin C", but neither the article nor an initial; and genotypes and units, whose case matters.
_LETTERS = re.compile(
    r"(?<=\w )[A-HJ-Z](?![\w'-]|\.\s?\w)|\b(?i:([a-z])\1){1,4}\b|(?<=\d )[mM][A-Z]\b"
)
_EXCLAIMED = re.compile(r"(?<=[a-z] )(\d+)!$")  # no factorial
_RESULT = re.compile(r"(?<![=<>])= ?(?=-?\$?\.?\d[\d,./]*+(?! ?[-+*/^=(\\!]|[a-z]\b))")
_ARITHMETIC = re.compile(r"\d[^\d=]{0,30}?(?:[-+*/]|\bx\b) ?[$(]?\d[^=,;]{0,60}$")
_VARIABLE = re.compile(r"(?<![A-Za-z'])(?!a |I |x \d)[A-Za-z](?![A-Za-z'])")
MAX_COMPARED = 32
"""Bounds the time: the most values, members or clusters that one answer is compared with."""
_LIST = re.compile(r", \w+(?:,|$)|\bthen\b|→")


@dataclass(frozen=True)
class Reading:
    """What an answer says. `gaps` is the text around its quantities, in lower case."""

    text: str
    quantities: tuple[Quantity, ...]
    gaps: tuple[str, ...]
    option: str | None
    letters: frozenset[str]
    verdict: bool | None
    negations: int

    @cached_property
    def words(self) -> wording.Words:
        return wording.read_words(" ".join(self.gaps))

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset(wording.stems(self.words))

    @cached_property
    def sequence(self) -> wording.Words:
        """The stems in order. Where there are several quantities, each has its place among them."""
        marks = (f" _{i} " if len(self.quantities) > 1 else " " for i in range(len(self.gaps)))
        text = "".join(mark + gap for mark, gap in zip(marks, self.gaps, strict=True))
        return tuple(w for w in wording.stems(wording.read_words(text)) if w != "_0")


def read_answer(answer: str) -> Reading:
    """Reads an answer, or what it has boxed."""
    if box := marked(answer):
        percent = re.match(r"\}[$ \\]*+(?:%|pct|percent)", answer[box[1] :])
        answer = with_listed_boxes(answer, box)[0] + ("%" if percent else "")
    text = plain(_EXCLAIMED.sub(r"\1", answer))
    text = re.sub(f"(?i)^{english.LEAD_IN}", "", text).strip("*\"'` ").rstrip(".\u3002*\"' ")
    lowered = text.casefold()
    verdict = _VERDICT.match(lowered)
    if verdict and _MORE_VERDICTS.match(lowered, verdict.end(0) - 1):
        verdict = None
    option = _OPTION.search(text)
    if option and _ANOTHER_OPTION.search(text, option.end()):
        option = None
    rest = text[: option.start()] + text[option.end() :] if option else text
    quantities, gaps = read_quantities(_result(rest.strip()))
    return Reading(
        text=text,
        quantities=tuple(quantities),
        gaps=tuple(gaps),
        option=option[option.lastindex or 0].upper() if option else None,
        letters=frozenset(match[0] for match in _LETTERS.finditer(rest) if _is_symbol(match[0])),
        verdict=bool(verdict["yes"]) if verdict else None,
        negations=len(re.findall(english.NEGATION, lowered)),
    )


def _is_symbol(letters: str) -> bool:
    return letters.lower() not in ("ii", "xx", "mm", "cc")


def _result(text: str) -> str:
    """Returns what follows the last calculation: "21 buns" of "15 + 6 = 21 buns"."""
    last = max(text.rfind("="), 0)
    result = _RESULT.match(text, last)
    if result and _ARITHMETIC.search(text[max(last - 100, 0) : last]):
        return text if _VARIABLE.search(text, 0, last) else text[result.end() :]
    return text


def text_key(answer: str) -> str:
    """Returns an answer without its case, spacing, emphasis and full stop."""
    return " ".join(answer.split()).lstrip("* ").rstrip(".\u3002* ").casefold()


def same_answer(a: str, b: str) -> bool:
    """Tells whether two answers differ only in form."""
    return a == b or are_same(read_answer(a), read_answer(b))


def are_same(x: Reading, y: Reading) -> bool:
    """Tells whether two answers that have been read differ only in form."""
    if are_in_conflict(x, y):
        return False
    if x.verdict is not None and y.verdict is not None:
        return True
    fewer, more = sorted([x.stems, y.stems], key=len)
    if x.option and y.option:
        # The words must agree too, as the letter may be an initial: "A. Lincoln", "A. Johnson".
        return fewer <= more
    if not x.quantities:
        return x.words == y.words != ()
    # "18 eggs" is "she has 18 eggs", but "18" is not "over 18".
    is_open_ended = "or" in more - fewer and len(x.quantities) == len(y.quantities) == 1
    is_bounded = is_open_ended or any(map(wording.changes_a_number, more - fewer))
    return fewer <= more and not is_bounded and not (fewer and _are_reordered(x, y))


def are_in_conflict(x: Reading, y: Reading) -> bool:
    """Tells whether two answers differ in a value, an option, a negation or an opposite."""
    both_count = bool(x.quantities and y.quantities)
    if x.option and y.option:
        return x.option != y.option or (both_count and not same_quantities(x, y))
    if x.verdict is not None and y.verdict is not None:
        return x.verdict != y.verdict or (both_count and not same_quantities(x, y))
    return (
        not same_quantities(x, y)
        or _letters_differ(x, y)
        or _counts_other_things(x, y)
        or _counts_other_things(y, x)
        or _is_negative(x, y) != _is_negative(y, x)
        or wording.are_opposed(x.stems, y.stems)
    )


def may_be_paraphrases(x: Reading, y: Reading, asked: frozenset[str]) -> bool:
    """Tells whether an embedder can be trusted with two answers that are not in conflict.

    It rates any two texts as close if they share most words. So one answer may add words to the
    other, but not replace or reorder them. Beside a number, the question's stems (`asked`) are
    ignored.
    """
    only_x, only_y = x.stems - y.stems, y.stems - x.stems
    if x.quantities:
        only_x, only_y = only_x - asked, only_y - asked
    if not (x.quantities or x.stems & y.stems):
        are_words = x.stems and y.stems and all(map(str.isalnum, x.stems | y.stems))
        return bool(are_words) and not (
            _are_names(x, y) or wording.look_alike(x.sequence, y.sequence)
        )
    if only_x and only_y:
        return False
    longer, added = (x, only_x) if only_x else (y, only_y)
    if not x.quantities and wording.has_modifier(longer.text, added - asked, x.stems & y.stems):
        return False
    return not any(map(wording.narrows, only_x | only_y)) and not _are_reordered(x, y, asked)


def add_the_same(x: Reading, y: Reading, asked: frozenset[str]) -> bool:
    """Tells whether two answers differ only in how much of the question they repeat."""
    added = x.stems - asked
    is_equal = added == y.stems - asked and bool(added or x.quantities)
    return is_equal and may_be_paraphrases(x, y, asked)


def same_quantities(x: Reading, y: Reading) -> bool:
    """Tells whether two answers have the same values, in the same order where that matters."""
    if same_items(x.quantities, y.quantities, Quantity.agrees_with, is_ordered=True):
        return True
    if len(x.quantities) <= 1 and len(y.quantities) <= 1:
        return False
    (ours, our_order), (theirs, their_order) = _listed(x), _listed(y)
    if len(ours) != len(theirs) or len(ours) > MAX_COMPARED:
        return False
    is_ordered = "fixed" in (our_order, their_order) or our_order == their_order == "written"
    is_choice = is_ordered and ("or" in x.stems) != ("or" in y.stems)
    return not is_choice and same_items(ours, theirs, Quantity.agrees_with, is_ordered)


def lookup_keys(reading: Reading, asked: frozenset[str]) -> set[Hashable]:
    """Returns index keys, of which equal answers share at least one."""
    keys: set[Hashable] = {reading.option, reading.verdict, reading.text.casefold()} - {None}
    if not reading.quantities:
        return {*keys, reading.stems - asked or reading.words}
    for quantity in reading.quantities[:MAX_COMPARED]:
        for value in [*quantity.readings, quantity.in_base_unit or quantity.value]:
            keys.update(("value", key) for key in value_keys(value))
    return keys


def _letters_differ(x: Reading, y: Reading) -> bool:
    return bool(x.letters and y.letters and x.letters != y.letters)


def _listed(reading: Reading) -> tuple[Sequence[Quantity], str]:
    """Lists the values, or the members of a lone group, and how much their order matters.

    It is "fixed", "free", or "written", which matters only against another "written" list.
    """
    quantities = reading.quantities
    group = solution_of(quantities[0].value) if len(quantities) == 1 else None
    if isinstance(group, Group) and group.kind in ("set", "union", "()"):
        members = [Quantity(item, quantities[0].unit) for item in group.items]
        return members, "fixed" if group.is_ordered else "free"
    between = [gap.strip(", ") for gap in reading.gaps[1:-1]]
    if not set(between) <= {"", "and", "or"}:
        return quantities, "fixed"
    are_solutions = all(isinstance(quantity.value, Relation | Group) for quantity in quantities)
    return quantities, "free" if any(between) or are_solutions else "written"


def _counts_other_things(x: Reading, y: Reading) -> bool:
    """Tells whether `x` has a known unit where `y` has another word: "5 km" and "5 eggs"."""
    return any(
        ours.unit and not theirs.unit and re.match(r" (?:[b-z]|a$|[a-z]{3,}s)\b(?<! units)", after)
        for ours, theirs, after in zip(x.quantities, y.quantities, y.gaps[1:], strict=False)
    )


def _is_negative(reading: Reading, other: Reading) -> bool:
    return (reading.negations + wording.negating_prefixes(reading.stems, other.stems)) % 2 == 1


def _are_reordered(x: Reading, y: Reading, asked: frozenset[str] = frozenset()) -> bool:
    """Tells whether shared words change order in a list, or swap roles in a sentence."""
    are_sentences = (
        len(x.quantities) == 1
        or bool(x.stems & y.stems & asked)
        or all(wording.is_identity(reading.text) for reading in (x, y))
    ) and not _LIST.search(f"{x.text} {y.text}")
    return (wording.are_swapped if are_sentences else wording.are_reordered)(x.sequence, y.sequence)


def _are_names(x: Reading, y: Reading) -> bool:
    """Tells whether both answers are capitalised names, and neither an abbreviation."""
    return all(re.fullmatch(r"(?:[A-Z][^\sA-Z]+ ?){1,9}", reading.text) for reading in (x, y))
