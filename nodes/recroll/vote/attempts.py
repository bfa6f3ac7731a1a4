"""Groups rounds into attempts, since unfinished work takes several."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..state import Round


@dataclass(frozen=True)
class Work:
    """The rounds of one attempt at the question. The last round has its answer."""

    rounds: list[Round]

    @property
    def last(self) -> Round:
        return self.rounds[-1]

    @property
    def text(self) -> str:
        return self.rounds[0]["kept_text"] + "".join(played["text"] for played in self.rounds)

    @property
    def probs(self) -> list[float]:
        return [prob for played in self.rounds for prob in played.get("probs", [])]


def attempts(rounds: Sequence[Round]) -> list[Work]:
    found: list[Work] = []
    for played in rounds:
        if found and played.get("move") in ("continue", "summarise"):
            found[-1].rounds.append(played)
        else:
            found.append(Work([played]))
    return found
