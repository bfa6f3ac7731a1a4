"""Finds the value, letter, verdict or phrase that an answer neither hedges nor denies."""

import re
from collections.abc import Sequence

from ..nodes.text import extraction
from ..nodes.text.equivalence import Reading, read_answer
from ..nodes.text.notation import plain
from ..nodes.text.quantities import Quantity

_CONCLUSION_CHARACTERS = 1000
_SENTENCE_END = re.compile(
    r"(?<=[.!?])\s++(?!(?:Or|or|Maybe|Perhaps|It (?:might|could))\b)(?=[A-Z])|\n"
)
_ASIDE = re.compile(r"(?<=[\w%$.]) \((?!or |maybe )[^()]{1,200}\)")
_GUESS = r"(?:or|maybe|perhaps|possibly)"
# Each of these is matched against the text between two values, or before one.
_ALTERNATIVE = re.compile(
    rf"[^\w:=]*(?:(?:\w+ ){{0,3}}?\w*\W*\b{_GUESS}\b(?:\W+\w+){{0,4}}|and|to)?[^\w:=]*"
    r"|.*\b(?:might|could)(?: also)? be "
)
_DENIED = re.compile(
    r"(?:\bnot|n't|\bnever|\bneither|\bnor|\binstead of|\brather than|≠) (?:be |equal |to )*$|^-$"
)
_BOUNDED = re.compile(r"(?:\b(?:more|less|fewer|greater) than|\bat (?:least|most)|[<>≤≥]) ?$")
_OPEN_ENDED = re.compile(r"(?: \w+)? or (?:more|less|fewer|so)\b")
_SETTING = re.compile(
    r"(?<!total )(?<!sum )(?<!score )(?<!result)(?<!results )"
    r"\b(?:in|of|for|per|with|from|on|at|among|into|over|across|each|every|than) (?:the |all )?$"
    r"|\b(?:because|since|after|when|if|which|that|while|as)\b(?!.*(?:[,=]|\b(?:so|is|are)\b|'s))"
)
_LETTER = re.compile(
    r"(?:^|[(\[:,/] ?|\b(?:is|be|it's|option|choice|answer|choose|pick|select|say|with|or|and|nor|"
    r"not|but|maybe|perhaps|probably|so|therefore|thus|both|either|think|believe|guess) "
    r"| (?=[B-J][.)] ))"
    r"(?-i:([B-HJ]|(?<=[a-z] )A|[AI](?! (?!or |and |is |because )[a-z])))"
    r"(?![\w'+-]|\.[A-Z])",
    re.IGNORECASE,
)
_VERDICTS = {"yes": True, "true": True, "no": False, "nope": False, "yeah": True, "false": False}
_VERDICT_WORDS = (r"yes|yeah|nope|no(?! idea| doubt| way to)|true|false", r"(?:im)?plausible")
_NEGATED = r"(\bnot |n't )?(?:an? |very |entirely |seem |sound )?"
_EITHER_VERDICT = re.compile(
    r"\b(?:yes|no|true|false|(?:im)?plausible)\W{0,3}(?:/|\b(?:or|and|maybe|nor)\b)\W{0,3}"
    r"(?:\w+ ){0,3}(?:yes|no|not|true|false|(?:im)?plausible)\b(?! \w)"
    r"|^i (?:can ?not|can't) (?:say|tell)"
)


def conclusion(answer: str) -> str:
    """Returns the part to score: what is boxed or stated as the answer, or else the end."""
    box = extraction.marked(answer)
    if box and not extraction.is_taken_back(answer, box[1]):
        return extraction.with_listed_boxes(answer, box)[0]
    answer = extraction.trimmed(answer)
    if span := extraction.stated(answer):
        return (
            answer[span[0] :] if re.match(r"\W+Or\b", answer[span[1] :]) else answer[slice(*span)]
        )
    return answer[-_CONCLUSION_CHARACTERS:]


def statement(answer: str) -> Reading:
    """Reads the last sentence of the conclusion that has a value, without its asides."""
    for sentence in reversed(_SENTENCE_END.split(conclusion(answer))):
        for text in (_ASIDE.sub("", sentence), sentence):
            if (reading := read_answer(text)).quantities:
                return reading
    return read_answer("")


def main_quantity(reading: Reading) -> Quantity | None:
    """Returns the value that an answer gives as its result: 12 in "12 eggs in 3 boxes"."""
    affirmed = [
        i for i in range(len(reading.quantities)) if not _DENIED.search(_before(reading, i))
    ]
    main = [i for i in affirmed if i == affirmed[0] or not _SETTING.search(_before(reading, i))]
    if not main or not is_firm(reading, main[-1]):
        return None
    return reading.quantities[main[-1]]


def is_firm(reading: Reading, index: int) -> bool:
    """Tells whether a value is neither denied, nor a bound, nor one of several guesses."""
    quantities, before = reading.quantities, _before(reading, index)
    if _DENIED.search(before) or _BOUNDED.search(before):
        return False
    return not _OPEN_ENDED.match(reading.gaps[index + 1]) and not any(
        _ALTERNATIVE.fullmatch(_before(reading, max(index, other)))
        and not quantities[index].agrees_with(quantities[other])
        for other in (index - 1, index + 1)
        if 0 <= other < len(quantities)
    )


def letters(answer: str) -> set[str]:
    """Lists the option letters that an answer chooses, without those that it rules out."""
    text = plain(conclusion(answer))
    reading = read_answer(text)
    if reading.option and not reading.negations:
        return {reading.option}
    return {
        match[1]
        for match in _LETTER.finditer(text)
        if not _DENIED.search(
            text[: match.start(1)].lower().removesuffix("(").removesuffix("option ")
        )
        and not re.match(r"\)? is(?: not|n't| wrong| incorrect)", text[match.end() :])
    }


def verdict(answer: str) -> bool | None:
    """Gives an answer's first yes or no, unless it offers both."""
    for text in (
        (conclusion(answer), answer) if extraction.stated(answer) else [extraction.trimmed(answer)]
    ):
        text = plain(text).casefold()
        if _EITHER_VERDICT.search(text):
            return None
        for words in _VERDICT_WORDS:
            if found := re.search(rf"{_NEGATED}\b({words})\b", text):
                return _VERDICTS.get(found[2], found[2] == "plausible") != bool(found[1])
    return None


def is_affirmed(before: Sequence[str], after: Sequence[str]) -> bool:
    """Tells from the words around a phrase whether it is stated without denial or hedge."""
    left, right = " ".join(before[-8:]), " ".join(after[:8])
    return not (
        re.search(r"\b(?:not|t|never|neither|nor)(?<!or not)(?: (?!but|only|is )\w+){0,2}$", left)
        or re.search(r"\b(?:or|instead of|rather than)(?: maybe| perhaps| an?| the)?$", left)
        or re.match(r"(?:, \w+ )*(?:, )?or\b|is not (?:the answer|correct|right)", right)
    )


def _before(reading: Reading, index: int) -> str:
    return reading.gaps[index][-80:]
