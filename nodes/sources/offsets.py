"""Says where in the input each field's source stands. It needs no model.

A value may occur several times, as a total that is also a price does. The occurrence is chosen that
no other field has, that is nearest to the rest of its object, and that follows the field's name.
"""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from ..runtime.state import NOWHERE, Field, Origin
from ..text import Span
from ..text.words import stem, words_in, words_of_a_name
from .index import BREAK, Sources, sources_of


def with_offsets(fields: Mapping[str, Field], task: Mapping[str, Any]) -> dict[str, Field]:
    """Adds `start`, `end`, `message` and `passage` to each field. It may block."""
    sources = sources_of(task)
    origins: list[Origin] = task.get("origins") or [{} if "sources" in task else {"message": 0}]
    origins = origins + [Origin()] * (len(sources.texts) - len(origins))

    @lru_cache(maxsize=None, typed=True)
    def occurrences(value: Any, source: str) -> list[Span]:
        found = sources.find_all(value) or sources.find_all(source)
        found = found or [one.span() for one in re.finditer(re.escape(source), sources.text)]
        for key in ("passage", "message"):  # a question may repeat what a passage says
            if given := [span for span in found if key in origins[sources.locate(span)[0]]]:
                return given
        return []

    options = {p: occurrences(f["value"], f["source"]) for p, f in fields.items() if f["source"]}
    placed: dict[str, Any] = {pointer: {**field, **NOWHERE} for pointer, field in fields.items()}
    for pointer, span in _chosen(sources, options).items():
        index, start, end = sources.locate(span)
        origin: dict[str, Any] = {**origins[index]}
        joins = origin.pop("joins", [])
        quote = enumerate(sources.text[slice(*span)], start)
        placed[pointer] |= origin | {
            "source": "".join(character for at, character in quote if at not in joins),
            "start": start - bisect_left(joins, start),
            "end": end - bisect_left(joins, end),
        }
    return placed


def _chosen(sources: Sources, options: Mapping[str, list[Span]]) -> dict[str, Span]:
    """Chooses one span for each pointer. Those with only one come first, and guide the rest."""
    breaks = [found.start() for found in re.finditer(f"[\n{BREAK}]", sources.text)]
    chosen, taken, by_parent = dict[str, Span](), set[int](), defaultdict[str, list[Span]](list)
    for pointer in sorted(filter(options.get, options), key=lambda p: len(options[p]) > 1):
        parent = pointer.rpartition("/")[0]
        spans = _least(options[pointer], lambda span: span[0] in taken or span[1] - 1 in taken)
        # The fields at the top of a document are spread all over it.
        siblings = by_parent[parent][-1:] if parent else []
        for start, _ in siblings:
            line = bisect_left(breaks, start)
            spans = _least(spans, lambda span, n=line: abs(bisect_left(breaks, span[0]) - n))
        spans = _least(spans, lambda span, p=pointer: words_since_name(sources, span, p))
        for start, end in siblings:
            spans = _least(spans, lambda span, a=start, b=end: max(span[0] - b, a - span[1]))
        chosen[pointer] = spans[0]
        by_parent[parent].append(spans[0])
        taken.update(range(*spans[0]))
    return chosen


def _least(spans: list[Span], key: Callable[[Span], float]) -> list[Span]:
    if len(spans) < 2:
        return spans
    least = min(keys := list(map(key, spans)))
    return [span for span, size in zip(spans, keys, strict=True) if size == least]


def words_since_name(sources: Sources, span: Span, pointer: str) -> float:
    """Counts the words between a span and a word of the field's name, if one is near before it."""
    name = {*map(stem, words_of_a_name(pointer))}
    words = enumerate(reversed(words_in(sources.before(span[0]))))
    return next((n for n, word in words if word.isalpha() and stem(word) in name), math.inf)
