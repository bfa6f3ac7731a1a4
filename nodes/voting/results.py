"""The evidence in a vote on what code does. It needs no model, and runs nothing."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from .candidate import Candidate, Record
from .tally import tally

WEIGHT_OF_NOTHING = 0.1
"""What is left of the weight of code that finds nothing, as a wrong column or value often does."""
_WEIGHT_WITHOUT_A_WORD = 1 / 3
_TOKENS_AT_FULL_WEIGHT = 8


def were_executed(records: Sequence[Record]) -> bool:
    return any("execution" in record for record in records)


def tempering(records: Sequence[Record]) -> float:
    """Returns the power to which each probability is raised, by the length of the first code.

    Long code has many ways to say the same, so its probability says less than agreement does.
    """
    lengths = (one["execution"]["length"] for one in records if "execution" in one)
    return _TOKENS_AT_FULL_WEIGHT / max(next(lengths, 0), _TOKENS_AT_FULL_WEIGHT)


def chances(records: Sequence[Record]) -> list[float]:
    """Returns the tempered probability of each record's code, and 0 where there is none."""
    power, executions = tempering(records), (one.get("execution") for one in records)
    return [math.exp(power * one["log_prob"]) if one else 0.0 for one in executions]


def shares(weights: Sequence[float]) -> list[float]:
    """Scales weights to a sum of at most 1. What is left belongs to code that was not tried."""
    total = max(1.0, sum(weights))
    return [weight / total for weight in weights]


def by_result(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Makes code with equal results agree, and takes the vote from code that raised.

    Code counts for less if its result is empty, and for each word of the request that it leaves
    out beside the code that uses most. Dropping or turning a filter is an easy way to get rows, so
    code beats the model's own empty result only if it has a name or a string that that one lacks.
    """
    executions = [one.record.get("execution") for one in candidates]
    own = executions[0] if executions else None
    found_nothing = _names(candidates[0]) if own and own["is_empty"] else set[str]()
    most = max((one["words_used"] for one in executions if one), default=0)

    def weighed(candidate: Candidate, execution: Record | None) -> Candidate:
        if not execution or execution["error"] is not None:
            return replace(candidate, key=None, weight=0.0)
        weight = candidate.weight * _WEIGHT_WITHOUT_A_WORD ** (most - execution["words_used"])
        only_loosens = found_nothing and _names(candidate) <= found_nothing
        weight *= WEIGHT_OF_NOTHING if execution["is_empty"] or only_loosens else 1.0
        return replace(candidate, key=execution["outcome"], weight=weight)

    return list(map(weighed, candidates, executions))


def _names(candidate: Candidate) -> set[str]:
    return set(re.findall(r"'[^']*'|[^\W\d]\w*", candidate.record["answer"]))


def hides_an_error(candidates: Sequence[Candidate]) -> bool:
    """Tells whether the model's own code raised, and the vote would put an empty result in place.

    That is how a wrong repair looks, and the user is better off with the error. Only a verifier's
    pass overrules this.
    """
    own, ranking = candidates[0].record.get("execution"), tally(candidates)
    if not (own and own["error"] is not None and ranking):
        return False
    winner = candidates[ranking[0].leader]
    return winner.record["execution"]["is_empty"] and winner.score != 1


def counted_by_result(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Returns the candidates of the final vote. If none has a key, the model's own code stands."""
    weighed = by_result(candidates)
    return [replace(one, key=None) for one in weighed] if hides_an_error(weighed) else weighed
