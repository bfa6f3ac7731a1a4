"""Splits generated text into segments, between tokens and between characters."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise

from ....llm_backends import Token
from ...decoding.transcript import Transcript
from ..state import TraceSegment

# Each ends where the next segment's text starts.
_SEPARATORS = {
    "paragraph": re.compile(r"\n[^\S\n]*\n\s*"),
    "line": re.compile(r"\n\s*"),
    # Not after the number that opens a list item.
    "sentence": re.compile(
        r"\n\s*|(?<!^\d)(?<!^\d\d)[.!?][\"')*]*\s+(?![a-z\s])|[\u3002\uff01\uff1f]\s*", re.M
    ),
}


def starts_by_unit(transcript: Transcript, unit: str) -> list[int]:
    """Returns the offsets in the text at which segments start."""
    text = transcript.text
    if unit == "token":
        return list(accumulate(map(len, transcript.pieces)))
    first = len(text) - len(text.lstrip())
    return [gap.end() for gap in _SEPARATORS[unit].finditer(text, first)]


def starts_of_parts(text: str, parts: Iterable[object]) -> list[int]:
    """Finds where a user's segments start. What lies between two goes with the earlier."""
    starts, position = [], 0
    for part in filter(None, parts):
        if not isinstance(part, str) or (start := text.find(part, position)) < 0:
            raise ValueError(f"segmenter must return parts of the text in order, not {part!r}.")
        starts.append(start)
        position = start + len(part)
    return starts[1:]


def split_segments(transcript: Transcript, starts: Iterable[int]) -> list[TraceSegment]:
    """Cuts a transcript into segments at `starts`, between tokens.

    A token that spans a start opens the later segment. An unfinished character is left out.
    """
    text, boundaries = transcript.text, transcript.boundaries
    offsets = [0, *accumulate(map(len, transcript.pieces))]
    cuts = {0, boundaries[-1]}
    for start in starts:
        if start < len(text):
            cuts.add(boundaries[bisect_right(boundaries, start, key=offsets.__getitem__) - 1])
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


def trace_tokens(trace: Sequence[TraceSegment]) -> list[Token]:
    """Returns the tokens of segments that the model wrote. A summary has no probabilities."""
    pairs = (zip(segment["token_ids"], segment["probs"], strict=True) for segment in trace)
    return [Token(id, prob, 0.0) for id, prob in chain.from_iterable(pairs)]


def trace_text(trace: Sequence[TraceSegment]) -> str:
    return "".join(segment["text"] for segment in trace)
