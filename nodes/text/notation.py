"""Rewrites Markdown, LaTeX's layout and Unicode's variants in one plain notation."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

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
_COMPARISONS = {"greater than": ">", "less than": "<", "at least": "≥", "at most": "≤"}
_SCALES = {"K": "thousand", "M": "million", "B": "billion"}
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
    (r"(?<![\w,.(\[{])0,(?=\d{3})", "0."),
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
    (rf"(?<=\b[b-z]) is ({'|'.join(_COMPARISONS)}) (?=-?\d)", lambda m: _COMPARISONS[m[1]]),
    (r"(?<![^ ])([$€£][\d.]+)([kKMB])\b", lambda m: f"{m[1]} {_SCALES[m[2].upper()]}"),
    (r"(?<=\d) in\.?$", " inch"),
    (rf"(?:√|\\?\bsqrt) ?{_BRACKETED}|√ ?([\d.]+|[a-z])", r"\\sqrt{\1\2}"),
    (r"\\frac ?(\w|\\pi)(?= ?[\w{\\])", r"\\frac{\1}"),
    (r"\b(\d{1,20}\.(\d{0,20}))\\overline\{(\d{1,20})\}", _repeating_decimal),
    (r"\{([^{}]{1,40})\\choose([^{}]{1,40})\}", r"\\binom{\1}{\2}"),
    (r"(?<=[)\]]) ?U ?(?=[(\[])", "\u222a"),
    (r"\b(?:the )?square root of (\d+)", r"\\sqrt{\1}"),
    (r"(?i)(?:^|(?<=[-+(,] )|(?<=[-+(,]))inf(?:inity)?\b", "∞"),
    (r"^-?(?:\d\d?(?: \d{3})+|\d{3}(?: 000)+)$", lambda match: match[0].replace(" ", "")),
)


def plain(text: str) -> str:
    """Gives the text on one line, without its styling, and with one spelling for each sign."""
    text = _rewritten(without_emphasis(text), _BEFORE_NFKC)
    text = unicodedata.normalize("NFKC", text).translate(_CHARACTERS)
    return _rewritten(" ".join(text.split()), _REWRITES).strip()


def without_emphasis(text: str) -> str:
    """Drops Markdown's bold, italic and code marks, and leaves `2*3*4` and `__init__` alone."""
    return _EMPHASIS.sub(lambda m: m[0] if m[1] == "__" and m[2].islower() else m[2], text)


def without_thousands_commas(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)


def _rewritten(text: str, rewrites: tuple[tuple[str, _Replacement], ...]) -> str:
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text
