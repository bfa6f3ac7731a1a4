"""Lists the answers of a result's vote, for paths and rounds alike."""

from dataclasses import dataclass

from ..nodes.decoding.forks import shared_length
from ..nodes.voting.candidate import Record, candidates_of, winner_of
from ..nodes.voting.tally import group_by, keys_of

_MAX_SHARED_CHARACTERS = 16


@dataclass(frozen=True)
class Answer:
    text: str
    members: list[int]
    share: float
    colour: int
    score: float | None
    """The verifier's best score among its members."""


@dataclass(frozen=True)
class Standings:
    answers: list[Answer]
    """The winner first, and then by share."""
    shares: list[float]
    labels: list[str]
    colours: dict[int, int]
    """These three go by the index of a path or round."""
    best: int

    def share_of(self, members: list[int]) -> float:
        """Sums the shares of those that were already in this vote."""
        return sum(self.shares[index] for index in members if index < len(self.shares))


def standings(result: Record) -> Standings:
    candidates, winner = candidates_of(result), winner_of(result)
    records = [one.record for one in candidates]
    keys = [one.record.get("cluster", one.key) for one in candidates]
    # Older rounds have no weight.
    weights = [one.get("weight", float("weight" not in records[0])) for one in records]
    weights = [0.0 if key is None else weight for key, weight in zip(keys, weights, strict=True)]
    total = sum(weights) or 1
    shares = [weight / total for weight in weights]
    best = next(index for index, record in enumerate(records) if record is winner.record)
    groups = group_by({index: key for index, key in enumerate(keys) if key is not None})
    labels = _told_apart([one["answer"] for one in records])
    answers = [
        Answer(
            labels[best if best in group else max(group, key=shares.__getitem__)],
            group,
            sum(shares[index] for index in group),
            colour,
            max((s for i in group if (s := candidates[i].score) is not None), default=None),
        )
        for colour, group in enumerate(groups)
    ]
    answers.sort(key=lambda answer: (best not in answer.members, -answer.share))
    return Standings(answers, shares, labels, keys_of(groups), best)


def _told_apart(answers: list[str]) -> list[str]:
    """Drops a long start that an answer shares with another, since one line shows only a start."""
    labels = []
    for answer in answers:
        shared = max((shared_length(answer, a) for a in answers if a != answer), default=0)
        word = answer.rfind(" ", 0, shared)
        labels.append(answer if word <= _MAX_SHARED_CHARACTERS else f"…{answer[word:]}")
    return [label[:200] for label in labels]
