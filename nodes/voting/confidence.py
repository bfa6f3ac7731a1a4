"""Estimates the chance that an answer or a field is right.

It is one logistic regression for every kind of answer. `benchmarks/confidence.py` fits it.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from ..decoding.transcript import Pieces
from ..decoding.valleys import geometric_mean
from ..formats import format_of
from ..runtime.state import Field
from ..text import numbers
from ..text.words import asking_part, unused_numbers
from .candidate import Record
from .selector.features import Features, floored_log, log_odds, logistic
from .vote import Vote

WEIGHTS = {
    "bias": 0.35,
    "share": 0.45,
    "backers": 1.65,
    "dissenters": -0.15,
    "wording": 1.8,
    "sureness": 0.45,
    "leaves_out_a_number": -2.4,
    "has_a_wrong_sum": -2.05,
    "was_run": 1.2,
    "second_opinion": 0.4,
    # Of an answer from passages: see `sources.citations`.
    "is_cited": -2.1,
    "gain": 0.6,
    "least_expected": 0.15,
    "check": 0.25,
    "quotes": 2.3,
    "doubt": -0.25,
    "invents": -2.05,
}
# These are set and not fitted. A verifier is taken to pass one wrong answer in ten.
_PRIOR_WEIGHTS = {
    **{"is_verified": math.log(10), "thought_is_sure": 1.5},
    **{"claims_falsely": -4.0, "swaps_a_name": -3.0, "is_invented": -1.5},
}
_ALL_WEIGHTS = WEIGHTS | _PRIOR_WEIGHTS
_MAX_SHARE = 0.995


def chance_of_answer(vote: Vote, task: Record) -> float:
    """Returns the chance that a vote's winner is right, which is 0 if it has none."""
    if not (vote.backers and vote.share):
        return 0.0
    winner = vote.candidates[vote.leader]
    record, evidence = winner.record, answer_evidence(vote, task)
    if "inner_confidence" in record:  # a graph has weighed this round, and only the checks are new
        own = record["inner_confidence"] * (1.0 if vote.basis == "own" else vote.share)
        new = {
            name: evidence[name] for name in {"is_verified", *task.get("checks", ())} & {*evidence}
        }
        chance = logistic(log_odds(own, _MAX_SHARE) + _log_odds_of(new))
    else:
        chance = logistic(_log_odds_of(evidence))
    fields = with_chances(record.get("evidence", {}).get("fields", {}), record).values()
    # A whole is no likelier than any part, unless the verifier has passed it.
    limits = [one["confidence"] for one in fields] if winner.score is None else [winner.score]
    return min([chance, *limits])


def with_chances(fields: Mapping[str, Field], winner: Record) -> dict[str, Field]:
    """Turns the winner's fields' shares into chances. Those that a selector has judged stay."""
    evidence = evidence_by_field(fields, winner)

    def judged(pointer: str, field: Field) -> Field:
        if field["probability"] is not None:
            return field
        chance = logistic(_log_odds_of(evidence[pointer]))
        # The alternatives share what is left, and none overtakes the value.
        shares = [one["confidence"] for one in field["alternatives"]] or [0.0]
        left = (1 - chance) / max(1 - field["confidence"], 1 - chance)
        scale = min(left, chance / (max(shares) or 1.0))
        others: Any = [{**v, "confidence": v["confidence"] * scale} for v in field["alternatives"]]
        return {**field, "confidence": chance, "alternatives": others}

    return {pointer: judged(pointer, field) for pointer, field in fields.items()}


def _log_odds_of(evidence: Features) -> float:
    return math.fsum(_ALL_WEIGHTS[name] * size for name, size in evidence.items())


def answer_evidence(vote: Vote, task: Record) -> Features:
    winner, form = vote.candidates[vote.leader], format_of(task)
    record, share = winner.record, vote.share
    checks = {name: size for name, size in task.get("checks", {}).items() if name != "is_disputed"}
    # What is in doubt about such a reply is whether to call, or its source, and not its wording.
    is_cited = form.name == "text" and "is_cited" in checks
    is_a_reply = is_cited or (form.calls_tools and not record.get("evidence", {}).get("fields"))
    evidence = {
        "bias": 1.0,
        "wording": 0.0 if is_a_reply else _mean_log_prob(record),
        "was_run": float("execution" in record),
        "is_verified": float(winner.score == 1),
        **checks,
    }
    if form.follows_reasoning:
        voters = [one for one in vote.candidates if one.weight and one.key is not None]
        backers = [one.record for one in voters if one.key == winner.key] or [record]
        share *= len(backers) / (len(backers) + 1)  # one more path might have disagreed
        is_a_sum = bool(numbers.magnitudes(record["answer"]))
        text = record.get("kept_text", "") + record["text"]
        sure = [sureness(vote.question, one) for one in backers]
        evidence |= {
            # Paths that guess tend to guess alike, so each counts by how sure it was.
            "backers": math.log(max(1.0, sum(sure))),
            "dissenters": math.log1p(sum(one.key != winner.key for one in voters)),
            "sureness": fmean(map(floored_log, sure)),
            "has_a_wrong_sum": fmean(map(_has_a_wrong_sum, backers)),
            "leaves_out_a_number": float(is_a_sum and unused_numbers(text, vote.question) > 0),
            "thought_is_sure": float(any(one.get("is_sure") for one in backers)),
        }
    return evidence | {"share": 0.0 if is_cited else log_odds(share, _MAX_SHARE)}


def evidence_by_field(fields: Mapping[str, Field], winner: Record) -> dict[str, Features]:
    weighed, wording = winner.get("evidence", {}).get("candidates", {}), _mean_log_prob(winner)

    def of_field(pointer: str, field: Field) -> Features:
        same = (one for one in weighed.get(pointer, []) if one["value"] == field["value"])
        measures = next((one["measures"] for one in same), {})
        return {
            "bias": 1.0,
            "share": log_odds(field["confidence"], _MAX_SHARE),
            "wording": wording,
            # The value's log probability as the reply to a question for this field.
            "second_opinion": measures.get("asked_copy", 0.0),
            "is_invented": measures.get("is_invented", 0.0),
        }

    return {pointer: of_field(pointer, field) for pointer, field in fields.items()}


def _has_a_wrong_sum(record: Record) -> bool:
    return not all(one.holds for one in numbers.written_sums(record["text"]))


def _mean_log_prob(record: Record) -> float:
    """Leaves out the first token, whose rank may have been forced."""
    probs: Sequence[float] = record.get("probs", [])
    return fmean(map(floored_log, probs[1:] or [1.0]))


def sureness(question: str, path: Record) -> float:
    """Returns the probability of the answer's numbers, or else of its words, at first mention.

    A result that was worked out is near 1, and a guess far below. Later mentions, such as the one
    after the answer template, are copies, and always look certain.
    """
    terms = {term for term, _ in numbers.terms(path["answer"])}
    terms = {term for term in terms if term[0].isdigit()} or terms
    terms = terms - {term for term, _ in numbers.terms(asking_part(question))} or terms
    found: dict[str, float] = {}
    for part in ("", "answer_"):
        pieces, probs = Pieces(path.get(f"{part}tokens", [])), path.get(f"{part}probs", [])
        for term, (start, end) in numbers.terms(pieces.text):
            if term in terms and term not in found:
                found[term] = math.prod(
                    probs[pieces.token_at(start) : pieces.token_at(end - 1) + 1]
                )
    return geometric_mean(list(found.values())) if found else 1.0
