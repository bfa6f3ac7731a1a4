"""Reads a run's rows as labelled questions, whose vote can be held again without a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...graphs import GCoTSettings, RecRollSettings
from ...nodes import Selector
from ...nodes.formats import format_of
from ...nodes.gcot.cluster import recount
from ...nodes.gcot.strategies import Strategies
from ...nodes.recroll.finish import choose_round
from ...nodes.recroll.policies import policy_for
from ...nodes.voting.candidate import Record, candidates_of
from ...nodes.voting.selector.features import Features, candidate_features
from ...nodes.voting.selector.model import may_be_one_model
from ...nodes.voting.vote import Vote
from ..merge import Stored
from ..revote import stored_vote, users_stages
from ..scores import score
from ..store import Method, Row


@dataclass(frozen=True)
class Question:
    """A labelled question with the candidates that one method found."""

    row: Row
    result: dict[str, Any]
    metric: str
    settings: GCoTSettings | RecRollSettings
    given: set[str]
    """The stages for which the run had the user's own function or model."""

    @property
    def candidates(self) -> list[Record]:
        return [one.record for one in candidates_of(self.result)]

    @cached_property
    def features(self) -> list[Features]:
        return candidate_features(self.row["question"], self.candidates)

    @cached_property
    def scores(self) -> list[float]:
        return [score(self.row, one["answer"], self.metric) for one in self.candidates]

    def vote(self, selector: Selector | None) -> Vote:
        """Holds the vote as the graph would with `selector`. Answers keep their stored clusters."""
        result, settings = {**self.result, "question": self.row["question"]}, self.settings
        if isinstance(settings, RecRollSettings):
            policy = policy_for(result, settings, self.given).name
            return choose_round(policy, result, result["rounds"], settings.final_answer, selector)
        if not format_of(result).is_voted_on:
            return stored_vote(result["question"], result)
        groups = [cluster["paths"] for cluster in result["clusters"]]
        strategies = Strategies(aggregation=lambda paths: groups, selector=selector)
        return recount(settings, strategies, result)[0]

    def score_of(self, vote: Vote) -> float:
        if vote.backers:
            return self.scores[vote.leader]
        return score(self.row, self.result["answer"], self.metric)


def labelled_questions(runs: Sequence[Stored], name: str | None) -> tuple[Method, list[Question]]:
    """Returns the method, and those of its answered questions that are of the commonest format."""
    name = _only_method(runs[0]) if name is None else name
    questions: list[Question] = []
    for run in runs:
        if name not in run.methods:
            raise ValueError(f"There is no method {name!r} among {list(run.methods)}.")
        settings = _settings_of(name, run.methods[name], runs[0].methods[name])
        given = users_stages(settings, run.methods[name]["functions"])
        questions += [
            Question(row, row["result"], run.task["metric"], settings, given)
            for _, row in sorted(run.rows[name].items())
            if row["result"]
        ]
    formats = Counter(question.result["answer_format"] for question in questions)
    kept = [q for q in questions if q.result["answer_format"] == formats.most_common(1)[0][0]]
    if not all(question.candidates for question in kept):
        raise ValueError(f"{name} stores neither paths nor rounds, so there is nothing to choose.")
    if (count := len({question.row["question"] for question in kept})) < 2:
        raise ValueError(f"The questions are too few to fit a selector: {name} answered {count}.")
    return runs[0].methods[name], kept


def _only_method(run: Stored) -> str:
    others = [name for name in run.methods if name != "greedy"] or list(run.methods)
    if "gcot" not in others and len(others) > 1:
        raise ValueError(f"Name the method to fit, of {list(run.methods)}.")
    return "gcot" if "gcot" in others else others[0]


def _settings_of(name: str, method: Method, first: Method) -> GCoTSettings | RecRollSettings:
    if method["sees_gold"]:
        raise ValueError(f"{name} saw the gold answers, which a selector in use would not.")
    if not may_be_one_model(method["model"], first["model"]) or method["graph"] != first["graph"]:
        raise ValueError(
            f"A selector is for one method and model, and the runs have {first['graph']} on "
            f"{first['model']} and {method['graph']} on {method['model']}."
        )
    if method["family"] == "recroll":
        return RecRollSettings(**method["settings"])
    settings = GCoTSettings(**method["settings"])
    users = users_stages(settings, method["functions"]) | {settings.aggregation}
    if own := sorted(users & {"scoring", "representative", "judge"}):
        raise ValueError(f"{name} had its own {own[0]}, so its vote cannot be held again.")
    return settings
