"""GCoT's vote again, over stored paths and with no language model."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.embeddings import Embeddings

from ..graphs import GCoTSettings
from ..graphs.fingerprint import fingerprint_of
from ..graphs.reasoning_graph import OWN_NODE
from ..llm_backends.auxiliary.embeddings import embed
from ..nodes.formats import format_of
from ..nodes.gcot.cluster import recount
from ..nodes.gcot.equations import fibonacci_ranks
from ..nodes.gcot.strategies import Strategies
from ..nodes.runtime.checks import split_strategies
from ..nodes.runtime.settings import Settings, changed, recorded
from ..nodes.shared.output import how_sure
from ..nodes.voting.candidate import candidates_of
from ..nodes.voting.selector.model import read_selector
from ..nodes.voting.vote import Vote, backers_of
from .store import Method, Row

_STAGES = ("scoring", "aggregation", "representative")
_VOTE_SETTINGS = ("prior", "prior_power", "match_facts", "tau", "min_probability", "confidence")
_FEWER_PATHS = ("k", "k_backtrack", "backtracking")
_CHANGEABLE = (*_STAGES, *_VOTE_SETTINGS, *_FEWER_PATHS, "embeddings", "selector")
# Kept between calls, so that a sweep has the default embedder read each answer once.
_DEFAULT_VECTORS: dict[str, list[float]] = {}


def rescore(
    method: Method, rows: Sequence[Row], name: str, changes: Mapping[str, Any]
) -> tuple[Method, list[Row]]:
    if method["family"] != "gcot":
        raise ValueError("Only GCoT and the baselines store paths that can be scored again.")
    old, changes = GCoTSettings(**method["settings"]), dict(changes)
    embeddings = changes.pop("embeddings", None)
    replaced = changes.keys() & {*_STAGES, "selector"}
    selector = changes.pop("selector", None)
    selector = None if selector is None else read_selector(selector, method["model"])
    if selector and selector.by_field:
        raise ValueError("A selector for fields works as the model runs. Its report has its score.")
    if unknown := sorted(changes.keys() - _CHANGEABLE):
        allowed = ", ".join(_CHANGEABLE)
        raise ValueError(f"{unknown[0]} cannot change without the model. These can: {allowed}.")
    stages = {stage: changes.pop(stage) for stage in _STAGES if stage in changes}
    new, functions = split_strategies(changed(old, changes), **stages)
    if "selector" in replaced and "min_probability" not in changes:
        new = changed(new, {"min_probability": None})  # it was a threshold on another number
    objects = {"embeddings": embeddings, "selector": selector}
    given = {**functions, **{stage: one for stage, one in objects.items() if one}}
    _check_possible(old, new, method["functions"], {*given, *replaced})

    answers = [one.record["answer"] for row in rows for one in candidates_of(row["result"] or {})]
    known = _Batched(embeddings, answers, {} if embeddings else _DEFAULT_VECTORS)
    strategies = Strategies(**functions, embeddings=known, selector=selector)
    kept = {stage: f for stage, f in method["functions"].items() if stage not in replaced}
    described = {stage: fingerprint_of(function) for stage, function in given.items()}
    method = {**method, "settings": recorded(new), "functions": kept | described}
    return method, [_voted_again(row, name, old, new, strategies) for row in rows]


def users_stages(settings: Settings, functions: Mapping[str, Any]) -> set[str]:
    """Names the stages for which a run had the user's own function or model."""
    return {stage for stage, f in functions.items() if f != getattr(settings, stage, None)}


def _check_possible(
    old: GCoTSettings, new: GCoTSettings, functions: Mapping[str, Any], given: set[str]
) -> None:
    users = users_stages(old, functions)
    if any(stage.startswith(OWN_NODE) for stage in users):
        raise ValueError("The run had a node of your own, which a new vote would leave out.")
    if lost := sorted(users & {*_STAGES, "embeddings", "selector"} - given):
        raise ValueError(f"The run had its own {lost[0]}, which is not stored. Give it again.")
    if new.aggregation == "judge" or "judge" in users:
        raise ValueError("A judge needs the model.")
    if new.k > old.k or new.k_backtrack > old.k_backtrack:
        raise ValueError(
            f"The run has paths for k={old.k} and k_backtrack={old.k_backtrack}, no more."
        )
    if new.backtracking not in (old.backtracking, "none"):
        raise ValueError(f"backtracking can only become 'none', from {old.backtracking!r}.")
    if new.k < old.k and (old.ranks or old.branching == "beam" or "branching" in users):
        raise ValueError("k did not choose this run's paths, so it cannot drop any.")
    if old.max_paths and (new.k, new.k_backtrack) != (old.k, old.k_backtrack):
        raise ValueError("Under max_paths, fewer branches or forks would leave room for others.")


def _voted_again(
    row: Row, name: str, old: GCoTSettings, new: GCoTSettings, strategies: Strategies
) -> Row:
    if not (result := row["result"]):
        return {**row, "method": name}
    task = {**result.get("prepared_task", {}), **result}
    if not format_of(result).is_voted_on:
        # None of the vote's settings bears on it, so a selector only adds its probability.
        sure = how_sure(stored_vote(row["question"], result), strategies.selector, new, task)
        return {**row, "method": name, "result": {**result, **sure}}
    paths = _pruned(result["paths"], old, new)
    dropped = _tokens(result["paths"]) - _tokens(paths)
    usage = {**result["usage"], "generated_tokens": result["usage"]["generated_tokens"] - dropped}
    stored = {**result, "question": row["question"], "paths": paths}
    vote, keys = recount(new, strategies, stored)
    voted = {**result, **keys, **how_sure(vote, strategies.selector, new, task), "usage": usage}
    return {**row, "method": name, "result": voted, "seconds": None if dropped else row["seconds"]}


def stored_vote(question: str, result: Mapping[str, Any]) -> Vote:
    """Returns the vote of a GCoT result as it was held."""
    candidates, leader = candidates_of(result), result["best_path"]
    return Vote(question, candidates, backers_of(candidates, leader), leader, result["vote_share"])


def _pruned(paths: list[Any], old: GCoTSettings, new: GCoTSettings) -> list[Any]:
    """Returns the paths that a run with the new settings would have decoded."""
    if new.k < old.k:
        last = fibonacci_ranks(new.k)[-1] if new.branching == "fibonacci" else new.k
        paths = [path for path in paths if path["ranks"][0] <= last]
    if new.backtracking != old.backtracking:
        parents = (path for path in paths if path["parent"] is None)
        return [{**path, "ranks": path["ranks"][:1], "valley": None} for path in parents]
    if new.k_backtrack < old.k_backtrack:
        last = fibonacci_ranks(new.k_backtrack)[-1]
        return [path for path in paths if path["parent"] is None or path["ranks"][-1] <= last]
    return paths


def _tokens(paths: Sequence[Mapping[str, Any]]) -> int:
    return sum(path["generated_tokens"] for path in paths)


class _Batched(Embeddings):
    """Embeds all of a run's answers together, once the first is needed."""

    def __init__(
        self, embeddings: Embeddings | None, answers: list[str], vectors: dict[str, list[float]]
    ) -> None:
        self._embeddings, self._answers, self._vectors = embeddings, answers, vectors

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        if any(text not in self._vectors for text in texts):
            new = sorted({*texts, *map(str.strip, self._answers)} - {"", *self._vectors})
            vectors = embed(new, self._embeddings)
            self._vectors.update(zip(new, vectors, strict=True))
        return [self._vectors[text] for text in texts]

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]
