"""Replays a run at smaller budgets, from its stored paths and rounds and with no model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from ..graphs import RecRollSettings
from ..graphs.reasoning_graph import OWN_NODE
from ..nodes.recroll.finish import choose_round
from ..nodes.recroll.policies import policy_for
from ..nodes.voting.candidate import Candidate, candidates_of
from ..nodes.voting.tally import tally
from . import intervals
from .merge import Stored
from .revote import users_stages
from .scores import score
from .store import Method, Row
from .summary import Frame, difference

_BUDGETS = {"gcot": "k", "recroll": "max_rounds"}
# In the other searches, a smaller k does not give the first paths of a larger one.
_IN_ORDER = ("branching", "sampling")
_FIGURES = ["score", "score_low", "score_high", "tokens", "seconds"]
_MAX_POINTS = 12


class Curves:
    """Each method's score against its budget. Methods that differ only in that share a curve."""

    def __init__(self, stored: Stored, summary: Frame, questions: Frame) -> None:
        self._metric = metric = summary.attrs["metric"]
        names = [name for name in stored.rows if stored.finished(name)]
        names.sort(key=lambda name: -_budget(stored.methods[name]))
        curves: dict[str, dict[int, dict[str, Any]]] = {}
        for name in names:
            method = stored.methods[name]
            curve = next((c for c in curves if _differ_in_budget(stored.methods[c], method)), name)
            if curve == name:
                curves[name] = dict(_replayed(method, list(stored.rows[name].values()), metric))
            curves[curve][_budget(method)] = {
                **summary.loc[name, _FIGURES].to_dict(),
                "is_measured": True,
                "rows": questions[questions.method == name].set_index("id"),
            }
        points = [
            {"method": name, "budget": _named(stored.methods[name], size, len(curves[name])), **one}
            for name in stored.rows
            for size, one in sorted(curves.get(name, {}).items())
        ]
        self._rows = [point.pop("rows") for point in points]
        columns = pd.Index(["method", "budget", *_FIGURES, "is_measured"])
        self.table = pd.DataFrame(points, columns=columns)

    def gain(self, point: int, baseline: int) -> intervals.Estimate:
        """Estimates the gain of one row of `table` over another, on the same questions."""
        column = "bleu" if self._metric == "bleu" else "score"
        return difference(self._rows[point], self._rows[baseline], column)


def _named(method: Method, budget: int, points: int) -> str:
    return f"{_BUDGETS[method['family']]}={budget}" if points > 1 else ""


def _budget(method: Method) -> int:
    return method["settings"].get(_BUDGETS.get(method["family"], ""), 1)


def _differ_in_budget(first: Method, second: Method) -> bool:
    def rest(method: Method) -> Method:
        return {**method, "settings": {**method["settings"], _BUDGETS.get(method["family"]): 0}}

    return rest(first) == rest(second) and _budget(first) != _budget(second)


def _replayed(
    method: Method, rows: Sequence[Row], metric: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields a point for smaller budgets, unless a full replay differs from the run's scores."""
    results = [row["result"] for row in rows if row["result"]]
    most = max(map(_spent, results))
    if most < 2 or metric == "bleu" or "selector" in method["functions"]:
        return
    if any(name.startswith(OWN_NODE) for name in method["functions"]):
        return
    if method["settings"].get("max_paths") or not all(map(_spent, results)):
        return

    def at(budget: int) -> list[tuple[Row, str, int]]:
        return [(row, *_cut(method, row, budget)) for row in rows if row["result"]]

    for row, answer, _ in at(most):
        own = (row["result"] or {})["answer"]
        if answer and score(row, answer, metric) != score(row, own, metric):
            return
    for budget in range(1, most, math.ceil(most / _MAX_POINTS)):
        cut = at(budget)
        scores = pd.Series({row["id"]: score(row, answer, metric) for row, answer, _ in cut})
        scores = scores.reindex([row["id"] for row in rows], fill_value=0.0)
        costs = fmean(n for *_, n in cut), fmean(_seconds(row, n) for row, _, n in cut)
        figures = dict(zip(_FIGURES, (*intervals.mean(scores), *costs), strict=True))
        yield budget, {**figures, "is_measured": False, "rows": scores.to_frame("score")}


def _spent(result: Mapping[str, Any]) -> int:
    """Counts a result's branches or rounds; 0 if it cannot be cut short."""
    can_be_cut = result.get("decoded_by") == "recroll" or result.get("algorithm") in _IN_ORDER
    return len(set(map(_number, candidates_of(result)))) if can_be_cut else 0


def _number(candidate: Candidate) -> int:
    """Returns a round's number, or the rank of a path's branch."""
    return candidate.record.get("round") or candidate.record["ranks"][0]


def _cut(method: Method, row: Row, budget: int) -> tuple[str, int]:
    """Returns the answer and the tokens of a run that had stopped at `budget`."""
    result: Any = {**(row["result"] or {}), "question": row["question"]}
    candidates = candidates_of(result)
    numbers = sorted(set(map(_number, candidates)))[:budget]
    kept: list[Any] = [one.record for one in candidates if _number(one) in numbers]
    if result["decoded_by"] == "recroll":
        settings = RecRollSettings(**method["settings"])
        policy = policy_for(result, settings, users_stages(settings, method["functions"])).name
        leader = choose_round(policy, result, kept, settings.final_answer, None).leader
    else:  # later paths change neither the clusters of the first, nor the ratios of their weights
        groups = tally(candidates[: len(kept)])
        leader = groups[0].best_checked[0] if groups else 0
    saved = sum(one.record["generated_tokens"] for one in candidates[len(kept) :])
    return kept[leader]["answer"], result["usage"]["generated_tokens"] - saved


def _seconds(row: Row, tokens: int) -> float:
    """Estimates the time of fewer tokens, as their share of all that were read or generated."""
    usage = (row["result"] or {})["usage"]
    read = usage["prompt_tokens"]
    whole = math.nan if row["seconds"] is None else row["seconds"]
    return whole * (read + tokens) / (read + usage["generated_tokens"])
