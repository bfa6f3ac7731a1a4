"""Describes how a candidate has used the question's numbers."""

import math
import re
from collections import Counter
from functools import lru_cache
from itertools import combinations

from ...text.notation import without_thousands_commas
from ...text.sums import written_sums

_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,15})?")
_NEGATIVE = re.compile(r"(?:^|[a-z=] )-\d")
# More numbers than these can be combined into almost any answer, or are a passage's.
_MOST_COMBINED, _MOST_OF_A_SUM = 4, 6
_DIGITS = 6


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
    idle = len(set(given) - set(used)) if len(given) <= _MOST_OF_A_SUM else 0
    possible = _results_of(tuple(sorted(given))) if 1 < len(given) <= _MOST_COMBINED else ()
    return {
        "right_sums": math.log1p(sum(one.holds for one in sums)),
        "has_wrong_sum": float(not all(one.holds for one in sums)),
        "unfounded_operands": min(2, unfounded),
        "reused_operands": min(2, reused),
        "idle_numbers": min(2, idle),
        "is_last_result": float(any(one.result in stated for one in sums[-1:])),
        "combines_all_numbers": float(any(round(n, _DIGITS) in possible for n in stated)),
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
            results |= _results_of(tuple(sorted([*rest, round(value, _DIGITS)])))
    return frozenset(results)


def _numbers(text: str) -> list[float]:
    return list(map(float, _NUMBER.findall(without_thousands_commas(text))))
