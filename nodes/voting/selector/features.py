"""Describes each candidate answer by numbers that any backend and any question can give.

A stored selector weighs these by name, so what a name measures must never change.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

from ...text.echoes import asking_part, numbers_in, words_in
from .arithmetic import arithmetic_features

Candidate = Mapping[str, Any]
"""A GCoT path or a RecRoll round: `text`, `answer`, `finish_reason`, `probs`, `answer_probs`."""
Features = dict[str, float]

_WINDOW = 16
_LEAST = 1e-6


def candidate_features(question: str, candidates: Sequence[Candidate]) -> list[Features]:
    """Describes each candidate by its probabilities, its text and its likeness to the others."""
    asked, whole, source = _words(asking_part(question)), _words(question), _source(question)
    said = {i: _words(one["answer"]) - asked for i, one in enumerate(candidates) if one["answer"]}
    return [
        {
            **_of_probabilities(candidate),
            **_of_numbers(question, candidate),
            **_of_wording(candidate, said.get(index, set()), whole, source),
            "likeness": _likeness(said, index),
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
    return {
        "unused_numbers": min(2, len(given - used)),
        "new_numbers": math.log1p(len(used - given)),
        "has_number": float(bool(stated)),
        "repeats_a_given_number": float(bool(stated) and stated <= given),
        "has_fraction": float(any("." in number for number in stated - given)),
        "has_unworked_number": float(bool(stated - used)),
        **arithmetic_features(question, text, candidate["answer"]),
    }


def _of_wording(
    candidate: Candidate, added: set[str], question: set[str], source: set[str]
) -> Features:
    """Describes word overlap. `added` is the answer's words that were not asked."""
    words, written = _words(candidate["answer"]), words_in(candidate["text"])
    phrases = list(zip(written, written[1:], written[2:], written[3:], strict=False))
    return {
        "answer_length": math.log1p(len(words)),
        "added_words": math.log1p(len(added)),
        "from_question": _share(added, question),
        "from_source": _share(added, source),
        "source_words": math.log1p(len(added & source)),
        "from_reasoning": _share(added, set(written)),
        "on_topic": _share(set(written), question),
        "repetition": 1 - len(set(phrases)) / len(phrases) if phrases else 0.0,
    }


def _source(question: str) -> set[str]:
    """Finds the sentence of any passage that shares the most rare words with what is asked."""
    asked = asking_part(question)
    passage, words = question.strip().removesuffix(asked), _words(asked)
    sentences = list(map(_words, re.split(r"(?<=[.?!])\s+", passage)))
    counts = Counter(word for sentence in sentences for word in sentence)
    return max(sentences, key=lambda sentence: math.fsum(1 / counts[w] for w in sentence & words))


def _likeness(said: Mapping[int, set[str]], index: int) -> float:
    """Measures how much of the other answers this one holds."""
    own = said.get(index, set())
    return fmean([_share(words, own) for other, words in said.items() if other != index] or [0])


def _share(words: set[str], among: set[str]) -> float:
    return len(words & among) / len(words) if words else 0.0


def _words(text: str) -> set[str]:
    return set(words_in(text))


def _log(prob: float) -> float:
    return math.log(max(prob, _LEAST))
