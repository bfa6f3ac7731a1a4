"""Finding an answer in text, with no model call. Each function gives a span of characters."""

import re
from collections.abc import Iterable, Iterator

Span = tuple[int, int]

_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
_BOX = re.compile(r"\\boxed\s*\{")
_NUMBER_OR_VERDICT = re.compile(
    r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:[./]\d+)?|\b(?:yes|no)\b", re.IGNORECASE
)
_STATED = re.compile(r"\banswer(?: is\b:?|:)\**\s*(\S.*?)(?=[.!?](?:\s|$)|\n|$)", re.IGNORECASE)
_SENTENCE = re.compile(r"\S.*?(?:[.!?]+(?=\s|$)|[\u3002\uff01\uff1f]|(?=\n)|$)")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_SENTENCE_ENDS = (".", "!", "\u3002", "\uff01")
_MIN_RESTATED_WORDS = 4


def matched(text: str, pattern: str | re.Pattern[str]) -> Span | None:
    """The last match that is not blank, or its first group."""
    spans = (match.span(min(1, match.re.groups)) for match in re.finditer(pattern, text))
    return _last(text, spans)


def marked(text: str) -> Span | None:
    """The last answer in answer tags, or else in `\\boxed{}`."""
    return matched(text, _TAGGED) or _last(text, _boxes(text))


def by_rule(text: str) -> Span | None:
    """The last number or yes/no, as CoT-decoding takes it."""
    return matched(text, _NUMBER_OR_VERDICT)


def concluded(text: str, question: str, *, is_cut_off: bool) -> Span | None:
    """What the text calls its answer, or else its last statement."""
    statements = [
        match.span()
        for match in _SENTENCE.finditer(text)
        if has_substance(match[0])
        and not match[0].endswith(_QUESTION_MARKS)
        and without_restatement(match[0], question)
    ]
    stated = matched(text, _STATED)
    if is_cut_off and not text.rstrip(" ").endswith((*_SENTENCE_ENDS, "\n")):
        whole = len(text.rstrip())
        stated = stated if stated and stated[1] < whole else None
        statements = [span for span in statements if span[1] < whole]
    return stated or _last(text, statements)


def has_substance(text: str) -> bool:
    """Neither bare markup, such as `$$`, nor a lead-in that ends with a colon."""
    words = re.sub(r"\\[a-z]*|</?[a-z]+>|```\w*", "", text)
    return any(map(str.isalnum, words)) and not text.rstrip(" *\n").endswith(":")


def without_restatement(answer: str, question: str) -> str:
    """Drops the answer's opening sentences if they only ask the question again."""
    answer = re.sub(r"^(Q|Question):\s*", "", answer)
    sentences = _SENTENCE.findall(question)
    asked = [_words(s) for s in sentences if s.endswith(_QUESTION_MARKS)] or [_words(question)]
    end = 0
    for sentence in _SENTENCE.finditer(answer):
        words = _words(answer[: sentence.end()])
        own = _words(sentence[0])
        # A word problem's opening statements count once the copy has run on into the next.
        copies_the_opening = sentence.start() > 0 and _words(question)[: len(words)] == words
        if copies_the_opening or any(_asks_again(sentence[0], own, ask) for ask in asked):
            end = sentence.end()
    return answer[end:].strip()


def _asks_again(sentence: str, words: list[str], asked: list[str]) -> bool:
    if sentence.endswith(_QUESTION_MARKS):
        return 2 * len(set(words) & set(asked)) > len(set(words))
    return words == asked or (len(words) >= _MIN_RESTATED_WORDS and asked[: len(words)] == words)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _boxes(text: str) -> Iterator[Span]:
    for box in _BOX.finditer(text):
        depth = 1
        for end in range(box.end(), len(text)):
            depth += {"{": 1, "}": -1}.get(text[end], 0)
            if not depth:
                yield box.end(), end
                break


def _last(text: str, spans: Iterable[Span]) -> Span | None:
    """The last span that is not blank, less the whitespace around it."""
    for start, end in reversed(list(spans)):
        if found := text[start:end].strip():
            start = text.index(found, start)
            return start, start + len(found)
    return None
