"""Writes CSV that a spreadsheet opens as text, never as formulas."""

import csv
import json
import os
import re
from contextlib import nullcontext

import pandas as pd

from ..nodes.runtime.files import replacing

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+\.?\d*")


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Writes a table as CSV, with the byte-order mark that tells Excel that it is UTF-8."""
    is_file = isinstance(path, str | os.PathLike) and "://" not in str(path)
    with replacing(path) if is_file else nullcontext(path) as draft:  # pandas takes streams too
        table.map(_as_text).to_csv(
            draft,
            index=False,
            encoding="utf-8-sig",
            errors="backslashreplace",
            quoting=csv.QUOTE_NONNUMERIC,
        )


def _as_text(cell: object) -> object:
    if isinstance(cell, list):
        cell = cell[0] if len(cell) == 1 else json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
