"""The evidence in GCoT's vote: what a path weighs, and which answers agree. It needs no model."""

import math
from collections.abc import Sequence

from ..decoding.valleys import geometric_mean
from ..formats import AnswerFormat, format_of
from ..text import numbers
from ..text.reading import is_quoted, is_worked_out
from ..voting.candidate import Record
from ..voting.clusters import Answers
from ..voting.confidence import sureness
from ..voting.flaws import soundness
from ..voting.results import chances, shares, were_executed
from ..voting.tally import Groups, grouped
from .equations import path_confidence, span_align
from .settings import GCoTSettings
from .state import AnsweredDraft, Path
from .stems import start_of

_WEIGHT_IF_UNQUOTED = 0.2


def score_path(
    settings: GCoTSettings, form: AnswerFormat, draft: AnsweredDraft, drafts: list[AnsweredDraft]
) -> float:
    """Returns a path's own confidence: Eq. 6 or 7 after reasoning, or else its probability."""
    if not form.follows_reasoning:
        if are_samples(settings, drafts):
            return 1.0  # a likelier answer is already drawn more often
        own = form.probability(draft["probs"], start_of(draft))
        return draft.get("evidence", {}).get("confidence", own)
    length, gaps = len(draft["token_ids"]), draft["answer_gaps"]
    match settings.scoring:
        case "length_gap":
            return path_confidence(length, max(len(d["token_ids"]) for d in drafts), gaps)
        case "gap":
            return path_confidence(length, length, gaps)
        case "count":
            return 1.0
    path = list(zip(draft["tokens"], draft["gaps"], strict=True))
    answer = list(zip(draft["answer_tokens"], gaps, strict=True))
    return span_align(path, answer, mean=settings.scoring == "span_align_mean")


def are_samples(settings: GCoTSettings, drafts: Sequence[AnsweredDraft]) -> bool:
    return settings.branching == "sampled" and not settings.ranks and len(drafts) > 1


def weigh(settings: GCoTSettings, task: Record, paths: Sequence[Path]) -> list[float]:
    """Turns each path's confidence into its weight, by the rule for this kind of answer."""
    form = format_of(task)
    if form.follows_reasoning and settings.prior == "sure" and _is_a_lookup(task, paths):
        return [_as_a_lookup(task["question"], path) for path in paths]
    if form.follows_reasoning:
        sound = soundness(paths) if settings.prior == "sure" else [1.0] * len(paths)
        priors = (_prior(settings, task["question"], path, paths) for path in paths)
        return [p["confidence"] * a * b for p, a, b in zip(paths, priors, sound, strict=True)]
    if were_executed(paths):
        is_drawn = are_samples(settings, paths)
        return shares([float("execution" in p) for p in paths] if is_drawn else chances(paths))
    if form.must_be_whole:
        return [min(path["confidence"], _cap(path, paths)) for path in paths]
    if task.get("algorithm") == "in_code":
        return [_by_odds(path, paths) for path in paths]
    return [path["confidence"] * _earliness(path, paths) for path in paths]


def group_answers(settings: GCoTSettings, form: AnswerFormat, answers: Answers) -> Groups:
    """Clusters the answers as `aggregation` says (Eq. 8 to 10). Only short ones are embedded."""
    if not form.follows_reasoning:
        return grouped(answers.texts, form.same)
    if settings.aggregation in ("vote", "max_path"):
        return answers.group_equal()
    groups = answers.group_greedily(settings.tau, match_facts=settings.match_facts)
    if settings.aggregation in ("greedy", "judge"):
        return groups
    return answers.group_with_sklearn(settings.aggregation, len(groups), settings.seed)


def _prior(settings: GCoTSettings, question: str, path: Path, paths: Sequence[Path]) -> float:
    prior = 1.0
    if settings.prior in ("sure", "likely", "likely_early"):
        prior *= geometric_mean(path["probs"]) ** settings.prior_power
    if settings.prior in ("early", "likely_early"):
        prior *= _earliness(path, paths)
    if settings.prior == "sure":
        prior *= sureness(question, path)
    return prior


def _is_a_lookup(task: Record, paths: Sequence[Path]) -> bool:
    """Tells whether more answers are quoted from the question's passage than are worked out."""
    question = task["question"]
    if any(numbers.written_sums(path["text"]) for path in paths):
        return False  # its result may be in the passage by chance
    answers = (path["answer"] for path in paths)
    return sum(is_quoted(question, one) - is_worked_out(question, one) for one in answers) > 0


def _as_a_lookup(question: str, path: Path) -> float:
    """Weighs a path by how likely the model was to take it, and by whether the passage backs it.

    The right answer to a lookup is often a word or two, so length earns nothing here.
    """
    if not (path["probs"] and path["answer"]):
        return 0.0
    turns = {0, (path["fork_position"] or 1) - 1}
    chosen = math.prod(prob for place, prob in enumerate(path["probs"]) if place in turns)
    rest = [prob for place, prob in enumerate(path["probs"]) if place not in turns]
    is_backed = is_quoted(question, path["answer"]) or is_worked_out(question, path["answer"])
    return chosen * geometric_mean(rest or [1.0]) * (1 if is_backed else _WEIGHT_IF_UNQUOTED)


def _earliness(path: Path, paths: Sequence[Path]) -> float:
    """Favours early branches, so that the greedy text wins unless others agree."""
    return 1 / math.sqrt(len({p["ranks"][0] for p in paths if p["ranks"][0] <= path["ranks"][0]}))


def _cap(path: Path, paths: Sequence[Path]) -> float:
    """Returns the most that a label, an object or a call may weigh.

    A shorter fork weighs no more than its parent, since stopping sooner raises a probability.
    A path with no parent weighs no more than the first, as replies and calls differ in scale.
    """
    if path["parent"] is None:
        return paths[0]["confidence"] or math.inf
    parent = paths[path["parent"]]
    is_shorter = parent["answer"] and len(path["token_ids"]) < len(parent["token_ids"])
    return parent["confidence"] if is_shorter else math.inf


def _by_odds(path: Path, paths: Sequence[Path]) -> float:
    """Weighs a fork in code by its token's odds against the greedy one, so it never wins alone."""
    if path["parent"] is None or path["valley"] is None:
        return path["confidence"]
    parent, place = paths[path["parent"]], path["valley"] - 2
    own, greedy = ([*one["probs"], 1.0][min(place, len(one["probs"]))] for one in (path, parent))
    return min(path["confidence"], parent["confidence"] or 1.0) * (
        own / greedy if own < greedy else 1
    )
