"""Tells whether a reply marks its answer in the way that the prompt asks for or shows.

A program that asks for `#### 102` or `ANSWER: B` will look for that mark, and not for the answer
alone. A mark is whatever stands before the answer, if the prompt has it too.
"""

import re

from .echoes import numbers_in

_TERM = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d]+")
# Dress, which the model may put between a mark and its answer.
_DRESS = " \t\n*_`$€£(-\"'"
_BOX = "\\boxed"  # it may hold any formula, so its answer is not looked for
_SIGN = re.compile(r"(?:[<\[]\w+[>\]]|([^\w\s.,;:!?])\1+)$")
_LABEL = re.compile(r"(?:([^\W\d]+) )?([^\W\d]+) ?[:\uff1a]$")
_WORDS = re.compile(r"[^\W\d]+ [^\W\d]+$|[^\W\d]{3,} =$")
_THEN_ONLY_A_VALUE = r""" +(?:[\[<{(][^\n]{0,40}?[\]>})]|[^\s"']+?)\.?(?:["'`”<]| *$)"""
_LONGEST_MARK = 80


def is_marked(reply: str, answer: str, prompt: str) -> bool:
    if _BOX in reply and _BOX in prompt:
        return True
    terms = _TERM.findall(answer)
    wanted = _plain(next((term for term in terms if term[0].isdigit()), "".join(terms[:1])))
    starts = (found.start() for found in _TERM.finditer(reply) if _plain(found[0]) == wanted)
    leads = {reply[max(0, start - _LONGEST_MARK) : start] for start in starts}
    marks = {_mark_in(lead.replace("*", "").rstrip(_DRESS)) for lead in leads}
    return any(mark and re.search(mark, prompt, re.IGNORECASE | re.MULTILINE) for mark in marks)


def _mark_in(lead: str) -> str | None:
    """Returns a pattern for what the prompt must have, if a text ends with a possible mark."""
    if sign := _SIGN.search(lead):
        return re.escape(sign[0])
    if label := _LABEL.search(lead):
        # In "the result is:", the last word alone says nothing.
        is_alone = not label[1] or label[2][0].isupper()
        return rf"(?<![a-z]){label[2] if is_alone else f'{label[1]} {label[2]}'} ?[:\uff1a]"
    words = _WORDS.search(lead)
    return words and rf"\b{re.escape(words[0])}{_THEN_ONLY_A_VALUE}"


def _plain(term: str) -> str:
    return " ".join(sorted(numbers_in(term))) or term.casefold()
