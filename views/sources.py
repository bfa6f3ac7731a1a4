"""Finds a result's fields and citations in its input, so that a picture can light them up."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ..nodes.voting.candidate import Record
from .tokens import shortened

_MAX_GAP_CHARACTERS = 800


class Stretch(NamedTuple):
    text: str
    quoted_by: list[int]
    """Indices among the fields, and then the citations."""


def marked_sources(result: Record) -> list[tuple[str, list[Stretch]]]:
    """Returns the name and the text of each source that is quoted, cut where quotations meet."""
    sources, spans = [*_sources(result)], defaultdict[int, dict[int, range]](dict)
    for number, item in enumerate([*result["fields"].values(), *result["citations"]]):
        quote, named = item.get("quote") or item.get("source"), _name(item)
        # An offset leaves out the line breaks between a message's blocks, so the nearest counts.
        places = [
            (name != named, abs(found.start() - (item.get("start") or 0)), index, found.start())
            for index, (name, text) in enumerate(sources if quote else [])
            for found in re.finditer(f"(?={re.escape(quote)})", text)
        ]
        if places:
            *_, index, start = min(places)
            spans[index][number] = range(start, start + len(quote))
    return [(sources[i][0], [*_stretches(sources[i][1], spans[i])]) for i in sorted(spans)]


def _sources(result: Record) -> Iterator[tuple[str, str]]:
    task = result.get("prepared_task") or {"question": result.get("question", "")}
    texts = task.get("sources") or [task["question"]]
    origins = task.get("origins") or [{"message": 0}] * len(texts)
    found = [(_name(origin), text) for origin, text in zip(origins, texts, strict=True)]
    found += [(_name({"passage": i}), text) for i, text in enumerate(task.get("passages", []))]
    yield from dict.fromkeys(found)


def _name(origin: Record) -> str:
    kinds = (kind for kind in ("message", "passage") if origin.get(kind) is not None)
    return next((f"{kind.title()} {origin[kind]}" for kind in kinds), "Prompt")


def _stretches(text: str, spans: dict[int, range]) -> Iterator[Stretch]:
    edges = {0, len(text), *(edge for span in spans.values() for edge in (span.start, span.stop))}
    for start, end in pairwise(sorted(edges)):
        quoted_by, part = [n for n, span in spans.items() if start in span], text[start:end]
        yield Stretch(part if quoted_by else shortened(part, _MAX_GAP_CHARACTERS), quoted_by)
