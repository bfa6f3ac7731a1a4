"""Scores candidate texts for one value by teacher forcing."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..decoding.forks import shared_length
from ..decoding.score import top_tokens
from ..decoding.transcript import spelt
from ..formats.leaves import Leaf
from ..prompt.encode import asked_instead
from ..runtime.run import Run
from ..text import english
from ..text.words import word_count, words_of_a_name
from ..voting.selector.features import floored_log

Ids = tuple[int, ...]
NextTokens = list[tuple[str, float]]
"""The likeliest tokens at one place, as text, each with its probability."""

LINE_JOINS = (",", "\\n", ",\\n")
"""What a model may write where it copies across the end of a line."""
_TRAILING_MARKS = re.compile(r"[\W_]*\Z")
_ENDS_A_STRING = re.compile(r'[^\w"\\]*"')
_ENDS_A_NUMBER = re.compile(r"(?![\d.eE]|$)")
_QUESTION_MARK = re.compile(r"\?(?!\S)|[\uff1f\u061f]")


class Likelihood(NamedTuple):
    """Three log probabilities of a text as a value."""

    copy: float
    """Of its tokens, divided by the root of its length in words."""
    goes_on: float
    """That the value does not end sooner."""
    end: float
    """That the value ends there."""


class Scorer:
    """Scores texts as the value that follows `context` and `lead`, such as an opening quote.

    `read` runs the model, and the other methods look up what it found. A prefix that several texts
    share is read once.
    """

    def __init__(self, run: Run[Any], context: Sequence[int], lead: str) -> None:
        self._run, self._context, self._lead = run, context, lead
        self.ends_value = (_ENDS_A_STRING if lead.endswith('"') else _ENDS_A_NUMBER).match
        self._after: dict[Ids, NextTokens] = {}
        self._pieces: dict[int, str] = {}
        self._encoded: dict[str, Ids] = {}
        self.tokens_read = 0

    def fits(self, text: str) -> bool:
        return len(self._context) + len(self._ids(text)) < self._run.tokenizer.context_window

    async def read(self, texts: Iterable[str]) -> None:
        """Runs the model over the prefixes of `texts` that are still unknown, in one batch."""
        requests = []
        for ids in sorted(set(map(self._ids, texts)), key=lambda ids: (-len(ids), ids)):
            prefixes = (ids[:n] for n in range(shared_length(ids, self._ids("")), len(ids) + 1))
            if new := [prefix for prefix in prefixes if prefix not in self._after]:
                self._after |= {prefix: [] for prefix in new}
                requests.append(self._read(ids, len(new[0])))
        await self._run.gather(requests)

    def after(self, text: str) -> NextTokens:
        return self._after[self._ids(text)]

    def likelihood(self, text: str) -> Likelihood:
        ids, copy, goes_on = self._ids(text), 0.0, 0.0
        first = shared_length(ids, self._ids(""))
        for place in range(first, len(ids)):
            tokens, piece = self._after[ids[:place]], self._piece(ids[place])
            # A token counts in any case and spacing, and so does a line's end in place of a space.
            same = {one for one, _ in tokens if one.strip().lower() == piece.strip().lower()}
            copy += _log_total(tokens, same.union(LINE_JOINS) if piece.startswith(" ") else same)
            if place > first:
                goes_on += floored_log(1 - sum(p for one, p in tokens if self.ends_value(one)))
        tokens, marks = self.after(text), text[len(_TRAILING_MARKS.sub("", text)) :].strip()
        ends = {one for one, _ in tokens if self.ends_value(one) or one.strip() == marks != ""}
        return Likelihood(copy / max(1, word_count(text)) ** 0.5, goes_on, _log_total(tokens, ends))

    async def _read(self, ids: Ids, known: int) -> None:
        steps = await top_tokens(self._run, [*self._context, *ids[:known]], ids[known:])
        self.tokens_read += len(steps)
        for place, likeliest in enumerate(steps, known):
            self._after[ids[:place]] = [(self._piece(t.id), t.prob) for t in likeliest]

    def _ids(self, text: str) -> Ids:
        """Encodes a text up to its last letter or digit. Later marks merge with the last quote."""
        if text not in self._encoded:
            whole = self._lead + _TRAILING_MARKS.sub("", text)
            self._encoded[text] = tuple(spelt(self._run.tokenizer, whole) if whole else ())
        return self._encoded[text]

    def _piece(self, token: int) -> str:
        if token not in self._pieces:
            decode, last = self._run.tokenizer.decode, list(self._context[-1:])
            self._pieces[token] = decode([*last, token])[len(decode(last)) :]
        return self._pieces[token]


def _log_total(tokens: NextTokens, chosen: set[str]) -> float:
    """Sums the probabilities of `chosen`, but gives at least half that of the last token."""
    return floored_log(max(math.fsum(p for one, p in tokens if one in chosen), tokens[-1][1] / 2))


def question_scorer(run: Run[Any], leaf: Leaf) -> Scorer | None:
    """Scores a value as the reply to "What is the <field's name>?", a second opinion.

    Returns None for a list's item or a call's argument, whose name does not identify it, and if
    the user has asked a question, which the value must answer instead.
    """
    is_named = leaf.path and all(isinstance(step, str) for step in leaf.path)
    if not is_named or _QUESTION_MARK.search(run.task["question"]):
        return None
    name = " ".join(words_of_a_name(" ".join(map(str, leaf.path))))
    described = leaf.description and f" ({leaf.description})"
    if not (prompt := asked_instead(run, english.FIELD_QUESTION.format(name) + described)):
        return None
    prompt += spelt(run.tokenizer, f"The {name} is")
    return Scorer(run, prompt, ' "' if isinstance(leaf.value, str) else " ")
