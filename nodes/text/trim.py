"""Trims a reply down to its answer, removing markup, corrected answers and chatter."""

import re

from . import extraction as spans
from .notation import without_emphasis

_CORRECTION = re.compile(
    r"(?:[.!?,;…\n\u2014-]|\bbut)[ $}]{0,4}(?:wait|oops|actually|sorry|correction|i mean|"
    r"on second thought|no(?=,)|"
    r"(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not right|a mistake)|"
    r"i made an? (?:mistake|error)|let me correct (?:that|this))\b(?:, no\b(?=[,.]))?",
    re.IGNORECASE,
)
_CHATTER = re.compile(
    r"(?<=[.!)]) (?:I hope|Hope th|Let me know|Is there anything|Do you|Would you|Feel free|"
    r"Thanks|Thank you|Please|This is because|That's because|Here's|Here is)\b"
    r"|(?<=\S)\s++(?:Q|Question(?: \d+)?|Explanation|Note|Reasoning|User|Human):"
    r"|(?<=.)<\|\w{1,20}\|>"
)
# "1." opens a list, and so may any number that a name follows.
_EXPLAINED_NUMBER = re.compile(r"((?!1\.)-?\$?\d[\d,.]{0,30}%?\.) [A-Z]\D{0,200}\d")
_LEAD_IN = re.compile(r"(?:the )?(?:final |correct )?answer(?: is\b:?|:) ?|it(?:'s| is) ", re.I)
_DRESSED_LETTER = re.compile(r"(?:(?i:option|choice) )?(?:\(([A-J])\)|\[([A-J])\]|([A-J])\)?)\.?")
_WRAPPED = re.compile(
    r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}|\$\$?([^$]+)\$\$?\.?|\\\((.+)\\\)\.?"
)


def is_taken_back(text: str, position: int) -> bool:
    """Tells whether the model corrects itself, or states another answer, after `position`."""
    return bool(_CORRECTION.search(text, position)) or bool(
        (span := spans.stated(text, position))
        and re.fullmatch(r"[$*(]*(-?[\d.,/]+|[A-J])[$*)]*", text[slice(*span)])
        and not text[:position].endswith(text[slice(*span)].strip("$*()"))
    )


def trimmed(reply: str) -> str:
    """Cuts a reply to what follows its last correction, and ends it where its answer ends."""
    if corrections := list(_CORRECTION.finditer(reply)):
        rest = reply[corrections[-1].end() :].lstrip(" ,.:!-")
        # "12. Wait, let me check" corrects nothing.
        if lead_in := _LEAD_IN.match(rest):
            reply = rest[lead_in.end() :] or reply
        elif re.match(r"[-$*(]*(?:\d|[A-Z]\w*\W*$)", rest):
            reply = rest
        elif corrections[-1][0][0] in ".!":
            reply = reply[: corrections[-1].start() + 1]
    if explained := _EXPLAINED_NUMBER.match(reply):
        return explained[1]
    return _CHATTER.split(reply, maxsplit=1)[0]


def undressed(answer: str) -> str:
    """Drops emphasis, an "Answer:" in front, LaTeX's wrappers, and a letter's brackets."""
    answer = without_emphasis(answer)
    if answer.count("**") == 1:  # the other mark is outside the answer
        answer = re.sub(r"^\*\* ?|\*\*(?=\.?$)", "", answer)
    answer = re.sub(r"(?i)^(?:final )?answer: ?", "", answer).strip()
    if (inner := _WRAPPED.fullmatch(answer)) and answer.count("\\(") <= 1:
        answer = inner[inner.lastindex or 0].strip()
    letter = _DRESSED_LETTER.fullmatch(answer)
    return letter[letter.lastindex or 0] if letter else answer
