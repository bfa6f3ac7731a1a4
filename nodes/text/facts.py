"""Reads an answer into the facts and words by which it is compared."""

import re
from dataclasses import dataclass
from functools import cached_property

from . import contrast as wording
from . import extraction as spans
from .notation import plain
from .quantities import Quantity, read_quantities

_YES = "yes|yeah|true|correct|ja|oui|sí|sim|да|是的?|はい"
_NO = r"no(?!\. ?\d)|nope|false|incorrect|nein|non|não|нет|不是|否|いいえ"
_VERDICT = re.compile(rf"(?:(?P<yes>{_YES})|{_NO})(?:\s*[^\w\s-]|\s-|\s(?:it|because|i)\b|$)")
_MORE_VERDICTS = re.compile(r"\W+(?:(?:and|or)\W+)?(?:yes|no|true|false)\b(?! \w)")
_NEGATION = re.compile(
    r"\b(?:not|no|never|none|nobody|nothing|neither|cannot|without|nicht|keine?|pas|não|не)\b"
    r"|n't\b|[不没]"
)
_LEAD_IN = re.compile(
    r"^(?:(?:so|thus|therefore),? )?(?:the |my )?(?:final |correct |best )?"
    r"(?:(?:answer|option|choice)(?: is\b:?|:)|answer(?= \d)|#### |[-•] (?=[a-z]{3})) ?",
    re.IGNORECASE,
)
_OPTION = re.compile(
    r"^(?:(?i:option|choice) )?[(\[] ?([A-Za-z]) ?[)\]](?![-+*/^(])[.:]?"
    r"|(?<= )\(([A-J])\)|\b(?i:option|choice) ([A-Z]|[b-hj-z])\b[.:)]?"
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
    if box := spans.marked(answer):
        percent = re.match(r"\}[$ \\]*+(?:%|pct|percent)", answer[box[1] :])
        answer = spans.with_listed_boxes(answer, box)[0] + ("%" if percent else "")
    text = plain(_EXCLAIMED.sub(r"\1", answer))
    text = _LEAD_IN.sub("", text).strip("*\"'` ").rstrip(".\u3002*\"' ")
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
        negations=len(_NEGATION.findall(lowered)),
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
