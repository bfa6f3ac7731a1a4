"""Splitting generated text into segments, between tokens and between characters."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

from ..transcript import Transcript
from .state import TraceSegment

# Each matches the whole run of whitespace between two segments.
_SEPARATORS = {
    "paragraph": re.compile(r"\n[^\S\n]*\n\s*"),
    "line": re.compile(r"\n\s*"),
}


def split_segments(transcript: Transcript, unit: str) -> list[TraceSegment]:
    """Leaves out the tokens of an unfinished last character."""
    text, boundaries = transcript.text, transcript.boundaries
    offsets = [0, *accumulate(map(len, transcript.pieces))]
    cuts = {0, boundaries[-1]}
    for gap in _SEPARATORS[unit].finditer(text):
        if text[: gap.start()].strip() and gap.end() < len(text):
            # A token may run from the separator into the next word; it then opens that segment.
            inside = [count for count in boundaries if gap.start() <= offsets[count] <= gap.end()]
            cuts.update(inside[-1:])
    ids, probs = transcript.token_ids, transcript.probs
    return [
        TraceSegment(
            text=text[offsets[start] : offsets[end]],
            is_summary=False,
            token_ids=ids[start:end],
            probs=probs[start:end],
        )
        for start, end in pairwise(sorted(cuts))
    ]


def trace_ids(trace: Sequence[TraceSegment]) -> list[int]:
    return [token for segment in trace for token in segment["token_ids"]]


def trace_text(trace: Sequence[TraceSegment]) -> str:
    return "".join(segment["text"] for segment in trace)
