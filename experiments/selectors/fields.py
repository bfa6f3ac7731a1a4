"""Learns from labelled objects which candidate of each field to trust, and how far."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from ...nodes import Selector
from ...nodes.voting.selector.features import Features
from ...nodes.voting.selector.values import Value, choice_features, value_features
from ..field_scores import is_same, marks_of, values_in
from .models import Fitted, calibrate_in_folds
from .questions import Question

_RANKER_C = 1.0
# A feature that occurs in fewer documents would only memorise them.
_MIN_DOCUMENTS, _MAX_WEIGHTS = 3, 10_000


@dataclass(frozen=True)
class _Field:
    """One labelled value of one document, with the candidates that the run weighed."""

    document: int
    pointer: str
    values: list[Value]
    features: list[Features]
    are_right: list[bool]


def fit_fields(questions: Sequence[Question], folds: Any) -> Fitted:
    """Fits on all fields, and scores each by a selector that has not seen its document."""
    marks = [marks_of(q.result["answer"], q.row["answers"][0]) for q in questions]
    fields = [f for index, q in enumerate(questions) for f in _fields_of(q, index, marks[index])]
    if not fields:
        raise ValueError(
            "No answer has any of the labelled fields. Their names must be those of the schema."
        )
    fold_of = np.array([folds[field.document] for field in fields])

    def shares_under(ranker: Features, field: _Field) -> list[float]:
        return Selector.model_construct(ranker=ranker)._shares(field.pointer, field.values)

    def are_chosen_right(shares: Sequence[list[float]]) -> Any:
        return np.array([f.are_right[np.argmax(s)] for f, s in zip(fields, shares, strict=True)])

    def by_document(are_right: Sequence[bool]) -> Any:
        """Scores each document. A field without candidates keeps the mark that it had."""
        marked = [dict(one) for one in marks]
        for field, is_right in zip(fields, are_right, strict=True):
            marked[field.document][field.pointer] = is_right
        return np.array([sum(one.values()) / max(1, len(one)) for one in marked])

    rankers = {
        fold: _fit_ranker([f for f in fields if folds[f.document] != fold]) for fold in set(folds)
    }
    defaults = [shares_under({}, field) for field in fields]
    shares = [shares_under(rankers[folds[field.document]], field) for field in fields]
    scores, default_scores = (by_document(are_chosen_right(one)) for one in (shares, defaults))
    ranker = _fit_ranker(fields) if scores.mean() > default_scores.mean() else {}
    shares = shares if ranker else defaults

    are_right = are_chosen_right(shares)
    choices = [choice_features(f.pointer, f.values, s) for f, s in zip(fields, shares, strict=True)]
    names = list(dict.fromkeys(name for one in choices for name in one))
    rows = {i: {name: one.get(name, 0.0) for name in names} for i, one in enumerate(choices)}
    calibration, bias, probabilities = calibrate_in_folds(rows, are_right, fold_of)
    ceiling = by_document([any(field.are_right) for field in fields])
    return Fitted(
        ranker, calibration, bias, scores, default_scores, ceiling, probabilities, are_right
    )


def _fields_of(question: Question, index: int, marks: dict[str, bool]) -> list[_Field]:
    weighed = (one.get("evidence", {}).get("candidates") for one in question.candidates)
    own = (one["answer"] == question.result["answer"] for one in question.candidates)
    candidates = next((c for c, is_own in zip(weighed, own, strict=True) if c and is_own), {})
    gold = values_in(question.row["answers"][0])
    return [
        _Field(
            index,
            pointer,
            values,
            [value_features(pointer, value) for value in values],
            [pointer in gold and is_same(value["value"], gold[pointer]) for value in values],
        )
        for pointer, values in candidates.items()
        if pointer in marks
    ]


def _fit_ranker(fields: Sequence[_Field]) -> Features:
    """Learns from pairs of a field's likeliest right candidate and each wrong one."""
    fields = [field for field in fields if any(field.are_right) and not all(field.are_right)]
    seen = {(name, f.document) for f in fields for one in f.features for name in one}
    counts = Counter(name for name, _ in sorted(seen)).most_common(_MAX_WEIGHTS)
    if not (names := [name for name, count in counts if count >= _MIN_DOCUMENTS]):
        return {}
    better, worse, weights = list[Features](), list[Features](), list[float]()
    for field in fields:
        right = [i for i, is_right in enumerate(field.are_right) if is_right]
        best = max(right, key=lambda index: field.values[index]["confidence"])
        wrong = [one for i, one in enumerate(field.features) if i not in right]
        better += [field.features[best]] * len(wrong)
        worse += wrong
        weights += [1 / math.sqrt(len(wrong))] * len(wrong)
    columns: Any = DictVectorizer().fit([dict.fromkeys(names, 1.0)])
    pairs = columns.transform(better) - columns.transform(worse)
    # Every other pair is reversed, which gives the regression its two classes.
    signs = np.resize([1, -1], len(weights))
    model = LogisticRegression(C=_RANKER_C, fit_intercept=False, max_iter=1000)
    model.fit(pairs.multiply(signs[:, None]).tocsr(), signs, sample_weight=weights)
    return dict(zip(columns.feature_names_, model.coef_[0].round(4).tolist(), strict=True))
