"""Puts the untried forks of all rounds in the order in which to try them. No model runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, takewhile
from operator import attrgetter

from .....llm_backends import Token
from ....decoding.forks import Fork
from ....decoding.generate import derive_seed
from ....formats.answer_forks import Choices
from ....text.extraction import Span
from ...state import Move, score_of
from .replies import Played

# A name may be wrong for a cause elsewhere, such as a missing join. So after this many tries, or
# if a guess has brought the error about, a name is changed only for a likely one.
_TRIES_AT_A_NAME, _LIKELY = 2, 0.05
_WEIGHT_OF_A_FULL_SCORE = 100
_PLACE = attrgetter("place")
_ROUNDS_SEARCHED = 16


@dataclass(frozen=True)
class Lead:
    """A way to begin the next reply."""

    move: Move
    tokens: Sequence[Token]
    weight: float = 1.0
    """How much its own forks will count."""
    was_pointed_at: bool = False

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]

    @property
    def key(self) -> int:
        return derive_seed(self.ids)


def ranked_leads(rounds: Sequence[Played], fresh: Lead, *, stays: bool) -> Iterator[Lead]:
    """Yields the untried forks where the last verdict points, and then the likeliest anywhere.

    If it `stays`, the fault can only be where the verdict points, as in an object's field.
    """
    searched = [*rounds[:-_ROUNDS_SEARCHED][:1], *rounds[-_ROUNDS_SEARCHED:]]
    seen, latest = {key for one in rounds for key in one.reply["passed_over"]}, rounds[-1]
    is_a_guess = latest.round.get("move") == "repair" and not latest.reply["was_pointed_at"]
    vain = len([*takewhile(lambda one: one.reply["was_pointed_at"], reversed(rounds))])
    floor = _LIKELY if not stays and (is_a_guess or vain >= _TRIES_AT_A_NAME) else 0.0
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


def _pointed(rounds: Sequence[Played], floor: float) -> Iterator[Lead]:
    """Forks at each span that the last verdict names. Earlier tries at that span count too."""

    def before(played: Played, span: Span) -> list[int]:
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


def _likeliest(rounds: Sequence[Played], fresh: Lead) -> Iterator[Lead]:
    """Yields forks by the probability of all the choices that matter, up to and with their own.

    That favours early ones. But the first retry, which is the cheapest, is at the least sure token.
    """
    found = [(fresh.weight, fresh)] if fresh.tokens and len(rounds) > 1 else []
    for played in rounds:
        worth = _WEIGHT_OF_A_FULL_SCORE ** score_of(played.round)
        reached, own = played.reply["weight"], played.reply["given"]
        forks = sorted((f for f in played.choices.open_ones() if f.place >= own), key=_PLACE)
        for place, group in groupby(forks, key=_PLACE):
            here = list(group)
            for fork in here:
                lead = Lead("repair", fork.tokens, reached * fork.token.prob)
                found.append((lead.weight * worth if len(rounds) > 1 else fork.token.prob, lead))
            taken = played.reply["probs"][place]
            reached *= taken / (taken + sum(fork.token.prob for fork in here))
    yield from (lead for _, lead in sorted(found, key=lambda pair: -pair[0]))
