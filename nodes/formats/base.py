"""The interface of an answer format, and the types that it takes and returns."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ...llm_backends import Token
from ..decoding.generate import new_transcript, write
from ..decoding.transcript import Pieces, Transcript
from ..decoding.valleys import geometric_mean
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import FormatName, Update
from ..text import Span
from .leaves import Leaf
from .schema.faults import Fault

Extractor = Callable[[str], str | Awaitable[str | None] | None]
IsWording = Callable[[int, str], bool]
"""Given an offset in a reply and another token's text, says whether that would only reword it."""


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
    span: Span | None = None
    written: Transcript | None = None
    generated_tokens: int = 0

    @property
    def probs(self) -> list[float]:
        """The probabilities of its tokens, if it is a reply to the answer template."""
        return self.written.probs[self.tokens_in(self.written.pieces)] if self.written else []

    def tokens_in(self, pieces: Sequence[str]) -> slice:
        """Returns the answer's tokens, given the pieces of the text that `span` refers to."""
        if not self.span:
            return slice(None if self.written else 0)
        first, last = self.span
        extents = enumerate(pairwise(Pieces(pieces).offsets))
        inside = [index for index, (start, end) in extents if start < last and end > first]
        return slice(inside[0], inside[-1] + 1) if inside else slice(0)


class CutOffError(ValueError):
    """The token limit ended every attempt before its call or object was complete."""

    reply: Any = None
    """In a conversation, a reply with the finish reason "length", and without the fragment."""


@dataclass(frozen=True)
class Start:
    """A way to begin an answer."""

    tokens: Sequence[Token] = ()
    chance: float = 1.0
    """The probability of the decision that it rests on, such as to call a tool."""
    is_constrained: bool = False
    """Whether the text is held to the answer's form: by a grammar, or inside a code fence."""


class AnswerFormat:
    """Constrains, extracts, compares and renders one kind of answer.

    The defaults suit free text, where the answer is everything that the model writes.
    """

    name: FormatName
    must_be_whole = False
    """Whether a run without a finished answer is an error."""
    follows_reasoning = False
    """Whether the model reasons first, and the answer is then extracted from that text."""
    is_voted_on = False
    """Whether separate paths often give equal answers, so that a vote is informative."""
    calls_tools = False
    has_parts = True
    """Whether a repair can keep the answer's beginning and rewrite the rest."""
    can_be_informed = True
    """Whether a repair may show the model the verifier's message."""
    opening = ""
    """A prefill that leads the model straight into the answer, such as a code fence."""

    def check(self, run: Run[Any]) -> None:
        """Raises ValueError if the settings ask for what cannot be given. It may block."""

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        """Lists the ways to begin after the prompt, best first."""
        return [Start()]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        """Has the model complete `start`. `options` go into the request."""
        text = new_transcript(run, [], run.settings.token_limit)
        await write(run, text.replay(start.tokens), label, **options)
        return text

    async def trial(self, run: Run[Any], start: Start, least: float) -> tuple[float, int]:
        """Returns the probability of the whole answer that `start` leads to, and the tokens spent.

        It gives up once that is below `least`. Only a format that `must_be_whole` is asked.
        """
        return start.chance, 0

    async def extract(self, run: Run[Any], reasoning: Reasoning) -> Answer:
        """Takes the answer from what the model wrote. Its text is blank if there is none."""
        text = reasoning.text
        return Answer(self.read(run, text, reasoning.is_cut_off), (0, len(text)))

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        """Finds the answer without the model."""
        return text.strip()

    def region(self, run: Run[Any], text: str) -> Span | None:
        """Returns the span of the answer in a reply, such as its code block, if it has one."""
        return 0, len(text)

    def wording(self, run: Run[Any], text: str) -> IsWording:
        """Returns a test for forks that would not change what the answer does."""
        return lambda offset, other: False

    def asides(self, text: str) -> list[Span]:
        """Lists the parts of a reply's answer that have no effect, such as comments."""
        return []

    def misfit(self, run: Run[Any], text: str) -> Fault | None:
        """Says where and why a finished text does not fit its schema. It may block."""
        return None

    def fault(self, run: Run[Any], text: str) -> Fault | None:
        """Like `misfit`, but also checks the strings that must be quotations. It may block."""
        return None

    def leaves(self, run: Run[Any], text: str) -> list[Leaf]:
        """Lists the scalar values in a finished text; none if it does not fit its schema."""
        return []

    def is_in_words(self, run: Run[Any], text: str) -> bool:
        """Tells whether a text is a reply in words, whose facts can be looked up."""
        return False

    def fallback(self, written: str) -> str:
        """Returns what to report as the answer when no path or round has one."""
        return "" if self.must_be_whole else written.strip()

    def is_missing(self, answer: str, written: str, is_cut_off: bool) -> bool:
        """Tells whether a run that ends with this answer and text is an error."""
        return self.must_be_whole and not answer

    def same(self, first: str, second: str) -> bool:
        """Tells whether two answers differ only in form."""
        return first == second

    def probability(self, probs: Sequence[float], start: Start) -> float:
        """Measures how sure the model was of a text. Free text is measured by the token."""
        return start.chance * geometric_mean(probs)

    def render(self, run: Run[Any], answer: str, written: str) -> tuple[str, str]:
        """Returns the text of the reply to a conversation, and its reasoning block."""
        return answer, ""

    def outputs(self, run: Run[Any], answer: str, written: str) -> Update:
        """Returns the output keys `parsed` and `tool_calls`."""
        return {"parsed": None, "tool_calls": []}


class Text(AnswerFormat):
    """Conversation and open writing: the model's own reply, with nothing appended."""

    name = "text"

    def is_in_words(self, run: Run[Any], text: str) -> bool:
        return True
