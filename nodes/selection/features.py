"""Describes each candidate answer by numbers that any backend and any question can give.

A stored selector weighs these by name, so what a name measures must never change.
"""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

from ..answers.echoes import asking_part, numbers_in
from .sums import check_sums

Candidate = Mapping[str, Any]
"""A GCoT path or a RecRoll round: `text`, `answer`, `finish_reason`, `probs`, `answer_probs`."""
Features = dict[str, float]

_WINDOW = 16
_LEAST = 1e-6
_WORD = re.compile(r"\w+")


def candidate_features(question: str, candidates: Sequence[Candidate]) -> list[Features]:
    """Describes each candidate by its probabilities, its text and its likeness to the others."""
    said = [_words(candidate["answer"]) - _words(asking_part(question)) for candidate in candidates]
    return [
        {
            **_of_probabilities(candidate),
            **_of_numbers(question, candidate),
            **_of_wording(question, candidate),
            "likeness": _likeness(said[index], [*said[:index], *said[index + 1 :]]),
        }
        for index, candidate in enumerate(candidates)
    ]


def lowest_window(values: Sequence[float]) -> float:
    """Returns the mean of the lowest stretch of a path, as DeepConf does."""
    size, sums = min(_WINDOW, len(values)), [0.0, *accumulate(values)]
    return min(end - start for start, end in zip(sums, sums[size:], strict=False)) / max(1, size)


def _of_probabilities(candidate: Candidate) -> Features:
    # A round that an earlier release stored has none.
    logs = [_log(prob) for prob in candidate.get("probs", [])] or [0.0]
    # The first token's rank was forced, and says little about the rest.
    own = logs[1:] or logs
    answer = [_log(prob) for prob in candidate.get("answer_probs", [])] or own[-_WINDOW:]
    return {
        "first_token": logs[0],
        "mean_token": fmean(own),
        "lowest_window": lowest_window(own),
        "last_window": fmean(own[-_WINDOW:]),
        "mean_answer_token": fmean(answer),
        "lowest_answer_token": min(answer),
        "length": math.log(len(logs)),
        "is_cut_off": float(candidate["finish_reason"] == "length"),
    }


def _of_numbers(question: str, candidate: Candidate) -> Features:
    text = candidate["text"]
    given, used, stated = numbers_in(question), numbers_in(text), numbers_in(candidate["answer"])
    right, wrong = check_sums(text)
    return {
        "unused_numbers": min(2, len(given - used)),
        "new_numbers": math.log1p(len(used - given)),
        "has_number": float(bool(stated)),
        "repeats_a_given_number": float(bool(stated) and stated <= given),
        "has_fraction": float(any("." in number for number in stated - given)),
        "has_unworked_number": float(bool(stated - used)),
        "right_sums": math.log1p(right),
        "has_wrong_sum": float(bool(wrong)),
    }


def _of_wording(question: str, candidate: Candidate) -> Features:
    words, written = _words(candidate["answer"]), _WORD.findall(candidate["text"].casefold())
    added = words - _words(asking_part(question))
    phrases = list(zip(written, written[1:], written[2:], written[3:], strict=False))
    return {
        "answer_length": math.log1p(len(words)),
        "added_words": math.log1p(len(added)),
        "from_question": _share(added, _words(question)),
        "from_reasoning": _share(added, set(written)),
        "on_topic": _share(set(written), _words(question)),
        "repetition": 1 - len(set(phrases)) / len(phrases) if phrases else 0.0,
    }


def _likeness(words: set[str], others: Sequence[set[str]]) -> float:
    """Measures how much of the other answers this one holds."""
    return fmean([_share(other, words) for other in others]) if others else 0.0


def _share(words: set[str], among: set[str]) -> float:
    return len(words & among) / len(words) if words else 0.0


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _log(prob: float) -> float:
    return math.log(max(prob, _LEAST))
