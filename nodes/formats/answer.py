"""The types that extraction takes and gives."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ...llm_backends import Token
from ..decoding.transcript import Transcript
from ..runtime.events import Label
from ..text import extraction as spans

Extractor = Callable[[str], str | Awaitable[str | None] | None]


@dataclass(frozen=True)
class Reasoning:
    """What the model wrote before an answer is taken from it.

    `text` is the part that is searched for the answer. `token_ids` is all that follows the prompt.
    """

    text: str
    token_ids: Sequence[int]
    is_cut_off: bool
    label: Label
    """Names its path or round in the stream."""
    answer_start: Sequence[Token] = ()
    """The tokens with which a reply to the answer template must begin."""


@dataclass(frozen=True)
class Answer:
    """An answer extracted from a path or a round.

    `span` locates it in `written`, the reply to the answer template, or in the reasoning when no
    template was used.
    """

    text: str
    span: spans.Span | None = None
    written: Transcript | None = None
    generated_tokens: int = 0

    @property
    def probs(self) -> list[float]:
        """The probabilities of its tokens, if the template drew it out."""
        return self.written.probs[self.tokens_in(self.written.pieces)] if self.written else []

    def tokens_in(self, pieces: Sequence[str]) -> slice:
        """Finds which of the tokens of the text that `span` refers to spell the answer."""
        if not self.span:
            return slice(None if self.written else 0)
        first, last = self.span
        extents = enumerate(pairwise([0, *accumulate(map(len, pieces))]))
        inside = [index for index, (start, end) in extents if start < last and end > first]
        return slice(inside[0], inside[-1] + 1) if inside else slice(0)
