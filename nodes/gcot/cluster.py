"""The cluster node: scores the paths, clusters their answers and returns the strongest."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langgraph.types import Overwrite

from ...llm_backends.common.blocking import run_blocking
from ...llm_backends.templates.chat_format import USUAL_FORMAT
from ..decoding.score import LETTERS, label_probs
from ..formats import format_of
from ..formats.answer_forks import meaning_of
from ..prompt.encode import encode_request
from ..runtime.checks import checked_integer, checked_list, checked_score
from ..runtime.events import ClusterEvent
from ..runtime.run import call_blocking
from ..runtime.state import Update
from ..shared.output import conclude
from ..text import english
from ..voting.candidate import Record, is_a_repeat, path_candidate
from ..voting.clusters import Answers, Cluster
from ..voting.results import counted_by_result, were_executed
from ..voting.selector.model import applicable
from ..voting.tally import Group, Groups, group_by, keys_of, tally
from ..voting.vote import Vote, decide
from .equations import kept_before_valley
from .review import check_votable, no_review
from .searches import search_of
from .settings import GCoTSettings
from .state import AnsweredDraft, GCoTState, Path, Saved
from .strategies import GCoTRun, Strategies, how_paths_start
from .weights import are_samples, group_answers, score_path, weigh


async def cluster(state: GCoTState, run: GCoTRun) -> Update:
    if state["wave"] and (state["queued"] or state["deferred"]):
        raise no_review()
    check_votable(state["answered"])
    task = {**run.task, "algorithm": search_of(run).name}
    has_judge = run.settings.aggregation == "judge" or run.strategies.judge
    judge = partial(_judge, run) if has_judge else None
    answered = await _executed(run, state["answered"])
    vote, result = await _vote(run.call, run.settings, run.strategies, task, answered, judge)
    paths, winner = result["paths"], vote.candidates[vote.leader].record
    for found in result["clusters"]:
        run.emit(ClusterEvent(type="cluster", **found, is_winner=found["paths"] == vote.backers))

    generated, skipped = sum(path["generated_tokens"] for path in paths), len(state["queued"])
    branches = len({path["ranks"][0] for path in paths})
    saved = Saved(branches=skipped, tokens=generated * skipped // branches)
    result |= {"saved": saved, "decoded_by": "gcot", "algorithm": task["algorithm"]}
    agreeing = [path for path in paths if path["cluster"] == winner["cluster"]]
    texts = [winner["text"], *(p["text"] for p in agreeing if p["finish_reason"] == "stop")]
    output = await conclude(run, vote, result, generated + state.get("search_tokens", 0), texts)
    return {**output, "answered": Overwrite([]), "queued": []}


async def _executed(run: GCoTRun, answered: list[AnsweredDraft]) -> list[AnsweredDraft]:
    """Has the user's `execute` run the code of each path that its search has not run."""
    if not (executor := run.strategies.execute):
        return answered
    paths = sorted((path.copy() for path in answered), key=lambda path: path["ranks"])
    for path in paths:
        if path["answer"] and "execution" not in path:
            meaning = await run.call(meaning_of, run, path["tokens"], path["probs"])
            path["execution"] = await executor.execution(run, path["answer"], meaning, paths)
    executor.forget(run.task["question"])
    return paths


def recount(settings: GCoTSettings, strategies: Strategies, output: Record) -> tuple[Vote, Update]:
    """Repeats the vote on a stored output and its `question`, with other settings and no model."""
    return run_blocking(_vote(call_blocking, settings, strategies, output, drafts_of(output)))


def drafts_of(output: Record) -> list[Any]:
    """Returns an output's paths as they were before the vote."""
    voted = Path.__annotations__.keys() - AnsweredDraft.__annotations__.keys()
    return [{k: v for k, v in path.items() if k not in voted} for path in output["paths"]]


async def _vote(
    call: Callable[..., Awaitable[Any]],
    settings: GCoTSettings,
    strategies: Strategies,
    task: Record,
    answered: list[AnsweredDraft],
    judge: Callable[[list[str]], Awaitable[int]] | None = None,
) -> tuple[Vote, Update]:
    """Returns the vote and its output keys. `call` is `Run.call` or `call_blocking`."""
    question, form = task["question"], format_of(task)
    selector = applicable(strategies.selector, settings, task)

    # Score each path (Eq. 6), and weigh it by that score and its checks.
    paths = await _scored(call, strategies.scoring or partial(score_path, settings, form), answered)
    learnt = selector and await call(selector._weigh, question, paths)
    for path, weight in zip(paths, learnt or await call(weigh, settings, task, paths), strict=True):
        checks = [c for c in (path["self_check"], path["verifier_score"]) if c is not None]
        path["weight"] = weight * math.prod(checks) * (not is_a_repeat(path, paths))

    # Cluster the answers (Eq. 8 to 10).
    answers = Answers([path["answer"] for path in paths], strategies.embeddings, question)
    if is_by_result := were_executed(paths):
        ran = counted_by_result([path_candidate(path) for path in paths])
        groups = group_by({i: one.key for i, one in enumerate(ran) if one.key is not None})
        for path, candidate in zip(paths, ran, strict=True):
            path["weight"] = candidate.weight
    elif strategies.aggregation:
        groups = _checked_groups(await call(strategies.aggregation, paths), paths, answers)
    else:
        groups = await call(group_answers, settings, form, answers)
    for index, key in keys_of(groups).items():
        paths[index]["cluster"] = key
    if how_paths_start(settings, strategies) not in ("sampled", "beam"):
        _name_parents_as_forks(paths)

    # Sum each cluster's weight (Eq. 11). With one voter for all, only its heaviest path counts.
    is_max_path = settings.aggregation == "max_path"
    candidates = [replace(path_candidate(path), voter=is_max_path or None) for path in paths]
    ranking = tally(candidates)

    async def representative(group: Group) -> int:
        among = group.best_checked
        if strategies.representative:
            index = await call(strategies.representative, [paths[member] for member in among])
            return among[checked_integer(index, 0, len(among) - 1, "The representative's index")]
        if settings.representative == "centroid" and not is_max_path:
            return await call(answers.nearest_centroid, among)
        is_first = settings.representative == "first" and not (is_max_path or learnt)
        return among[0] if is_first else group.leader

    ranking = [group._replace(leader=await representative(group)) for group in ranking]
    clusters = [
        Cluster(
            answer=paths[group.leader]["answer"],
            confidence=sum(paths[member]["weight"] for member in group.members),
            paths=group.members,
        )
        for group in sorted(ranking, key=lambda group: group.members)
    ]

    # The strongest wins, unless a judge prefers another that the verifier rates as high.
    leaders = [group.leader for group in ranking if group.verdict == ranking[0].verdict] or [0]
    place = await judge([paths[i]["answer"] for i in leaders]) if judge and leaders[1:] else 0
    best, parent = leaders[place], paths[leaders[place]]["parent"]
    if form.must_be_whole and parent is not None and _only_stops_sooner(paths[best], paths[parent]):
        best, candidates[parent] = parent, replace(candidates[parent], key=None)
    is_share = strategies.scoring or form.is_voted_on or are_samples(settings, paths)
    is_share = is_share and (bool(learnt) or not is_by_result)  # code that raised keeps its share
    vote = decide(question, candidates, best, "share" if is_share else "weight")
    is_answered = vote.backers or "execution" in paths[best]
    return vote, {
        "answer": paths[best]["answer"] if is_answered else form.fallback(paths[best]["text"]),
        "reasoning": paths[best]["text"],
        "best_path": best,
        "clusters": clusters,
        "paths": paths,
    }


async def _scored(
    call: Callable[..., Awaitable[Any]], scoring: Callable[..., Any], answered: list[AnsweredDraft]
) -> list[Path]:
    """Scores the paths, in the order of their ranks. Forks by hand come last, as they were made."""
    drafts: list[Any] = sorted(
        answered, key=lambda d: (d["ranks"][-1] * ("given" in d), d["ranks"])
    )
    paths, firsts = list[Any](), dict[int, int]()
    for index, draft in enumerate(drafts):
        score = await call(scoring, draft, drafts) if draft["answer"] else 0
        score, first = checked_score(score, "scoring"), firsts.setdefault(draft["ranks"][0], index)
        if "given" in draft:
            parents = (i for i, path in enumerate(paths) if path["ranks"] == draft["ranks"][:-2])
            first = next(parents, first)
        first = index if draft["valley"] is None else first  # a user's node may write several
        position = None if first == index else kept_before_valley(draft["valley"]) + 1
        lineage = {"parent": None if first == index else first, "fork_position": position}
        paths.append({"confidence": score, "weight": score, "cluster": None, **draft, **lineage})
    return paths


def _name_parents_as_forks(paths: list[Path]) -> None:
    """Renames each forked greedy path as its own rank-1 fork, so that [5] becomes [5, 1]."""
    for index, path in enumerate(paths):
        forks = [p for p in paths if p["parent"] == index and "given" not in p]
        if len(path["ranks"]) == 1 and forks:
            path["ranks"] = path["ranks"] + [1] * max(len(fork["ranks"]) - 1 for fork in forks)
            path["valley"] = min(fork["valley"] or 0 for fork in forks)


def _only_stops_sooner(fork: Path, parent: Path) -> bool:
    """Tells whether an unverified fork is whole only because it ends early, as `[]` does."""
    is_trusted = fork["verifier_score"] == 1 or "given" in fork
    return parent["finish_reason"] == "length" and not is_trusted


def _checked_groups(given: object, paths: list[Path], answers: Answers) -> Groups:
    def answered(group: object) -> list[int]:
        members = checked_list(group, "aggregation")
        indices = (checked_integer(i, 0, len(paths) - 1, "A path's index") for i in members)
        return sorted(index for index in indices if index in answers.texts)

    groups = sorted(filter(None, map(answered, checked_list(given, "aggregation"))))
    if sorted(member for group in groups for member in group) != list(answers.texts):
        raise ValueError(f"aggregation must put each answered path in one group, not {given!r}.")
    return groups


async def _judge(run: GCoTRun, answers: Sequence[str]) -> int:
    """Asks a model which answer is best, and returns its index; 0 if it names none."""
    letters = LETTERS[: len(answers)]
    options = "\n".join(f"{letter}. {text}" for letter, text in zip(letters, answers, strict=False))
    prompt = english.JUDGE.format(question=run.task["question"], options=options)
    if chat_model := run.strategies.judge:
        reply = USUAL_FORMAT.after_thinking((await run.invoke(chat_model, prompt)).text)
        # Neither the pronoun nor an article that starts a sentence.
        named = re.search(rf"\b(?![AI] (?!is\b)[a-z])[{letters}]\b", reply)
        return letters.index(named[0]) if named else 0
    ids, stop = encode_request(run, prompt)
    ids += run.tokenizer.encode(f" {english.JUDGE_LEAD}" if stop else english.JUDGE_LEAD)
    probs = await label_probs(run, ids, letters)
    return probs.index(max(probs))
