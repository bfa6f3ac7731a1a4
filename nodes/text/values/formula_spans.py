"""Finds the formulas in text that also has words. A plain number is not a formula."""

import re
from collections.abc import Iterator

from .formulas import split_outside_brackets
from .units import UNIT_PATTERN, UNITS
from .vocabulary import FUNCTIONS, words

_FUNCTION = rf"(?:{'|'.join(sorted(FUNCTIONS))})"
_OPERATOR = r"[-+*/^=<>≤≥≠≈±_]"
_TOKEN = re.compile(
    rf"""
    (?P<math>\\[A-Za-z]+|_\{{\w+\}}|(?<=\d)[eE][-+]?\d|pi\b
        |(?<!\d\ ){_FUNCTION}(?=[(^_{{\d]|\ (?:[\d\\(]|[b-z]\b))|{_FUNCTION}(?=\())
    |(?P<word>(?<=[\d}})])\ (?i:{UNIT_PATTERN.replace(" ", "[ ]")})(?!\ ?(?:[-+*^=(\\]|/\ ?\d))
        |(?<=\d)\ ?x(?=\ ?\d)|\b[aAI](?=\ (?:\d|[a-z]{{3}}))|[^\W\d_]+(?:(?:'\w|\d)[^\W_]*)+
        |[^\W\d_](?:\.[^\W\d_]\b)+|[^\W\d_]-(?=[a-z]{{3}})|[^\W\d_A-Za-z]+)
    |(?P<letters>[A-Za-z][^\W\d_]+)
    """,
    re.VERBOSE,
)
_SHORT_WORDS = words("and or is are was be so to of in if the for at on by as it not st nd rd th")
_BEFORE_VARIABLES = re.compile(rf"(?:(?:(?!-){_OPERATOR}|[\d{{}}]|\\[a-z]+|\W-|^-) ?|\d-)$")
_AFTER_VARIABLES = re.compile(rf" ?(?:(?!-){_OPERATOR}|[}}\\]|-(?![a-z]{{3}}))")
_BREAK = r"(?<!\d),|,(?!\d{3}\b)|[;?]|[.:](?= |$)|(?<=[\d%]) (?=\()"
_PLAIN = re.compile(
    rf"[-+]?[$€£¥₹]?-?(?:\d+ )?[\d,.]+(?:e[-+]?\d\d?|/\d+| / \d+)?(?i: ?{UNIT_PATTERN})?"
    r"|[\d.,%$]+(?: ?[-:] ?[\d.,%$]+)+"
)
_MARK = re.compile(
    rf"[\\^∞∅±]|[\w)\]}}|!] ?(?:{_OPERATOR}|∈) ?-?[\w(\[{{|.]|^[-+] ?[a-z(]|\bpi\b|{_FUNCTION}"
    r"|\d(?:[A-Za-z(!]| [b-z]\b)|\)\(|\|.+\||^[(\[{].+,.+[)\]}]$"
)


def find_formulas(text: str) -> Iterator[tuple[int, int]]:
    """Gives the start and end of each formula. Commas and words part one from the next."""
    for start, end in _between_words(text):
        for index, part in enumerate(split_outside_brackets(text[start:end], _BREAK)):
            formula = _trimmed(part)
            if index % 2 == 0 and _MARK.search(formula) and not _PLAIN.fullmatch(formula):
                offset = start + part.index(formula)
                yield offset, offset + len(formula)
            start += len(part)


def _between_words(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for token in _TOKEN.finditer(text):
        if token["word"] or (token["letters"] and not _are_variables(token)):
            yield start, token.start()
            start = token.end()
    yield start, len(text)


def _are_variables(token: re.Match[str]) -> bool:
    """Tells whether letters are a product of variables, as in `2xy` or `ab + c`."""
    letters, text = token[0], token.string
    if len(letters) > 3 or letters.lower() in _SHORT_WORDS:
        return False
    before, after = text[max(token.start() - 12, 0) : token.start()], text[token.end() :][:6]
    if letters.lower() in UNITS or letters.isupper() or re.search(r"\d $", before):
        return after.startswith("^") and letters.lower() not in UNITS
    return bool(_BEFORE_VARIABLES.search(before) or _AFTER_VARIABLES.match(after))


def _trimmed(part: str) -> str:
    """Removes the quotes and currency signs around a formula, and a stray closing bracket."""
    part = part.lstrip(" \"'$€£=≈*/)]<>≤≥").rstrip(" \"'%°+-*/([")
    excess = sum((c in "([") - (c in ")]") for c in part)
    return part.removesuffix(")") if excess < 0 else part
