"""Finds the answer in a reply and trims it of markup, corrections and chatter."""

import re
from collections.abc import Iterable, Iterator

import regex

from . import Span, english
from .notation import without_emphasis
from .numbers import terms
from .words import FEW_WORDS, words_in

MAX_PATTERN_SECONDS = 2.0

_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
_BOX_TOKEN = re.compile(
    r"\\(?:boxed|fbox)(?:\s*+(?P<box>\{)|[ ]++(?P<bare>[^\s$]{0,99}[^\s$.,]))|\\.|(?P<brace>[{}])"
)
_PLACEHOLDER = re.compile(rf"[.…?]*|{english.PLACEHOLDER}", re.IGNORECASE)
_SPACING = r"(?:[\s$}]|\\[(),;]|\\q?quad|\\text\{)*+"
_BETWEEN_BOXES = re.compile(
    rf"{_SPACING}(?:,?{_SPACING}(and|or)|,){_SPACING}(?:\w{{1,3}} ?= ?)?\\boxed\s*\{{"
)
# CoT-decoding's rule, which must keep its results and so does not use `numbers`.
_NUMBER_OR_VERDICT = re.compile(
    r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:[./]\d+)?|\b(?:yes|no)\b", re.IGNORECASE
)
_STATED = re.compile(rf"\b{english.ANSWER_IS}\**\s*(\S.*?)(?=[.!?](?:\s|$)|\n|$)", re.IGNORECASE)
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s|$)|[\u3002\uff01\uff1f]|(?=\n)|$)")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_SENTENCE_ENDS = (".", "!", "\u3002", "\uff01")
_CORRECTION = re.compile(rf"(?:[.!?,;…\n\u2014-]|\bbut)[ $}}]{{0,4}}{english.CORRECTION}", re.I)
_CHATTER = re.compile(
    rf"(?<=[.!)]) (?:{english.CHATTER})\b|(?<=\S)\s++(?:{english.HEADING}):|(?<=.)<\|\w{{1,20}}\|>"
)
# A number and then its working. "1." opens a list instead, and "5. Paris" has no working.
_EXPLAINED_NUMBER = re.compile(r"((?!1\.)-?\$?\d[\d,.]{0,30}%?\.) [A-Z]\D{0,200}\d")
_OPTION_LETTER = re.compile(rf"(?:{english.OPTION} )?(?:\(([A-J])\)|\[([A-J])\]|([A-J])\)?)\.?")
_WRAPPED = re.compile(
    r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}|\$\$?([^$]+)\$\$?\.?|\\\((.+)\\\)\.?"
)
_BOX = "\\boxed"  # it may hold any formula, so its answer is not looked for
# Matched backwards from an answer: a tag or a repeated sign, a label, or two words; then markup.
_MARK = regex.compile(
    r"(?r)(?:(?P<sign>[<\[]\w+[>\]]|(?P=repeated)+(?P<repeated>[^\w\s.,;:!?]))"
    r"|(?:(?P<first>[^\W\d]++) )?(?P<label>[^\W\d]++) ?[:\uff1a]"
    r"|(?P<words>[^\W\d]++ [^\W\d]++|[^\W\d]{3,}+ =))"
    r"""[ \t\n_`$€£("'-]*+"""
)
_THEN_ONLY_A_VALUE = r""" +(?:[\[<{(][^\n]{0,40}?[\]>})]|[^\s"']+?)\.?(?:["'`”<]| *$)"""


def by_pattern(text: str, pattern: str) -> Span | None:
    """Finds the last match of a user's pattern that is not blank, or that match's first group."""
    try:
        matches = regex.finditer(pattern, text, timeout=MAX_PATTERN_SECONDS, concurrent=True)
        return _last_match(text, matches)
    except TimeoutError:
        raise ValueError(
            f"answer_pattern {pattern!r} took over {MAX_PATTERN_SECONDS:g} s on "
            f"{len(text):,} characters. A repetition inside a repetition is the usual cause."
        ) from None


def marked(text: str, start: int = 0) -> Span | None:
    """Finds the last answer after `start` in answer tags, or else in `\\boxed{}`."""
    tagged = (match.span(1) for match in _TAGGED.finditer(text, start))
    for found in (tagged, _boxes(text, start)):
        if span := _last(text, (s for s in found if not _PLACEHOLDER.fullmatch(text, *s))):
            return span
    return None


def with_listed_boxes(text: str, span: Span) -> tuple[str, Span]:
    """Gives a marked answer's text and span, joined with the boxes that are listed before it."""
    parts, (first, last) = [text[slice(*span)]], span
    earlier = [box for box in _boxes(text, 0) if box[1] < first]
    for start, end in reversed(earlier):
        link = _BETWEEN_BOXES.match(text, end, first)
        if not link or text[link.end() : first].strip():
            break
        if (part := text[start:end].strip()) not in ("", parts[-1]):
            parts += [f" {link[1]} " if link[1] else ", ", part]
        first = start
    return "".join(reversed(parts)), (first, last)


def by_rule(text: str) -> Span | None:
    """Finds the last number or yes/no, as CoT-decoding does."""
    return _last_match(text, _NUMBER_OR_VERDICT.finditer(text))


def stated(text: str, start: int = 0) -> Span | None:
    """Finds what the text last calls its answer, after `start`."""
    return _last_match(text, _STATED.finditer(text, start))


def concluded(text: str, question: str, *, is_cut_off: bool) -> Span | None:
    """Finds what the text calls its answer, or else its last statement."""
    is_unfinished = is_cut_off and not text.rstrip(" ").endswith((*_SENTENCE_ENDS, "\n"))
    limit = len(text.rstrip()) if is_unfinished else len(text) + 1
    if (span := stated(text)) and span[1] < limit:
        return span
    for match in reversed(list(_SENTENCE.finditer(text))):
        is_statement = has_substance(match[0]) and not match[0].endswith(_QUESTION_MARKS)
        if match.end() < limit and is_statement and without_restatement(match[0], question):
            return _last(text, [match.span()])
    return None


def has_substance(text: str) -> bool:
    """Tells whether text is more than markup, such as `$$`, or a lead-in ending with a colon."""
    words = re.sub(r"\\[a-z]*|</?[a-z]+>|```\w*", "", text)
    return any(map(str.isalnum, words)) and not text.rstrip(" *\n").endswith(":")


def without_restatement(answer: str, question: str) -> str:
    """Drops the answer's opening sentences if they only ask the question again."""
    sentences = _SENTENCE.findall(question)
    asked = [words_in(s) for s in sentences if s.endswith(_QUESTION_MARKS)] or [words_in(question)]
    opening, copied, is_copy, end = words_in(question), 0, True, 0
    for sentence in _SENTENCE.finditer(answer):
        own = words_in(sentence[0])
        is_copy = is_copy and opening[copied : copied + len(own)] == own
        copied += len(own)
        # One sentence copied from the question may be the answer. Two in a row are a restatement.
        copies_the_opening = sentence.start() > 0 and is_copy
        if copies_the_opening or any(_asks_again(sentence[0], own, ask) for ask in asked):
            end = sentence.end()
    return answer[end:].strip()


def _asks_again(sentence: str, words: list[str], asked: list[str]) -> bool:
    if sentence.endswith(_QUESTION_MARKS):
        return 2 * len(set(words) & set(asked)) > len(set(words))
    return words == asked or (len(words) > FEW_WORDS and asked[: len(words)] == words)


def _boxes(text: str, start: int) -> Iterator[Span]:
    """Gives the boxes' contents in order. Of nested boxes, only the innermost counts."""
    opened: list[int | None] = []  # where each open box's content starts; None for other braces
    latest = -1
    for token in _BOX_TOKEN.finditer(text, start):
        if token["bare"]:
            yield token.span("bare")
        elif token["box"] or token["brace"] == "{":
            opened.append(token.end() if token["box"] else None)
        elif token["brace"] and opened and (content := opened.pop()) and content > latest:
            latest = content
            yield content, token.start()


def _last_match(text: str, matches: Iterable[re.Match[str] | regex.Match[str]]) -> Span | None:
    return _last(text, (match.span(min(1, match.re.groups)) for match in matches))


def _last(text: str, spans: Iterable[Span]) -> Span | None:
    """Gives the last span that is not blank, less the whitespace around it."""
    for start, end in reversed(list(spans)):
        if found := text[start:end].strip():
            start = text.index(found, start)
            return start, start + len(found)
    return None


def is_taken_back(text: str, position: int) -> bool:
    """Tells whether the model corrects itself, or states another answer, after `position`."""
    return bool(_CORRECTION.search(text, position)) or bool(
        (span := stated(text, position))
        and re.fullmatch(r"[$*(]*(-?[\d.,/]+|[A-J])[$*)]*", text[slice(*span)])
        and not text[:position].endswith(text[slice(*span)].strip("$*()"))
    )


def trimmed(reply: str) -> str:
    """Cuts a reply to what follows its last correction, and ends it where its answer ends."""
    if corrections := list(_CORRECTION.finditer(reply)):
        rest = reply[corrections[-1].end() :].lstrip(" ,.:!-")
        # "12. Wait, let me check" corrects nothing.
        if lead_in := re.match(f"{english.LEAD_IN}|{english.IT_IS}", rest, re.IGNORECASE):
            reply = rest[lead_in.end() :] or reply
        elif re.match(r"[-$*(]*(?:\d|[A-Z]\w*\W*$)", rest):
            reply = rest
        elif corrections[-1][0][0] in ".!":
            reply = reply[: corrections[-1].start() + 1]
    if explained := _EXPLAINED_NUMBER.match(reply):
        return explained[1]
    return _CHATTER.split(reply, maxsplit=1)[0]


def undressed(answer: str) -> str:
    """Drops Markdown, an "Answer:" in front, LaTeX's wrappers, and a letter's brackets."""
    answer = "\n".join(map(str.rstrip, without_emphasis(answer).split("\n")))
    if answer.count("**") == 1:  # the other mark is outside the answer
        answer = re.sub(r"^\*\* ?|\*\*(?=\.?$)", "", answer)
    answer = re.sub(r"(?i)^(?:final )?answer: ?", "", answer).strip()
    if (inner := _WRAPPED.fullmatch(answer)) and answer.count("\\(") <= 1:
        answer = inner[inner.lastindex or 0].strip()
    letter = _OPTION_LETTER.fullmatch(answer)
    return letter[letter.lastindex or 0] if letter else answer


def is_marked(reply: str, answer: str, prompt: str) -> bool:
    """Tells whether a reply marks its answer as the prompt asks or shows, such as "#### 102".

    A mark is whatever stands before the answer, if the prompt has it too.
    """
    if _BOX in reply and _BOX in prompt:
        return True
    stated = [term for term, _ in terms(answer)]
    wanted = next((term for term in stated if term[0].isdigit()), "".join(stated[:1]))
    reply = re.sub(r"(?<![\d*])\*+|\*++(?!\d)", "", reply)  # emphasis, but not the sign of 6*7
    starts = (start for term, (start, _) in terms(reply) if term == wanted)
    marks = {_in_a_prompt(mark) for start in starts if (mark := _MARK.match(reply, 0, start))}
    return any(re.search(mark, prompt, re.IGNORECASE | re.MULTILINE) for mark in marks)


def _in_a_prompt(mark: regex.Match[str]) -> str:
    """Returns a pattern for the same mark in a prompt."""
    if label := mark["label"]:
        # In "the result is:", the last word alone says nothing.
        label = f"{mark['first']} {label}" if mark["first"] and not label[0].isupper() else label
        return rf"(?<![a-z]){label} ?[:\uff1a]"
    if mark["sign"]:
        return re.escape(mark["sign"])
    return rf"\b{re.escape(mark['words'])}{_THEN_ONLY_A_VALUE}"
