"""Decides which unfinished paths go on. It reads only their tokens, so timing plays no part.

No setting of the vote bears on it, nor does a selector. So a stored run can vote again as it is.
"""

from collections.abc import Sequence

from ..answers.equivalence import same_answer
from ..decoding.valleys import geometric_mean
from .settings import GCoTSettings
from .state import AnsweredDraft, Draft

_REVIEWS, _SHORTEST_STRIDE = 8, 8
# Under the default prior, a path this much less likely than another has an eighth of its weight.
_LEAST_LIKELINESS = 0.6
_LEAST_LEAD = 2


def stride(settings: GCoTSettings) -> int:
    """Counts the tokens that all paths write together between two reviews."""
    return max(_SHORTEST_STRIDE, settings.max_new_tokens // _REVIEWS)


def worth_finishing(
    paused: Sequence[Draft], answered: Sequence[AnsweredDraft], most: int
) -> list[Draft]:
    """Returns the likeliest of the paused paths, or none once the vote is settled."""
    ranked = sorted(paused, key=lambda path: (-_likeliness(path), path["ranks"]))
    if _lead(answered) >= max(_LEAST_LEAD, len(paused) / 2):
        return []
    least = _LEAST_LIKELINESS * _likeliness(ranked[0])
    return [path for path in ranked[:most] if _likeliness(path) >= least]


def as_dropped(path: Draft) -> AnsweredDraft:
    """Ends a path where it stands, with no answer and so no vote."""
    dropped = AnsweredDraft(
        answer="",
        **path,
        answer_source="path",
        answer_finish_reason="stop",
        answer_tokens=[],
        answer_token_ids=[],
        answer_probs=[],
        answer_gaps=[],
        self_check=None,
        verifier_score=None,
        generated_tokens=len(path["token_ids"]),
    )
    dropped.pop("first_length", None)
    return dropped


def _likeliness(path: Draft) -> float:
    """Leaves out the first token, whose rank was forced."""
    return geometric_mean(path["probs"][1:])


def _lead(answered: Sequence[AnsweredDraft]) -> int:
    """Counts by how many branches the commonest answer leads. A fork is no second opinion."""
    branches: dict[str, set[int]] = {}
    for path in sorted(answered, key=lambda path: path["ranks"]):
        if (answer := path["answer"]) and path["verifier_score"] in (None, 1):
            home = next((known for known in branches if same_answer(known, answer)), answer)
            branches.setdefault(home, set()).add(path["ranks"][0])
    first, second, *_ = sorted([0, 0, *map(len, branches.values())], reverse=True)
    return first - second
