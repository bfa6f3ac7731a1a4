"""`fit_selector` learns a selector, and scores it on questions that it has not seen."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...nodes import Selector
from ...nodes.formats import format_of
from ...nodes.runtime.settings import recorded
from ...nodes.voting.selector.features import Features, vote_features
from ...nodes.voting.selector.model import UNRECORDED_SETTINGS
from ...nodes.voting.selector.report import FitReport
from ...nodes.voting.vote import Vote
from .. import intervals
from ..results import Results
from .fields import fit_fields
from .models import Fitted, calibrate_in_folds, fit_ranker, thresholds
from .questions import Question, labelled_questions

_FOLDS = 10

_log = logging.getLogger("backtrail")


def fit_selector(results: Results | Sequence[Results], method: str | None = None) -> Selector:
    """Learns from the results of `evaluate` which paths to trust, and how sure the winner is.

    `results` may be a list, with one for each task. `method` is by default gcot, or else the only
    one besides greedy. From labelled objects it learns which value of each field to trust. Print
    the selector to see its cross-validated score. If that is no better than the default's, or the
    questions are too few, a warning is logged.
    """
    runs = list(results) if isinstance(results, list | tuple) else [results]
    stored = [run._stored for run in runs if isinstance(run, Results)]
    if not runs or len(stored) < len(runs):
        raise TypeError("results must come from evaluate or load_results, or be a list of such.")
    described, questions = labelled_questions(stored, method)
    answer_format = questions[0].result["answer_format"]
    facts = {
        "model": described["model"],
        "method": described["graph"],
        "answer_format": answer_format,
    }

    by_field = answer_format == "json" and all(q.metric == "fields" for q in questions)
    folds = _folds(questions)
    fitted = fit_fields(questions, folds) if by_field else _fit_votes(questions, folds, facts)

    gain = intervals.paired_difference(fitted.scores, fitted.default_scores)
    area = intervals.auroc(fitted.probabilities, fitted.are_right).value
    report = FitReport(
        questions=len(questions),
        default=fitted.default_scores.mean(),
        score=fitted.scores.mean(),
        ceiling=fitted.ceiling.mean(),
        gain_low=gain.low,
        gain_high=gain.high,
        auroc=None if math.isnan(area) else area,
        mean_probability=fitted.probabilities.mean(),
        share_right=fitted.are_right.mean(),
        thresholds=tuple(thresholds(fitted.probabilities, fitted.are_right)),
    )
    for warning in report.warnings:
        _log.warning(warning)
    return Selector(
        **facts,
        by_field=by_field,
        settings={
            k: v for k, v in recorded(questions[0].settings).items() if k not in UNRECORDED_SETTINGS
        },
        ranker=fitted.ranker,
        calibration=fitted.calibration,
        bias=fitted.bias,
        report=report,
    )


def _fit_votes(questions: Sequence[Question], folds: Any, facts: dict[str, Any]) -> Fitted:
    defaults = [question.vote(None) for question in questions]
    votes = list(defaults)
    # The candidates of other formats already have a probability each, and hardly any reasoning.
    for fold in set(folds) if format_of(facts).is_voted_on else ():
        ranker = fit_ranker([q for q, f in zip(questions, folds, strict=True) if f != fold])
        draft = Selector.model_construct(**facts, settings={}, ranker=ranker)
        for index in map(int, np.flatnonzero(folds == fold)):
            votes[index] = questions[index].vote(draft)
    scores, default_scores = _scores(questions, votes), _scores(questions, defaults)

    ranker = fit_ranker(questions) if scores.mean() > default_scores.mean() else {}
    if not ranker:
        votes = defaults
    are_right = _scores(questions, votes) == 1
    calibration, bias, probabilities = _calibrate(votes, are_right, folds)
    ceiling = np.maximum([max(q.scores) for q in questions], default_scores)
    return Fitted(
        ranker, calibration, bias, scores, default_scores, ceiling, probabilities, are_right
    )


def _folds(questions: Sequence[Question]) -> Any:
    """Deals the questions into folds. One that was asked twice stays in one fold."""
    texts = sorted({question.row["question"] for question in questions})
    dealt = np.random.default_rng(0).permutation(len(texts)) % _FOLDS
    fold_of = dict(zip(texts, dealt, strict=True))
    return np.array([fold_of[question.row["question"]] for question in questions])


def _scores(questions: Sequence[Question], votes: Sequence[Vote]) -> Any:
    return np.array([q.score_of(vote) for q, vote in zip(questions, votes, strict=True)])


def _calibrate(votes: Sequence[Vote], are_right: Any, folds: Any) -> tuple[Features, float, Any]:
    """Fits the calibration. Returns its weights, its bias and held-out probabilities."""
    features = {index: vote_features(vote) for index, vote in enumerate(votes) if vote.backers}
    if not features:
        raise ValueError("No question has an answer, so there is nothing to fit a selector on.")

    return calibrate_in_folds(features, are_right, folds)
