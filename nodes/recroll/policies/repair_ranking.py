"""Keeps each reply with the tokens that it nearly had, and ranks the forks of all rounds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

from ....llm_backends import Token
from ...decoding.forks import MIN_FORK_CHANCE, Fork
from ...decoding.generate import derive_seed
from ...decoding.transcript import FinishReason, Transcript
from ...formats.answer_forks import Choices
from ...formats.error_location import spans_pointed_at
from ...text import Span
from ..state import Move, Reply, Round, score_of
from ..strategies import RecRollRun
from .base import MAX_BREADTH, MAX_RETRIES

# The forks of a round count this many times more at a verifier's score of 1 than of 0.
_WEIGHT_OF_A_FULL_SCORE = 100


@dataclass(frozen=True)
class Lead:
    """A way to begin the next reply."""

    move: Move
    tokens: Sequence[Token] = ()
    weight: float = 1.0
    """How much its own forks will count."""
    was_pointed_at: bool = False
    seed: int | None = None
    """Given if the reply is to be sampled."""

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]

    @property
    def key(self) -> int:
        return derive_seed(self.ids)


def stored(text: Transcript, lead: Lead) -> Reply:
    """Returns a reply that began with `lead`, in the builtins that state holds."""
    tokens = [*text.tokens, *text.end]
    others = [[other for other in token.alternatives if other.prob] for token in tokens]
    return Reply(
        token_ids=[token.id for token in tokens],
        probs=[token.prob for token in tokens],
        other_ids=[[token.id for token in row] for row in others],
        other_probs=[[token.prob for token in row] for row in others],
        given=len(lead.tokens),
        weight=lead.weight,
        was_pointed_at=lead.was_pointed_at,
        passed_over=[],
        shown="",
    )


def restored(run: RecRollRun, reply: Reply, finish_reason: FinishReason) -> Transcript:
    columns = reply["token_ids"], reply["probs"], reply["other_ids"], reply["other_probs"]
    tokens = [
        Token(id, prob, 0.0, tuple(Token(*other, 0.0) for other in zip(ids, probs, strict=True)))
        for id, prob, ids, probs in zip(*columns, strict=True)
    ]
    return Transcript.finished(run.tokenizer, run.task["token_ids"], tokens, finish_reason)


@dataclass(frozen=True)
class PastReply:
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


def ranked_leads(rounds: Sequence[PastReply], fresh: Lead, *, is_located: bool) -> Iterator[Lead]:
    """Yields the untried forks where the last verdict points, and then the likeliest anywhere.

    `is_located` says that the fault can only be where the verdict points, as in an object's field.
    """
    searched = [*rounds[:-MAX_BREADTH][:1], *rounds[-MAX_BREADTH:]]
    seen, latest = {key for one in rounds for key in one.reply["passed_over"]}, rounds[-1]
    # A name may be wrong for a cause elsewhere, such as a missing join. So after a few tries, or
    # if a guess has brought the error about, a name is changed only for a likely one.
    is_a_guess = latest.round.get("move") == "repair" and not latest.reply["was_pointed_at"]
    is_stuck = all(one.reply["was_pointed_at"] for one in rounds[-MAX_RETRIES:])
    floor = MIN_FORK_CHANCE if not is_located and (is_a_guess or is_stuck) else 0.0
    for lead in chain(_pointed(searched, floor), _likeliest(searched, fresh)):
        ids = lead.ids
        is_tried = any(played.reply["token_ids"][: len(ids)] == ids for played in rounds)
        if not is_tried and lead.key not in seen:
            seen.add(lead.key)
            yield lead


def within(choices: Choices, span: Span) -> list[tuple[float, Fork]]:
    """Gives each fork that changes `span` its probability, once the text before it is given."""
    first, probs = choices.places(span).start, choices.text.probs
    return [
        (math.prod(probs[first : fork.place]) * fork.token.prob, fork)
        for fork in choices.changing(span)
    ]


def _pointed(rounds: Sequence[PastReply], floor: float) -> Iterator[Lead]:
    """Forks at each span that the last verdict names. Earlier tries at that span count too."""

    def before(played: PastReply, span: Span) -> list[int]:
        return played.reply["token_ids"][: played.choices.places(span).start]

    latest, found = rounds[-1], list[tuple[float, Fork]]()
    for order, named in enumerate(latest.spans, start=1):
        here = [
            pair
            for played in rounds
            for span in played.spans
            if before(played, span) == before(latest, named)
            for pair in within(played.choices, span)
        ]
        total = sum({(fork.place, fork.token.id): chance for chance, fork in here}.values())
        # A fork in a later span would leave the first as it is.
        found += [(chance / total / order**2, fork) for chance, fork in here if chance > floor]
    for share, fork in sorted(found, key=lambda pair: -pair[0]):
        yield Lead("repair", fork.tokens, latest.reply["weight"] * share, was_pointed_at=True)


def _likeliest(rounds: Sequence[PastReply], fresh: Lead) -> Iterator[Lead]:
    """Yields forks by the probability of all the choices that matter, up to and with their own.

    That favours early ones. But the first retry, which is the cheapest, is at the least sure token.
    """
    found = [(fresh.weight, fresh)] if fresh.tokens and len(rounds) > 1 else []
    for played in rounds:
        worth = _WEIGHT_OF_A_FULL_SCORE ** score_of(played.round)
        reached, own = played.reply["weight"], played.reply["given"]
        forks = (fork for fork in played.choices.meaningful() if fork.place >= own)
        for place, group in groupby(forks, key=lambda fork: fork.place):
            here = list(group)
            for fork in here:
                lead = Lead("repair", fork.tokens, reached * fork.token.prob)
                found.append((lead.weight * worth if len(rounds) > 1 else fork.token.prob, lead))
            taken = played.reply["probs"][place]
            reached *= taken / (taken + sum(fork.token.prob for fork in here))
    yield from (lead for _, lead in sorted(found, key=lambda pair: -pair[0]))
