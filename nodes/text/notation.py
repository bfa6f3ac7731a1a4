"""Normalises notation: `plain` for answers, and `Normalised` for sources, which keeps positions."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from fractions import Fraction

import regex

from . import Span, english
from .numbers import in_english_notation

_COMMANDS = {
    **dict.fromkeys(["le", "leq", "leqslant"], "≤"),
    **dict.fromkeys(["ge", "geq", "geqslant"], "≥"),
    **dict.fromkeys(["ne", "neq"], "≠"),
    **dict.fromkeys(["dfrac", "tfrac", "cfrac"], r"\frac"),
    **dict.fromkeys(["emptyset", "varnothing"], "∅"),
    **dict.fromkeys(["lvert", "rvert", "vert"], "|"),
    **dict.fromkeys(["left", "right", "big", "Big", "bigl", "bigr", "Bigl", "Bigr"], ""),
    **dict.fromkeys(["displaystyle", "textstyle", "rm", "bf"], ""),
    **dict.fromkeys(["quad", "qquad"], " "),
    **{"lt": "<", "gt": ">", "approx": "≈", "pm": "±", "in": "∈", "cup": "\u222a", "infty": "∞"},
    **{"times": "*", "cdot": "*", "div": "/", "degree": "°", "langle": "(", "rangle": ")"},
    **{"lbrace": r"\{", "rbrace": r"\}"},
}
_CHARACTERS = str.maketrans(
    {
        **dict.fromkeys("\u2212\u2010\u2011\u2013", "-"),
        **dict.fromkeys("\u00d7\u00b7\u22c5", "*"),
        **dict.fromkeys("\u2018\u2019", "'"),
        **dict.fromkeys("\u201c\u201d", '"'),
        **dict.fromkeys("\u00f7\u2044", "/"),
        **{"π": r"\pi ", "θ": r"\theta ", "\u200b": "", "\ufeff": ""},
    }
)
_EMPHASIS = re.compile(
    r"(?<![\w*)\]}])(\*{1,3}|_{1,3}|`)(?![\s*_])([^*`\n]{1,300}?)(?<![\s_])\1(?![\w*])"
)
_TEXT = r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|operatorname|boxed|fbox) ?"
_BRACED = r"\{((?:[^{}]|\{[^{}]*\}){0,300})\}"
_BRACKETED = r"\(((?:[^()]|\([^()]*\)){1,200})\)"
_Replacement = str | Callable[[re.Match[str]], str]
BROKEN = regex.compile(
    r"(?P<escape>(?:\\u[dD][89abAB]\p{AHex}{2})?\\u\p{AHex}{4}|\\[\"\\/nrt])"
    r"|(?<=\p{L})[-\u2010\xad][ \t]*+\r?\n[ \t]*+(?=\p{Ll})"
)
"""JSON's escapes, and a hyphen that breaks a word at a line's end."""
_CHANGED = regex.compile(rf"{BROKEN.pattern}|\X(?<=[^\x00-\x7f])")
# NFKC would make 10² into 102, and part a number at its no-break space.
_KEPT = regex.compile(r"[\p{Dt=Nobreak}\p{Dt=Super}\p{Dt=Sub}\p{Dt=Fraction}]")
_MARKS = {
    r"[\u2018-\u201b\u02bc]": "'",
    r"[\p{Quotation_Mark}--']": '"',
    r"\p{Dash}": "-",
    r"\p{Default_Ignorable_Code_Point}": "",
}
_AS_TYPED = [(regex.compile(marks, regex.V1), typed) for marks, typed in _MARKS.items()]


def _matrix(match: re.Match[str]) -> str:
    rows = [row.strip().replace("&", ",") for row in match[1].split("\\\\") if row.strip()]
    if "&" not in match[1]:
        return f"({', '.join(rows)})"
    return f"[{', '.join(f'[{row}]' for row in rows)}]"


def _repeating_decimal(match: re.Match[str]) -> str:
    period = Fraction(int(match[3]), (10 ** len(match[3]) - 1) * 10 ** len(match[2]))
    return str(Fraction(match[1]) + period)


_BEFORE_NFKC: tuple[tuple[str, _Replacement], ...] = (
    (r"(?<=\d)(?=[¼-¾⅐-⅞])", " "),
    (r"[⁻⁰¹²³⁴-⁹]+", lambda match: f"^{{{match[0]}}}"),
)
_REWRITES: tuple[tuple[str, _Replacement], ...] = (
    (r"\\(?=\\[A-Za-z]{2}(?!.{0,600}\\end))", ""),  # as in JSON that was never decoded
    (r"\\([A-Za-z]+)", lambda match: _COMMANDS.get(match[1], match[0])),
    (
        r"(?:[(\[] ?(?=\\begin\{(?:array|matrix)))?\\begin\{(?:[pbB]?matrix|array)\}(?:\{[lcr]+\})?"
        r"((?:(?!\\begin).){1,600}?)\\end\{(?:[pbB]matrix\}|(?:array|matrix)\}(?: ?[)\]])?)",
        _matrix,
    ),
    (r"(?<![\\$])\$\$?([^$]++)(?<!\\)\$\$?(?!\d)", r"\1"),
    (r"\\[()\[\]]|\\! ?", ""),
    (r"\\[,;: ]|(?<=\S)~", " "),
    (r"\\([$%#&])", r"\1"),
    (r" ?\{, ?\} ?(?=\d{3}\b)", ","),
    (r" ?\^ ?(?:\\circ|\{ ?\\circ ?\})", "°"),
    (r"\^\{?\\text\{(st|nd|rd|th)\}\}?|\^\{(st|nd|rd|th)\}", r"\1\2"),
    (rf"(?<=^-){_TEXT}{_BRACED}", r"\1"),
    (_TEXT + _BRACED, r" \1 "),
    (r" {2,}", " "),
    (r" (?=[\^°])|(?<=°) (?=[CF]\b)", ""),
    (r"<=|>=|!=|=/=|\+/-", lambda m: {"<=": "≤", ">=": "≥", "+/-": "±"}.get(m[0], "≠")),
    (r"(?<=[\w)]) ?\*\* ?(?=[\w(-])", "^"),
    (r"(?<=\d) ?x ?(?=10\^)", "*"),
    (r"^([\d.]+ ?= ?\d+) x (?=\d)", r"\1*"),
    (
        rf"(?<=\b[b-z]) is ({'|'.join(english.COMPARISONS)}) (?=-?\d)",
        lambda m: english.COMPARISONS[m[1]],
    ),
    (
        r"(?<![^ ])([$€£][\d.]+)([kKMB])\b",
        lambda m: f"{m[1]} {english.SCALE_LETTERS[m[2].upper()]}",
    ),
    (r"(?<=\d) in\.?$", " inch"),
    (rf"(?:√|\\?\bsqrt) ?{_BRACKETED}|√ ?([\d.]+|[a-z])", r"\\sqrt{\1\2}"),
    (r"\\frac ?(\w|\\pi)(?= ?[\w{\\])", r"\\frac{\1}"),
    (r"\b(\d{1,20}\.(\d{0,20}))\\overline\{(\d{1,20})\}", _repeating_decimal),
    (r"\{([^{}]{1,40})\\choose([^{}]{1,40})\}", r"\\binom{\1}{\2}"),
    (r"(?<=[)\]]) ?U ?(?=[(\[])", "\u222a"),
    (r"\b(?:the )?square root of (\d+)", r"\\sqrt{\1}"),
    (r"(?i)(?:^|(?<=[-+(,] )|(?<=[-+(,]))inf(?:inity)?\b", "∞"),
)


def plain(text: str) -> str:
    """Gives the text on one line, without its styling, and with one spelling for each sign."""
    text = _rewritten(without_emphasis(text), _BEFORE_NFKC)
    text = unicodedata.normalize("NFKC", text).translate(_CHARACTERS)
    return in_english_notation(_rewritten(" ".join(text.split()), _REWRITES).strip())


def without_emphasis(text: str) -> str:
    """Drops Markdown's bold, italic and code marks, and leaves `2*3*4` and `__init__` alone."""
    return _EMPHASIS.sub(lambda m: m[0] if m[1] == "__" and m[2].islower() else m[2], text)


def _rewritten(text: str, rewrites: tuple[tuple[str, _Replacement], ...]) -> str:
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text


class Normalised:
    """A text in NFKC, with plain quotes and dashes, without escapes, and with its words whole."""

    def __init__(self, original: str) -> None:
        # For each change: its span here, and its span in the original.
        self._changes: list[tuple[Span, Span]] = []
        shift, known = 0, dict[str, str]()

        def change(found: regex.Match[str]) -> str:
            nonlocal shift
            if (old := found[0]) not in known:
                is_a_break = "\n" in old
                known[old] = (
                    ""
                    if is_a_break
                    else _as_typed(json.loads(f'"{old}"') if found["escape"] else old)
                )
            if len(new := known[old]) != len(old):
                start = found.start() + shift
                self._changes.append(((start, start + len(new)), found.span()))
                shift += len(new) - len(old)
            return new

        self.text = _CHANGED.sub(change, original)

    def in_the_original(self, span: Span) -> Span:
        return self._of_character(span[0])[0], self._of_character(span[1] - 1)[1]

    def _of_character(self, place: int) -> Span:
        index = bisect_right(self._changes, place, key=lambda change: change[0][0])
        (_, end), original = self._changes[index - 1] if index else ((0, 0), (0, 0))
        start = original[1] + place - end
        return original if place < end else (start, start + 1)


def _as_typed(text: str) -> str:
    text = text if _KEPT.search(text) else unicodedata.normalize("NFKC", text)
    for marks, typed in _AS_TYPED:
        text = marks.sub(typed, text)
    return text
