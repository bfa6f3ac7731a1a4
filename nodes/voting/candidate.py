"""What a vote is among: GCoT's paths, RecRoll's rounds, or the values of one field."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Record = Mapping[str, Any]
"""A path, a round or a value, as the state stores it."""


@dataclass(frozen=True)
class Candidate:
    """A record with its evidence. Evidence either scales `weight`, or decides the `key`."""

    record: Record
    key: Hashable
    """Candidates with equal keys agree, and pool their weight. It is None without an answer."""
    weight: float = 1.0
    score: float | None = None
    """The verifier's score, if it was asked."""
    voter: Hashable = None
    """Candidates that agree and have the same voter count once, by the heaviest."""


def path_candidate(path: Record) -> Candidate:
    return Candidate(path, path["cluster"], path["weight"], path["verifier_score"])


def round_candidate(played: Record, key: Hashable, weight: float) -> Candidate:
    return Candidate(played, key, weight, played["verdict"] and played["verdict"]["score"])


def is_a_repeat(record: Record, records: Sequence[Record]) -> bool:
    """Tells whether a fork by hand only wrote an earlier text again, which is no second vote."""

    def text(one: Record) -> str:
        return one.get("kept_text", "") + one["text"]

    return "given" in record and record is not next(r for r in records if text(r) == text(record))


def candidates_of(output: Record) -> list[Candidate]:
    """Lists an output's paths or rounds. A round counts by its score."""
    rounds = [
        round_candidate(one, one["answer"] or None, (one["verdict"] or {}).get("score", 1.0))
        for one in output.get("rounds", [])
    ]
    return rounds or [path_candidate(path) for path in output.get("paths", [])]


def winner_of(output: Record) -> Candidate:
    """Returns the candidate that gave an output's answer. The output must have candidates."""
    if "best_path" in output:
        return candidates_of(output)[output["best_path"]]

    def fit(candidate: Candidate) -> tuple[bool, bool]:
        played = candidate.record
        return output["reasoning"].endswith(played["text"]), played["answer"] == output["answer"]

    return max(candidates_of(output), key=fit)
