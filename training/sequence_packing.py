"""Joins rows that begin alike into one sequence, so that their beginning is computed once.

A round's text, its answer and its self-check each go on from the one before. Joining them needs no
special mask, so it suits every kind of layer, and the loss is that of the rows apart.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from .rows import Row

IGNORED = -100


@dataclass
class Joined:
    """Token ids, and at each place the token that should be predicted there, or `IGNORED`."""

    input_ids: list[int]
    labels: list[int]
    rows: int = 0


def joined(rows: Iterable[Row]) -> list[Joined]:
    """Returns sequences that between them have each row's labels once."""
    sequences = list[Joined]()
    # A row's last token is predicted and never read, so an end token keeps no rows apart.
    for read, row in sorted(((_read(row), row) for row in rows), key=lambda p: p[0], reverse=True):
        place = slice(len(row.context), len(read) + 1)
        if not (sequences and _has_room(sequences[-1], read, place)):
            sequences.append(Joined([*read, row.token_ids[-1]], [IGNORED] * place.stop))
        sequences[-1].labels[place] = row.token_ids
        sequences[-1].rows += 1
    return sequences


def _read(row: Row) -> list[int]:
    return [*row.context, *row.token_ids[:-1]]


def _has_room(sequence: Joined, read: list[int], place: slice) -> bool:
    is_free = set(sequence.labels[place]) == {IGNORED}
    return is_free and sequence.input_ids[:-1][: len(read)] == read
