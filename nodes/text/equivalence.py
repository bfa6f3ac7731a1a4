"""Tells when two answers are surely the same, or surely not. Embeddings confuse both kinds."""

import re
from collections.abc import Hashable, Sequence

from . import contrast as wording
from .facts import Reading, read_answer
from .quantities import Quantity
from .values.value import Group, Relation, same_items, solution_of, value_keys

_MAX_UNORDERED = 32
_MIN_RESTATED_WORDS = 2
_LIST = re.compile(r", \w+(?:,|$)|\bthen\b|→")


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
        # "A. Lincoln" and "A. Johnson" have no option letter after all.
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

    It finds any two texts close that share most words, whatever the others say. So one answer may
    add words to the other, but not replace or reorder them. `asked` has the question's stems, which
    are only the setting of a number.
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
    if len(ours) != len(theirs) or len(ours) > _MAX_UNORDERED:
        return False
    is_ordered = "fixed" in (our_order, their_order) or our_order == their_order == "written"
    is_choice = is_ordered and ("or" in x.stems) != ("or" in y.stems)
    return not is_choice and same_items(ours, theirs, Quantity.agrees_with, is_ordered)


def lookup_keys(reading: Reading, asked: frozenset[str]) -> set[Hashable]:
    """Returns index keys, of which equal answers share at least one."""
    keys: set[Hashable] = {reading.option, reading.verdict, reading.text.casefold()} - {None}
    if not reading.quantities:
        return {*keys, reading.stems - asked or reading.words}
    for quantity in reading.quantities[:_MAX_UNORDERED]:
        for value in [*quantity.readings, quantity.in_base_unit or quantity.value]:
            keys.update(("value", key) for key in value_keys(value))
    return keys


def _letters_differ(x: Reading, y: Reading) -> bool:
    return bool(x.letters and y.letters and x.letters != y.letters)


def _listed(reading: Reading) -> tuple[Sequence[Quantity], str]:
    """Lists the values, with the members of a lone group, and says whether their order is "fixed",
    "free", or only as "written", which holds against another such list."""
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
        or len(x.stems & y.stems & asked) >= _MIN_RESTATED_WORDS
        or all(wording.is_identity(reading.text) for reading in (x, y))
    ) and not _LIST.search(f"{x.text} {y.text}")
    return (wording.are_swapped if are_sentences else wording.are_reordered)(x.sequence, y.sequence)


def _are_names(x: Reading, y: Reading) -> bool:
    """Tells whether both answers are capitalised names, and neither an abbreviation."""
    return all(re.fullmatch(r"(?:[A-Z][^\sA-Z]+ ?){1,9}", reading.text) for reading in (x, y))
