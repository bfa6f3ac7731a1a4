"""Keeps each round's reply with the tokens that it nearly had, so that any round can be forked."""

from dataclasses import dataclass
from functools import cached_property

from .....llm_backends import Token
from ....decoding.generate import replayed
from ....decoding.transcript import FinishReason, Transcript
from ....formats.answer_forks import Choices
from ....formats.error_location import spans_pointed_at
from ....text.extraction import Span
from ...state import Reply, Round
from ...strategies import RecRollRun

# Any place may be pointed at, so each keeps its best few, however unlikely.
_ALWAYS_KEPT, _LEAST_KEPT = 4, 0.001


def stored(text: Transcript) -> Reply:
    tokens = [*text.tokens, *text.end]
    others = [
        [one for rank, one in enumerate(token.alternatives) if _is_kept(rank, one)]
        for token in tokens
    ]
    return Reply(
        token_ids=[token.id for token in tokens],
        probs=[token.prob for token in tokens],
        other_ids=[[token.id for token in row] for row in others],
        other_probs=[[token.prob for token in row] for row in others],
        given=0,
        weight=1.0,
        was_pointed_at=False,
        passed_over=[],
        shown="",
    )


def _is_kept(rank: int, token: Token) -> bool:
    return token.prob > (0 if rank < _ALWAYS_KEPT else _LEAST_KEPT)


def restored(run: RecRollRun, reply: Reply, finish_reason: FinishReason) -> Transcript:
    columns = reply["token_ids"], reply["probs"], reply["other_ids"], reply["other_probs"]
    tokens = [
        Token(id, prob, 0.0, tuple(Token(*other, 0.0) for other in zip(ids, probs, strict=True)))
        for id, prob, ids, probs in zip(*columns, strict=True)
    ]
    text = replayed(Transcript(run.tokenizer, run.task["token_ids"], max_tokens=0), tokens)
    text.finish_reason = finish_reason
    return text


@dataclass(frozen=True)
class Played:
    """A round that has a reply, read for its choices and for where its verdict points."""

    run: RecRollRun
    round: Round
    reply: Reply
    named: Span | None = None
    """The part that the verifier or a person has named by its segment."""

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.run, restored(self.run, self.reply, self.round["finish_reason"]))

    @property
    def message(self) -> str:
        return self.round["verdict"]["message"].strip() if self.round["verdict"] else ""

    @cached_property
    def spans(self) -> list[Span]:
        if not (answer := self.round["answer"]):
            return []
        found = spans_pointed_at(self.message, self.choices.text.text, answer)
        if not (named := self.named):
            return found
        return [span for span in found if named[0] <= span[0] < named[1]] or [named]
