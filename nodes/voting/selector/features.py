"""Describes candidates and votes by numbers that any backend and any question can give.

A stored selector weighs these by name, so what a name measures must never change.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, combinations
from statistics import fmean

from ...text.numbers import without_thousands_commas, written_sums
from ...text.words import asking_part, words_in
from ..candidate import Record
from ..vote import Vote

Features = dict[str, float]
OF_THE_VOTE = ("confidence", "backers")
"""The other features of a vote are those of its leader."""

# Stored selectors were fitted on these features, so their bounds cannot change.
_MAX_STRETCH = 16
_MIN_PROB, _MAX_PROB = 1e-6, 0.99
_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,15})?")
_NEGATIVE = re.compile(r"(?:^|[a-z=] )-\d")
# More numbers can be combined into almost any answer, and still more suggest a passage, not a sum.
_MAX_COMBINED, _MAX_OPERANDS = 4, 6
_MAX_DECIMALS = 6


def vote_features(vote: Vote) -> Features:
    """Describes how clear the vote was, and how good its leader looks by itself."""
    features = candidate_features(vote.question, [one.record for one in vote.candidates])
    return {
        "confidence": log_odds(vote.share, _MAX_PROB),
        "backers": math.log(len(vote.backers)),
        **features[vote.leader],
    }


def candidate_features(question: str, candidates: Sequence[Record]) -> list[Features]:
    """Describes each path or round by its probabilities, text and likeness to the others."""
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
    size, sums = min(_MAX_STRETCH, len(values)), [0.0, *accumulate(values)]
    return min(end - start for start, end in zip(sums, sums[size:], strict=False)) / max(1, size)


def _of_probabilities(candidate: Record) -> Features:
    logs = [floored_log(prob) for prob in candidate.get("probs", [])] or [0.0]
    # The first token's rank was forced, and says little about the rest.
    own = logs[1:] or logs
    answer = [floored_log(prob) for prob in candidate.get("answer_probs", [])] or own[
        -_MAX_STRETCH:
    ]
    return {
        "first_token": logs[0],
        "mean_token": fmean(own),
        "lowest_window": lowest_window(own),
        "last_window": fmean(own[-_MAX_STRETCH:]),
        "mean_answer_token": fmean(answer),
        "lowest_answer_token": min(answer),
        "length": math.log(len(logs)),
        "is_cut_off": float(candidate["finish_reason"] == "length"),
    }


def _of_numbers(question: str, candidate: Record) -> Features:
    text = candidate["text"]
    given, used, stated = _magnitudes(question), _magnitudes(text), _magnitudes(candidate["answer"])
    return {
        "unused_numbers": min(2, len(given - used)),
        "new_numbers": math.log1p(len(used - given)),
        "has_number": float(bool(stated)),
        "repeats_a_given_number": float(bool(stated) and stated <= given),
        "has_fraction": float(any("." in number for number in stated - given)),
        "has_unworked_number": float(bool(stated - used)),
        **arithmetic_features(question, text, candidate["answer"]),
    }


def arithmetic_features(question: str, text: str, answer: str) -> dict[str, float]:
    """Describes a text's arithmetic. Counts stop at 2, so that long texts are no outliers."""
    given, sums = _numbers(question), written_sums(text)
    stated = _numbers(answer)[-1:]
    at_hand, used, unfounded = Counter(given), Counter[float](), 0
    for one in sums:
        unfounded += sum(operand not in at_hand for operand in one.operands)
        used.update(one.operands)
        at_hand[one.result] += 1
    reused = sum(count for number, count in (used - at_hand).items() if number in at_hand)
    idle = len(set(given) - set(used)) if len(given) <= _MAX_OPERANDS else 0
    possible = _results_of(tuple(sorted(given))) if 1 < len(given) <= _MAX_COMBINED else ()
    return {
        "right_sums": math.log1p(sum(one.holds for one in sums)),
        "has_wrong_sum": float(not all(one.holds for one in sums)),
        "unfounded_operands": min(2, unfounded),
        "reused_operands": min(2, reused),
        "idle_numbers": min(2, idle),
        "is_last_result": float(any(one.result in stated for one in sums[-1:])),
        "combines_all_numbers": float(any(round(n, _MAX_DECIMALS) in possible for n in stated)),
        "is_not_positive": float(bool(_NEGATIVE.search(answer)) or stated == [0]),
        "magnitude": math.log1p(min(sum(stated), 1e4)),
    }


@lru_cache(maxsize=1024)
def _results_of(numbers: tuple[float, ...]) -> frozenset[float]:
    """Lists what the four operations can make of the numbers, using each once."""
    if len(numbers) == 1:
        return frozenset(numbers)
    results = set[float]()
    for first, second in combinations(range(len(numbers)), 2):
        a, b = numbers[first], numbers[second]
        rest = [number for place, number in enumerate(numbers) if place not in (first, second)]
        for value in {a + b, abs(a - b), a * b, *([a / b, b / a] if a and b else [])}:
            results |= _results_of(tuple(sorted([*rest, round(value, _MAX_DECIMALS)])))
    return frozenset(results)


def _magnitudes(text: str) -> set[str]:
    """Reads numbers as stored selectors have learnt them, whatever `text.numbers` does."""
    found = re.findall(r"\d+(?:\.\d+)?", without_thousands_commas(text))
    return {one.rstrip("0").rstrip(".") if "." in one else one for one in found}


def _numbers(text: str) -> list[float]:
    return list(map(float, _NUMBER.findall(without_thousands_commas(text))))


def _of_wording(
    candidate: Record, added: set[str], question: set[str], source: set[str]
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


def floored_log(prob: float) -> float:
    return math.log(max(prob, _MIN_PROB))


def logistic(odds: float) -> float:
    """Turns log odds into a probability, in a form that cannot overflow."""
    return (1 + math.tanh(odds / 2)) / 2


def log_odds(share: float, surest: float) -> float:
    share = min(max(share, 1 - surest), surest)
    return math.log(share / (1 - share))
