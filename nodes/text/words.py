"""Splits text into words, and compares them where embedders fail: opposites, names and roles."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import regex

from . import english
from .numbers import magnitudes

FEW_WORDS = 3
"""So few words say nothing by themselves, as in "And on Sunday?"."""
WORDS_OF_A_PHRASE = 5
"""A value or an answer of more words is composed, and not looked up."""
WORDS_OF_A_RESULT = 12

Words = tuple[str, ...]

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""The scripts without spaces, in which a value may begin or end at any character."""
_LETTERS = rf"[^\W{UNSPACED}]+"

WORD = regex.compile(
    rf"[{UNSPACED}]|{_LETTERS}(?:(?:[-./@+'\u2019]|://|(?<=\d)[,:](?=\d)){_LETTERS})*|[%\p{{Sc}}]"
)
"""An id, an email address, a date and a number are each one word."""
# A full stop after a digit or a short, capitalised word may end an ordinal or a title. One
# before a number or a word in lower case ends an abbreviation, as in Unicode's rules for sentences.
SENTENCE = regex.compile(
    r"\S.*?(?<=\S)(?:(?<=(?:(?:\p{L}{4}|\b\p{Ll}{2,3}|\d{4}|[\p{Pe}\p{Pf}\"%])\.|[!?؟।])"
    r"[\p{Pe}\p{Pf}\"]?)(?=\s++\P{Ll})"
    r"(?!(?<=\.)[^\S\n]++(?:\p{Lu}{3} )?[^\p{L}\d\n]{0,2}[\p{SB=Numeric}\p{SB=Lower}])"
    r"|(?<=[\u3002\uff01\uff1f])"
    r"|(?=[^\S\n]*+\n\s*+(?:(?<=\n\n)|[-*\p{Lu}\d])|\s*+\Z))",
    regex.DOTALL,
)
QUESTION_MARK = re.compile(r"[?\uff1f\u061f]\s*\Z")
_NOISE = regex.compile(r"(?!(?<=\d)[.,]\d\d?(?![\d.,])|^-\d|(?<=\w\+?)[-+#]\+?$|(?<=\w)\+\+)[\W_]")
_SEPARATOR = regex.compile(r"(?:\s|_|,(?!\d)|(?<!\d),|(?<=\p{L})-(?=\p{L}))+")
_WORD = re.compile(r"\w+")
# Chinese has no spaces, so each of its characters is a word.
_ANSWER_WORD = re.compile(
    r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|'(?='*\()|^-|-(?!\w)|!(?=\S)|[^\w\s!'-]"
)


def word_count(text: str) -> int:
    return len(WORD.findall(text))


def bare(text: str) -> str:
    """Drops a text's case, spaces and punctuation, except decimal marks and signs."""
    return _NOISE.sub("", text.casefold())


def loose(text: str) -> list[str]:
    """Splits a text into lower-case words at spaces, commas, hyphens and underscores."""
    return _SEPARATOR.split(text.casefold().strip().rstrip(".,"))


def without_question_words(answer: str, question: str) -> str:
    """Removes the question's words from an answer, unless that would leave nothing."""
    asked = set(words_in(asking_part(question)))
    rest = _WORD.sub(lambda word: "" if word[0].casefold() in asked else word[0], answer)
    return " ".join(rest.split()).strip(" ,.") if rest != answer and _WORD.search(rest) else answer


def unused_numbers(reasoning: str, question: str) -> int:
    """Counts the numbers that the question gives in digits and the reasoning never uses."""
    return len(magnitudes(asking_part(question)) - magnitudes(reasoning))


def has_a_result(question: str, answer: str) -> bool:
    """Tells whether a brief answer has a number that its question does not give."""
    is_brief = len(words_in(answer)) <= WORDS_OF_A_RESULT
    return is_brief and bool(magnitudes(answer) - magnitudes(question))


def asking_part(question: str) -> str:
    """Returns a question's last paragraph, leaving out any passage before it."""
    return re.split(r"\n[ \t]*\n", question.strip())[-1]


def request_in(question: str) -> str:
    """Returns the last question in a prompt, or else its last sentence. Code is passed over."""
    prose = re.split(r"(?<=[.!?])\s+|\n", " ".join(question.split("```")[::2]))
    sentences = [one.strip() for one in prose if one.strip().endswith((".", "?"))]
    return max(reversed(sentences), key=lambda one: one.endswith("?"), default="")


def stems_of_names(text: str) -> set[str]:
    """Returns the stems of a text's words, and of the parts of `snake_case` and `camelCase`."""
    parts = regex.findall(r"\p{Lu}?[\p{Ll}\p{Lo}]{2,}|\p{Lu}{2,}(?!\p{Ll})|\d+", text)
    return {one.rstrip("iy") for one in stems(part.casefold() for part in parts)}


def words_in(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def words_of_a_name(name: str) -> list[str]:
    """Splits a key or a JSON Pointer, in snake case or camel case, into lower-case words."""
    return regex.sub(r"[_/\s]+|(?<=\p{Ll})(?=\p{Lu})", " ", name).lower().split()


def stem(word: str) -> str:
    """Drops an English word's inflection, and the differences of British spelling."""
    word = re.sub(r"(?<=...)(?:ing|ed|es|e|(?<![su])s)$", "", word)
    return re.sub(r"(?<=...)iz$", "is", re.sub(r"(?<=...)our$", "or", word))


_OPPOSITES = [
    tuple(frozenset(map(stem, pole.split())) for pole in line.split("|"))
    for line in english.OPPOSITES.strip().splitlines()
]
_BOUND_STEMS = frozenset(map(stem, english.BOUNDS))
_QUALIFIERS = _BOUND_STEMS.union(
    map(stem, english.QUALIFIERS),
    *(pole for poles in _OPPOSITES for pole in poles),
)


def read_words(text: str) -> Words:
    """Lists the words of lower-cased text without filler. Signs count, and punctuation does not."""
    text = re.sub(r"\bcan(?:'t|not)\b", "can not", text).replace("n't", " not")
    text = re.sub(r"\b([a-z])\.(?=[a-z]\b)|\ba(?= \w)|'s\b|\(s\)|(?<=\bnon)-", r"\1", text)
    marks = "".join(c for c in unicodedata.normalize("NFD", text) if not "\u0300" <= c <= "\u036f")
    found = _ANSWER_WORD.findall(unicodedata.normalize("NFC", marks))
    kept = (w for w in found if w in "#%‰&*/-!_@'" or unicodedata.category(w[0])[0] != "P")
    return tuple(word for word in kept if word not in english.FILLER)


def is_identity(text: str) -> bool:
    """Tells whether a statement reads both ways, as "Paris is the capital" does."""
    found = text.casefold().split()
    return "the" in found and not english.COPULAS.isdisjoint(found)


def stems(found: Iterable[str]) -> Words:
    return tuple(stem(word) for word in found if word not in english.STOP_WORDS)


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
        if word.startswith(english.NEGATING_PREFIXES)
        for prefix in english.NEGATING_PREFIXES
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
