"""Reads the records of a CSV, TSV, XML or text file, or of a folder, as people save them."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ...nodes.prompt.encode import MAX_CHARACTERS
from ...nodes.prompt.saved_text import decode
from .columns import USUAL_NAMES, Columns, Record, key, located
from .json_files import read_json
from .options import LETTERS

MAX_FILE_BYTES = 100_000_000
_LIMIT = f"{MAX_FILE_BYTES // 10**6} MB"
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml")

# A code block, as copied from a chat. Its line breaks are kept, for the line numbers in errors.
_FENCED = re.compile(r"(\s*)```\w*(\n.*)\n```", re.DOTALL)
_JSON_START = re.compile(r"\s*(\{|\[(?!\w+\]))")  # and not a tag, such as [Algebra]

_DELIMITERS = ",;\t|"
_MAX_ROWS_BEFORE_HEADER = 50
_MARKDOWN_RULE = re.compile(r"[\s:]*(---+)?[\s:]*")
# A cell such as `"Hi" is what?`, in a tab-separated file that was written without quoting.
_BARE_QUOTE = re.compile(r'(?<![^\t\n]) *"[^"\t\n]+"(?: +\S|[^"\s])[^\t\n]*')
# A quoted cell, or a comma or semicolon as a sentence or a number has it.
_WITHIN_A_CELL = re.compile(r'"[^"]*"|[,;](?= )|(?<=\d),(?=\d)|[,;\t ]+$', re.MULTILINE)

_log = logging.getLogger(__name__)


def read_file(path: Path, columns: Columns, encoding: str | None) -> Iterator[Record]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {_LIMIT}.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise ValueError(
            f"{path} is a workbook or Parquet file. Save it as CSV, or load it in pandas."
        )
    text, suffix = decode(data, str(path), encoding), path.suffix.lower()
    if fenced := _FENCED.fullmatch(text.rstrip()):
        text = fenced[1] + fenced[2]
    if suffix == ".xml" or text.lstrip().startswith("<?xml"):
        return _read_xml(text, columns, str(path))
    looks_like_json = suffix not in (".csv", ".tsv") and _JSON_START.match(text) is not None
    is_json = suffix in (".json", ".jsonl", ".ndjson") or looks_like_json
    is_plain = not (is_json or suffix in _SUFFIXES) and columns == Columns(needs_answers=False)
    if is_plain and not _is_table(text, columns, str(path)):
        lines = enumerate(text.split("\n"), start=1)
        return ((f"line {number}", [("question", line)]) for number, line in lines)
    return (read_json if is_json else _read_table)(text, columns, str(path))


def read_folder(folder: Path, columns: Columns, encoding: str | None) -> Iterator[Record]:
    """Reads every file of questions under a folder, as MATH and MMLU are laid out."""
    paths, size = [], 0
    for path in folder.rglob("[!.]*"):
        if path.suffix.lower() in _SUFFIXES and path.is_file():
            paths.append(path)
            if (size := size + path.stat().st_size) > MAX_FILE_BYTES:
                raise ValueError(f"{folder} holds more than the limit of {_LIMIT}.")
    for path in sorted(paths):
        for place, cells in read_file(path, columns, encoding):
            yield f"{path.relative_to(folder)}, {place}", cells


class _Header(NamedTuple):
    delimiter: str
    line: int
    """In a file with no header, the line before the first question."""
    names: list[str]


def _read_table(text: str, columns: Columns, source: str) -> Iterator[Record]:
    """Reads CSV or TSV. pandas would not say on which line a bad row is."""
    delimiter, start, names = header = _find_header(text, columns, source)
    if implied := _one_column_header(text, header, columns, source):
        delimiter, start, names = implied
    elif len(names) == 1 and not columns.needs_answers:  # any commas may belong to the questions
        delimiter = next((one for one in _DELIMITERS if one in text.split("\n")[start - 1]), "\t")
        names = [names[0].strip(_DELIMITERS)]
    with located(source, f"line {start}"):
        for role in () if columns.has_fields(names) else USUAL_NAMES:
            columns.find(role, names)
    if delimiter == "\t":
        text = _BARE_QUOTE.sub(lambda cell: '"{}"'.format(cell[0].replace('"', '""')), text)
    lines = [line.rstrip(" ") + "\n" for line in text.split("\n")]
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"line {start + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise ValueError(
                    f"{source}, {place}: it has {len(cells)} cells, and the header has "
                    f"{len(names)}. Put a cell that holds {delimiter!r} in double quotes."
                )
            is_header = [*map(key, cells)] == [*map(key, names)]  # joined files repeat it
            if not (is_header or all(map(_MARKDOWN_RULE.fullmatch, cells))):
                yield place, list(zip(names, cells + [""] * len(names), strict=False))
            place = f"line {start + reader.line_num + 1}"
    except csv.Error as error:
        unclosed = "a quote is not closed, or text follows it"
        cause = "a cell is too long" if "limit" in str(error) else unclosed
        raise ValueError(f"{source}, {place}: {cause}.") from None


def _is_table(text: str, columns: Columns, source: str) -> bool:
    """Tells a table from plain lines of questions, one of which may hold a word like "input"."""
    _, start, names = _find_header(text, columns, source)
    lines = text.split("\n")
    has_question, has_answer = (columns.candidates(role, names) for role in ("question", "answer"))
    is_first = not "".join(lines[: start - 1]).strip()
    has_tabs = all("\t" in line.strip() for line in lines if line.strip())
    return has_tabs or bool(_are_names(names) and has_question and (is_first or has_answer))


def _are_names(cells: list[str]) -> bool:
    return all(len(cell.split()) <= 3 and "?" not in cell for cell in cells)


def _one_column_header(text: str, found: _Header, columns: Columns, source: str) -> _Header | None:
    """Names the only column of a file that has no header, where questions alone will do.

    Most rows of a wider table have the same number of cells, which the commas of prose do not give.
    """
    is_named = columns.candidates("question", found.names) and _are_names(found.names)
    if is_named or columns != Columns(needs_answers=False):
        return None
    if re.search("[,;\t]", _WITHIN_A_CELL.sub("", text)):
        return None
    delimiter = "\t"
    for one in _DELIMITERS:
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=one, skipinitialspace=True))
        except csv.Error:
            return None
        rows = [cells for cells in rows if "".join(cells).strip(_DELIMITERS + " ")]
        widths = Counter(len(cells) for cells in rows if "".join(cells[1:]).strip())
        if 2 * max(widths.values(), default=0) > len(rows):
            return None
        if not widths and all(cells[1:] for cells in rows):  # a spreadsheet's empty columns
            delimiter = one
    first = text.strip().partition("\n")[0][:60]  # it may be a title, or a name that is new to us
    _log.warning("%s has no known header, so each row is a question, even %r.", source, first)
    return _Header(delimiter, 0, ["question"])


def _find_header(text: str, columns: Columns, source: str) -> _Header:
    """Finds the first row that names both columns, or else the closest one, for the error.

    `csv.Sniffer` cannot do this, since title lines and commas in the questions mislead it.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    headers: list[_Header] = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows: list[_Header] = []
        with suppress(csv.Error):
            filled = (cells for cells in reader if "".join(cells).strip(_DELIMITERS + " "))
            for cells in islice(filled, _MAX_ROWS_BEFORE_HEADER):
                while not cells[-1].strip():
                    cells.pop()
                rows.append(_Header(delimiter, reader.line_num, cells))
        if implied := _mmlu_header(rows, columns):
            return implied
        headers += rows
    if not headers:
        raise ValueError(f"{source} has no questions.")

    def fit(header: _Header) -> tuple[int, int, int]:
        roles = sum(bool(columns.candidates(role, header.names)) for role in ("question", "answer"))
        roles = 2 if columns.has_fields(header.names) else roles
        return roles, len(header.names) > 1 if roles else len(header.names), -header.line

    return max(headers, key=fit)


def _mmlu_header(rows: list[_Header], columns: Columns) -> _Header | None:
    """Names the columns of MMLU's layout: a question, its options and a letter, with no header."""
    titles = list(takewhile(lambda row: len(row.names) < 4, rows))
    if not (first := [row.names for row in rows[len(titles) :][:2]]):
        return None
    named = [first[0][0], *(name for title in titles for name in title.names)]
    letters = list(LETTERS[: len(first[0]) - 2])
    if columns.matching("question", named) or any(row[-1].strip() not in letters for row in first):
        return None
    line = titles[-1].line if titles else 0
    return _Header(rows[0].delimiter, line, ["question", *letters, "answer"])


def _read_xml(text: str, columns: Columns, source: str) -> Iterator[Record]:
    """Reads XML in which an element's children are a question's fields, as in ASDiv."""
    if "<!ENTITY" in text:  # which can expand without bound
        raise ValueError(f"{source} defines entities of its own, which are not read.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"{source}: it is not valid XML: {error}.") from None
    rows = (element for element in root.iter() if _is_xml_row(element, columns))
    for number, row in enumerate(rows, start=1):
        yield f"<{row.tag}> {number}", [(field.tag, _xml_value(field)) for field in row]


def _is_xml_row(element: ElementTree.Element, columns: Columns) -> bool:
    texts = [field.tag for field in element if isinstance(_xml_value(field), str)]
    return bool(columns.candidates("question", texts))


def _xml_value(field: ElementTree.Element) -> str | list[str]:
    if len(field) and not (field.text or "").strip():
        return ["".join(part.itertext()) for part in field]
    return "".join(field.itertext())
