"""Reads CSV and TSV, as spreadsheets and people write them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ...nodes.prompt.size import MAX_CHARACTERS
from .columns import USUAL_NAMES, Columns, Record, key
from .options import LETTERS

_DELIMITERS = ",;\t|"
_ROWS_BEFORE_HEADER = 50


class _Header(NamedTuple):
    delimiter: str
    line: int
    """In a file with no header, the line before the first question."""
    names: list[str]


def read_delimited(text: str, columns: Columns, source: str) -> Iterator[Record]:
    if csv.field_size_limit() < MAX_CHARACTERS:
        csv.field_size_limit(MAX_CHARACTERS)
    header = _implied_header(text, columns) or _find_header(text, columns, source)
    if len(names := header.names) == 1 and not columns.needs_answers:  # commas may be the text's
        written = text.split("\n")[header.line - 1]
        header = header._replace(delimiter=next((d for d in _DELIMITERS if d in written), "\t"))
        header = header._replace(names=[names[0].strip(_DELIMITERS)])
    try:
        for role in () if columns.has_fields(names) else USUAL_NAMES:
            columns.find(role, names)
    except ValueError as error:
        raise ValueError(f"{source}, line {header.line}: {error}") from None
    for line, cells in _rows(text, header.delimiter, source, header.line or 1):
        if line == header.line or list(map(key, cells)) == list(map(key, names)):
            continue  # the header, which comes again where files were joined
        if all(re.fullmatch(r"[\s:]*(---+)?[\s:]*", cell) for cell in cells):
            continue  # a Markdown table's rule
        if any(cell.strip() for cell in cells[len(names) :]):
            raise ValueError(
                f"{source}, line {line}: it has {len(cells)} cells, and the header has "
                f"{len(names)}. Put a cell that holds {header.delimiter!r} in double quotes."
            )
        yield f"line {line}", list(zip(names, cells + [""] * len(names), strict=False))


def is_table(text: str, columns: Columns, source: str) -> bool:
    """Tells a table from a question on each line, one of which may hold a word like "input"."""
    header, lines = _find_header(text, columns, source), text.split("\n")
    found = [bool(columns.candidates(role, header.names)) for role in ("question", "answer")]
    is_first = not "".join(lines[: header.line - 1]).strip()
    are_names = all(len(name.split()) <= 3 and "?" not in name for name in header.names)
    has_tabs = all("\t" in line.strip() for line in lines if line.strip())
    has_header = are_names and found[0] and (is_first or found[1])
    return has_header or has_tabs or bool(_implied_header(text, columns))


def _implied_header(text: str, columns: Columns) -> _Header | None:
    """Names the columns of MMLU's layout: a question, its options and a letter, with no header."""
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        title_end, rows = 0, []
        with suppress(csv.Error):
            for cells in islice(filter(None, map(_trimmed, reader)), _ROWS_BEFORE_HEADER):
                if not rows and columns.matching("question", cells[:1] if cells[3:] else cells):
                    return None
                if rows or cells[3:]:
                    rows.append(cells)
                else:
                    title_end = reader.line_num
        letters = list(LETTERS[: len(rows[0]) - 2]) if rows else []
        if rows and all(row[-1].strip() in letters for row in rows[:2]):
            return _Header(delimiter, title_end, ["question", *letters, "answer"])
    return None


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _find_header(text: str, columns: Columns, source: str) -> _Header:
    """Finds the first row that names both columns, or else the closest, for the error."""
    lines = (found for found in enumerate(io.StringIO(text), start=1) if found[1].strip(",;\t| \n"))
    headers: list[_Header] = []
    for line, content in islice(lines, _ROWS_BEFORE_HEADER):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                names = next(csv.reader([content], delimiter=delimiter, skipinitialspace=True))
                headers.append(_Header(delimiter, line, _trimmed(names)))
    if not headers:
        raise ValueError(f"{source} has no questions.")

    def fit(header: _Header) -> tuple[int, int]:
        roles = sum(bool(columns.candidates(role, header.names)) for role in ("question", "answer"))
        roles = 2 if columns.has_fields(header.names) else roles
        return roles, len(header.names) > 1 if roles else len(header.names)

    return max(headers, key=fit)


def _rows(text: str, delimiter: str, source: str, start: int) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its first line's number. An open quote is an error."""
    lines = [line.rstrip(" \n") + "\n" for line in text.split("\n")[start - 1 :]]
    done = 0
    while done < len(lines):
        rest = (lines[index] for index in range(done, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
            yield start + done, cells
            done += reader.line_num
        except csv.Error as error:
            cells = lines[done].rstrip("\n").split(delimiter)
            # Tab-separated files are often written with no quoting at all.
            if delimiter != "\t" or any(cell.count('"') % 2 for cell in cells):
                cause = "a quote is not closed, or text follows it"
                cause = "a cell is too long" if "limit" in str(error) else cause
                raise ValueError(f"{source}, line {start + done}: {cause}.") from None
            yield start + done, cells
            done += 1
