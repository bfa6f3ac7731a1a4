"""What the nodes need to know about a kind of answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...llm_backends import Token
from ..decoding.generate import new_transcript, replayed, write
from ..decoding.transcript import Transcript
from ..decoding.valleys import geometric_mean
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import FormatName, Update
from ..text.extraction import Span
from .answer import Answer, Reasoning
from .cosmetic_tokens import IsWording
from .leaves import Leaf
from .schema.faults import Fault


class CutOffError(ValueError):
    """The token limit ended every attempt before its call or object was whole."""

    reply: Any = None
    """In a conversation, a message that says so, with nothing of the call or the object."""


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
    """Whether separate paths often give equal answers, so that a vote tells something."""
    calls_tools = False
    has_parts = True
    """Whether a part of an answer can be written again, while what is before it stays."""
    blind_repairs = 0
    """How many repairs come before each in which the model is shown the verifier's message."""
    opening = ""
    """What leads the model straight into such an answer, where no grammar does."""

    def check(self, run: Run[Any]) -> None:
        """Raises ValueError if the settings ask for what cannot be given. It may block."""

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        """Lists the ways to begin after the prompt, best first."""
        return [Start()]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        """Has the model complete `start`. `options` go into the request."""
        text = new_transcript(run, [], run.settings.max_new_tokens)
        await write(run, replayed(text, start.tokens), label, **options)
        return text

    async def extract(self, run: Run[Any], reasoning: Reasoning) -> Answer:
        """Takes the answer from what the model wrote. Its text is blank if there is none."""
        text = reasoning.text
        return Answer(self.read(run, text, reasoning.is_cut_off), (0, len(text)))

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        """Finds the answer without the model."""
        return text.strip()

    def region(self, run: Run[Any], text: str) -> Span | None:
        """Finds the part of a reply, if any, in which a fork keeps to the answer's form."""
        return 0, len(text)

    def wording(self, run: Run[Any], text: str) -> IsWording:
        """Returns a test for the choices in a reply that cannot change what its answer does."""
        return lambda offset, other: False

    def misfit(self, run: Run[Any], text: str) -> Fault | None:
        """Says where and why a finished text does not fit its schema. It may block."""
        return None

    def fault(self, run: Run[Any], text: str) -> Fault | None:
        """Finds a misfit, or else a string that must be a quotation and is none. It may block."""
        for leaf in self.leaves(run, text):
            if leaf.is_misquoted(run.task):
                cause = f"at {leaf.pointer or 'the top level'}, {leaf.value!r:.300} is no quotation"
                return Fault(cause, leaf.start, leaf.end)
        return self.misfit(run, text)

    def leaves(self, run: Run[Any], text: str) -> list[Leaf]:
        """Lists the single values in a finished text; none if it does not fit its schema."""
        return []

    def is_in_words(self, run: Run[Any], text: str) -> bool:
        """Tells whether a text is a reply in words, whose facts can be looked up."""
        return False

    def fallback(self, written: str) -> str:
        """Returns what stands for the answer when no path or round has one."""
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
