"""The untried forks of code that has been run: which to try next, and whether any is worth it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, repeat
from operator import mul
from typing import Any

from ..decoding.forks import MIN_FORK_CHANCE, Fork
from ..decoding.generate import derive_seed
from ..formats.answer_forks import Choices, meaning_of, opening_of
from ..formats.error_location import spans_pointed_at
from ..runtime.run import Run
from ..voting.candidate import Candidate, Record
from ..voting.results import WEIGHT_OF_NOTHING, by_result, chances, tempering
from ..voting.tally import tally


class Frontier:
    """Ranks forks by the probability of their code so far, which bounds their weight."""

    def __init__(self, run: Run[Any], passed_over: Collection[int] = ()) -> None:
        """`passed_over` has the hashes, by `derive_seed`, of forks that were tried and not kept."""
        self._run, self._tried, self._passed_over = run, list[list[int]](), passed_over
        self._forks: list[Fork] = []
        self._if_faulty: dict[int, float] = {}
        self._has_a_result = self._own_failed = False

    def add(self, choices: Choices, given: int, answer: str, fault: str | None) -> list[Fork]:
        """Takes in a reply that began with `given` tokens, and returns its new forks.

        `fault` is the message of an error or of a verifier, and None if the code is acceptable.
        """
        text, is_first = choices.text, not self._tried
        self._tried.append([token.id for token in text.received])
        self._own_failed |= is_first and not (answer and fault is None)
        self._has_a_result |= bool(answer) and fault is None
        meaning = meaning_of(self._run, text.pieces, text.probs_with_end)
        before = list(accumulate(meaning.probs, mul, initial=1.0))
        spans = spans_pointed_at(fault, text.text, answer) if fault and answer else []
        at_fault = choices.changing(spans[0]) if spans else []
        past_fault = choices.places(spans[0]).stop if spans else len(before)
        found, pointed = list[Fork](), {(fork.place, fork.rank) for fork in at_fault}
        others = (f for f in choices.deciding(meaning) if (f.place, f.rank) not in pointed)
        for fork in (*at_fault, *others):
            if fork.place >= given:
                # A later fork keeps the faulty part, which only rarely is then right.
                kept = WEIGHT_OF_NOTHING if fork.place >= past_fault else 1.0
                found.append(replace(fork, chance=before[fork.place] * fork.token.prob * kept))
                if (fork.place, fork.rank) in pointed:
                    rest = max(1 - fork.source[fork.place].prob, fork.token.prob)
                    self._if_faulty[id(found[-1])] = found[-1].chance / rest
        if is_first and not answer:  # a refusal, so the model is led into a block
            *start, last = opening_of(self._run)
            found.append(Fork(start, len(start), 1, last))
        found = [fork for fork in found if not self._is_tried(fork)]
        self._forks += found
        return found

    def promise(self, fork: Fork) -> float:
        """Ranks a fork. Until some code runs, a token that an error names counts as wrong."""
        if not self._has_a_result:
            return self._if_faulty.get(id(fork), fork.chance)
        # An unlikely token must not replace code that runs, even if that finds nothing.
        return fork.chance if fork.token.prob >= MIN_FORK_CHANCE or self._own_failed else 0.0

    def untried(self) -> list[Fork]:
        """Lists the forks that no reply begins with, best first."""
        return sorted(
            (f for f in self._forks if not self._is_tried(f)), key=self.promise, reverse=True
        )

    def worth_trying(self, records: Sequence[Record], scores: Iterable[float | None]) -> list[Fork]:
        """Lists the untried forks that could overtake the leading result.

        While no code has a result that the verifier's `scores` pass, that is all of them.
        """
        voters = map(Candidate, records, repeat(None), chances(records), scores)
        ranking = tally([one for one in by_result(list(voters)) if one.score in (None, 1)])
        if not ranking:
            return self.untried()
        lead = ranking[0].weight - sum(group.weight for group in ranking[1:2])
        power = tempering(records)
        return [fork for fork in self.untried() if self.promise(fork) ** power > lead]

    def _is_tried(self, fork: Fork) -> bool:
        begun = [token.id for token in fork.tokens]
        is_passed_over = bool(self._passed_over) and derive_seed(begun) in self._passed_over
        return is_passed_over or any(ids[: len(begun)] == begun for ids in self._tried)
