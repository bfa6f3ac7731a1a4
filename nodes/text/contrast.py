"""Compares the words of two answers, where an embedder is blind: opposites, names and roles."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from .values.vocabulary import words

Words = tuple[str, ...]

_FILLER = words("an the is are was were it about approximately exactly in total = ≈ $ ~")
_LIGHT = words("of that which who be been being has have had do does did its this they also")
_COPULAS = words("is are was were")
# Each line has the words of one pole, a bar, and the words of the other.
_POLES = """
increase rise grow gain more greater larger bigger higher | decrease fall shrink lose loss less \
fewer smaller lower reduce
high large big | low small
most maximum max largest highest greatest | least minimum min smallest lowest
above over up upward | below under down downward
before earlier early | after later late
north northern | south southern
east eastern | west western
left | right
positive | negative
clockwise | counterclockwise anticlockwise
fast faster | slow slower
hot hotter warm warmer | cold colder cool cooler
strong stronger | weak weaker
long longer tall taller | short shorter
old older | new young younger
good better best | bad worse worst
win won profit | lost
inside into toward towards | outside out away
open | closed
even | odd
male man men boy | female woman women girl
husband father son brother king | wife mother daughter sister queen
buy bought | sell sold
accept | reject
always all | sometimes some
same equal | different opposite
true | false
"""
_NEGATING_PREFIXES = ("un", "in", "im", "il", "ir", "non", "dis", "anti")
_BOUNDS = "over under than least most above below before after root squared cubed times twice"
_BOUNDS += " double triple half factorial plus minus up"
# Chinese has no spaces, so each of its characters is a word.
_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|'(?='*\()|^-|-(?!\w)|!(?=\S)|[^\w\s!'-]")


def stem(word: str) -> str:
    """Drops an English word's inflection, and the differences of British spelling."""
    word = re.sub(r"(?<=...)(?:ing|ed|es|e|(?<![su])s)$", "", word)
    return re.sub(r"(?<=...)iz$", "is", re.sub(r"(?<=...)our$", "or", word))


_OPPOSITES = [
    tuple(frozenset(map(stem, pole.split())) for pole in line.split("|"))
    for line in _POLES.strip().splitlines()
]
_BOUND_STEMS = frozenset(map(stem, _BOUNDS.split()))
_QUALIFIERS = _BOUND_STEMS.union(
    map(stem, words("and or but then only both except unless if partly vice former jr sr")),
    *(pole for poles in _OPPOSITES for pole in poles),
)


def read_words(text: str) -> Words:
    """Lists the words of lower-cased text without filler. Signs count, and punctuation does not."""
    text = re.sub(r"\bcan(?:'t|not)\b", "can not", text).replace("n't", " not")
    text = re.sub(r"\b([a-z])\.(?=[a-z]\b)|\ba(?= \w)|'s\b|\(s\)|(?<=\bnon)-", r"\1", text)
    marks = "".join(c for c in unicodedata.normalize("NFD", text) if not "\u0300" <= c <= "\u036f")
    found = _WORD.findall(unicodedata.normalize("NFC", marks))
    kept = (w for w in found if w in "#%‰&*/-!_@'" or unicodedata.category(w[0])[0] != "P")
    return tuple(word for word in kept if word not in _FILLER)


def is_identity(text: str) -> bool:
    """Tells whether a statement reads both ways, as "Paris is the capital" does."""
    found = text.casefold().split()
    return "the" in found and not _COPULAS.isdisjoint(found)


def stems(found: Iterable[str]) -> Words:
    return tuple(stem(word) for word in found if word not in _LIGHT)


def are_opposed(a: frozenset[str], b: frozenset[str]) -> bool:
    """Tells whether one set of stems has a word whose opposite is in the other."""
    only_a, only_b = a - b, b - a
    return bool(only_a and only_b) and any(
        not (only_a.isdisjoint(one) or only_b.isdisjoint(other))
        for poles in _OPPOSITES
        for one, other in (poles, poles[::-1])
    )


def negating_prefixes(own: frozenset[str], other: frozenset[str]) -> int:
    """Counts the words such as "unfair" whose plain form is in the other answer."""
    return sum(
        word.startswith(prefix) and len(rest := word[len(prefix) :]) > 3 and rest in other
        for word in own - other
        if word.startswith(_NEGATING_PREFIXES)
        for prefix in _NEGATING_PREFIXES
    )


def are_reordered(a: Words, b: Words) -> bool:
    """Tells whether the words that both answers have come in another order."""
    shared = set(a) & set(b)
    return [word for word in a if word in shared] != [word for word in b if word in shared]


def are_swapped(a: Words, b: Words) -> bool:
    """Tells whether two words change places around a third, as in "Rome beat Carthage".

    A phrase that only moves, as from "Paris is the capital" to "The capital is Paris", is no swap.
    """
    places = {word: place for place, word in enumerate(dict.fromkeys(b))}
    highest = highest_overtaken = -1
    for place in (places[word] for word in dict.fromkeys(a) if word in places):
        if place < highest_overtaken:
            return True
        highest_overtaken = place if place < highest else highest_overtaken
        highest = max(highest, place)
    return False


def changes_a_number(word: str) -> bool:
    """Tells whether a word stem changes a number's meaning, as "over" and signs do."""
    return word in _BOUND_STEMS or not word.isalnum()


def narrows(word: str) -> bool:
    """Tells whether adding a word stem changes an answer, as in "West Virginia" or "C#"."""
    is_numeral = bool(re.fullmatch(r"[ivx]+|\w*\d\w*", word))
    return word in _QUALIFIERS or is_numeral or not word.isalnum()


def has_modifier(text: str, added: frozenset[str], shared: frozenset[str]) -> bool:
    """Tells whether an added word stands just before a shared one that is not a name.

    "Kinetic energy" is not "energy", but "Abraham Lincoln" is "Lincoln".
    """
    return any(
        second.islower() and stem(first.casefold()) in added and stem(second) in shared
        for first, second in re.findall(r"\b(\w+)[ -](?=(\w+))", text)
    )


def look_alike(a: Sequence[str], b: Sequence[str]) -> bool:
    """Tells whether words share a start, an end or their letters, as "sulfite" and "sulfate" do."""
    return sorted("".join(a)) == sorted("".join(b)) or not (
        {word[:3] for word in a}.isdisjoint(word[:3] for word in b)
        and {word[-3:] for word in a}.isdisjoint(word[-3:] for word in b)
    )
