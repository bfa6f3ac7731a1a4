"""Opens a file of questions, and hands it to the reader for its format."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...nodes.prompt.saved_text import decode
from .columns import Columns, Record
from .delimited import is_table, read_delimited
from .json_files import read_json
from .xml_files import read_xml

MAX_FILE_BYTES = 100_000_000
_LIMIT = f"{MAX_FILE_BYTES // 10**6} MB"
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml")

# As copied from a chat or a README. Its line breaks stay, for the line numbers in errors.
_FENCED = re.compile(r"(\s*)```\w*(\n.*)\n```", re.DOTALL)
_JSON_START = re.compile(r"\s*(\{|\[(?!\w+\]))")  # and not a tag, such as [Algebra]


def read_file(path: Path, columns: Columns, encoding: str | None) -> Iterator[Record]:
    try:
        with path.open("rb") as file:
            is_too_large = path.stat().st_size > MAX_FILE_BYTES
            data = b"" if is_too_large else file.read(MAX_FILE_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from error
    if is_too_large or len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {_LIMIT}.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise ValueError(
            f"{path} is a workbook or Parquet file. Save it as CSV, or load it in pandas."
        )
    text, suffix = decode(data, str(path), encoding), path.suffix.lower()
    if fenced := _FENCED.fullmatch(text.rstrip()):
        text = fenced[1] + fenced[2]
    if suffix == ".xml" or text.lstrip().startswith("<?xml"):
        return read_xml(text, columns, str(path))
    looks_like_json = suffix not in (".csv", ".tsv") and _JSON_START.match(text) is not None
    is_json = suffix in (".json", ".jsonl", ".ndjson") or looks_like_json
    is_plain = not (is_json or suffix in _SUFFIXES) and columns == Columns(needs_answers=False)
    if is_plain and not is_table(text, columns, str(path)):
        lines = enumerate(text.split("\n"), start=1)
        return ((f"line {number}", [("question", line)]) for number, line in lines)
    return (read_json if is_json else read_delimited)(text, columns, str(path))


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
