"""Reads JSON and JSON Lines, and finds the rows in the layouts of SQuAD, DROP and BIG-bench."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from .columns import Columns, Record

_SPACE = re.compile(r"[\s\ufeff]*")  # joined files keep their byte-order marks

# The keys of one row of BFCL or DROP, whose lists are not a file's rows.
_ROWS_WITH_LISTS = ({"id", "function"}, {"id", "ground_truth"}, {"passage", "qa_pairs"})


class _Object(dict[str, Any]):
    """A JSON object that keeps all its pairs, so that a repeated key is noticed."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def read_json(text: str, columns: Columns, source: str) -> Iterator[Record]:
    documents = list(_documents(text, source))
    if len(documents) == 1:
        rows = _rows(documents[0][1], columns, source)
        documents = [(f"row {number}", row) for number, row in enumerate(rows, start=1)]
    for place, row in documents:
        if isinstance(row, str) and not columns.needs_answers:
            row = _Object([("question", row)])
        if not isinstance(row, _Object):
            raise ValueError(f"{source}, {place}: it must be an object, not {str(row)[:40]!r}.")
        if _is_table(row.get("qa_pairs")) and "passage" in row:
            for number, pair in enumerate(row["qa_pairs"], start=1):
                cells = [("passage", row["passage"]), *getattr(pair, "pairs", [])]
                yield f"{place}, question {number}", cells
        else:
            yield place, row.pairs


def _documents(text: str, source: str) -> Iterator[tuple[str, Any]]:
    """Yields the JSON values in the text, so that the file's suffix need not be right."""
    decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_float=Decimal)
    end, line = 0, 1
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line += space[0].count("\n")
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A record that is cut short is noticed only on the line after it.
            is_cut_short = error.lineno == line + 1 and error.colno == 1
            at = line if is_cut_short else error.lineno
            raise ValueError(f"{source}, line {at}: it is not valid JSON: {error.msg}.") from None
        except (RecursionError, ValueError, ArithmeticError) as error:
            raise ValueError(f"{source}, line {line}: it cannot be read: {error}.") from None
        yield f"line {line}", document
        line += text.count("\n", start, end)


def _rows(document: Any, columns: Columns, source: str) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    names, values = list(document), list(document.values())
    if questions := columns.matching("question", names):
        first = values[questions[0]]
        if not _is_table(first):
            found = [first, *(values[index] for index in columns.matching("answer", names))]
            is_whole = len(found) > 1 or not columns.needs_answers
            has_columns = is_whole and all(isinstance(one, list | dict) for one in found[:2])
            return _transposed(document, source) if has_columns else [document]
    if any(document.keys() >= row for row in _ROWS_WITH_LISTS):
        return [document]
    tables = {name: value for name, value in document.items() if _is_table(value)}
    if len(tables) > 1:
        raise ValueError(f"{source} has several lists, {', '.join(tables)}. Keep one of them.")
    if not tables:
        is_indexed = all(isinstance(row, dict) for row in document.values())
        return list(document.values()) if is_indexed else [document]
    [rows] = tables.values()
    if "paragraphs" in rows[0]:
        return _squad_rows(rows, source)
    return [_with_prefixes(row, document) for row in rows]


def _is_table(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _transposed(document: dict[str, Any], source: str) -> list[_Object]:
    """Makes rows of a document with a list or object for each column, as pandas writes."""
    table = {
        name: column if isinstance(column, dict) else dict(enumerate(column))
        for name, column in document.items()
        if isinstance(column, dict | list)
    }
    if len({len(column) for column in table.values()}) > 1:
        raise ValueError(f"{source}: its columns differ in length.")
    labels = next(iter(table.values()))
    return [_Object([(name, table[name].get(label)) for name in table]) for label in labels]


def _squad_rows(articles: list[Any], source: str) -> list[_Object]:
    try:
        return [
            _Object([("context", paragraph["context"]), *question.pairs])
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"{source} looks like SQuAD, but has a broken part: {error}.") from None


def _with_prefixes(row: Any, task: dict[str, Any]) -> Any:
    """Adds to a row the instructions that BIG-bench keeps outside its examples."""
    if not (isinstance(row, _Object) and isinstance(row.get("input"), str) and row["input"]):
        return row
    names = ("task_prefix", "example_input_prefix", "example_output_prefix")
    opening, before, after = (task.get(name) or "" for name in names)
    before = before or ("\n" if opening else "")
    asked = f"{opening}{before}{row['input']}" + ("" if row.get("target_scores") else after)
    return _Object([(name, asked if name == "input" else value) for name, value in row.pairs])
