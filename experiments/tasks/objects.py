"""Reads documents that are labelled with objects, and infers a schema from the labels."""

import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ...nodes.prompt.saved_text import plain
from ...nodes.runtime.settings import MAX_SCHEMA_DEPTH
from .columns import (
    NO_FIELDS,
    Cells,
    Columns,
    Record,
    cell_text,
    is_blank,
    is_list,
    key,
    located,
    row_id_in,
)
from .task import Example

# SQuAD and DROP keep a question's answers in an object.
_OF_ANSWERS = {"text", "spans"}


def are_labelled_objects(records: Iterable[Record], columns: Columns) -> bool:
    """Tells whether the first answer is an object, in one cell or in a column for each field."""
    for _, cells in records:
        if columns.has_fields([name for name, _ in cells]) or _has_an_object(cells, columns):
            return True
        if columns.needs_answers or not all(map(is_blank, _answers(cells, columns))):
            break
    return False


def _answers(cells: Cells, columns: Columns) -> list[Any]:
    return [cells[index][1] for index in columns.matching("answer", [name for name, _ in cells])]


def _has_an_object(cells: Cells, columns: Columns) -> bool:
    answers = _answers(cells, columns)
    return len(answers) == 1 and isinstance(answers[0], Mapping) and not _OF_ANSWERS & {*answers[0]}


def to_labelled(
    records: Iterable[Record], columns: Columns, source: str
) -> tuple[list[Example], dict[str, Any]]:
    """Returns an example of each document, with its object as JSON, and the objects' schema.

    Where no answers are needed, a document whose label is blank has none.
    """
    examples, labels, blank = list[Example](), list[Any](), list[Any]()
    for place, cells in records:
        with located(source, place):
            document, label = _document_and_label(cells, columns)
        # An object of nulls says that the fields are absent, but empty columns say nothing.
        said = [one for one in label.values() if one is not None or _has_an_object(cells, columns)]
        is_labelled = columns.needs_answers or bool(said)
        (labels if is_labelled else blank).append(label)
        gold = [json.dumps(label, ensure_ascii=False)] if is_labelled else []
        examples.append(
            Example(id=len(examples), row_id=row_id_in(cells), question=document, answers=gold)
        )
    if not any(labels := labels or [*filter(None, blank)]):
        raise ValueError(f"{source}: every answer is an object without fields.")
    return examples, schema_of(labels)


def schema_of(values: Sequence[Any]) -> dict[str, Any]:
    """Returns a schema that all the values fit, with every property required."""
    objects = [value for value in values if isinstance(value, dict)]
    lists = [value for value in values if isinstance(value, list)]
    names = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}
    kinds = sorted({"object" if type(v) is dict else names.get(type(v), "array") for v in values})
    kinds = kinds if set(kinds) - {"null"} else ["string", *kinds]
    schema: dict[str, Any] = {"type": kinds if kinds[1:] else kinds[0]}
    if objects:
        keys = list(dict.fromkeys(name for one in objects for name in one))
        schema["properties"] = {
            name: schema_of([one.get(name) for one in objects]) for name in keys
        }
        schema["required"] = keys
    if lists:
        schema["items"] = schema_of([item for one in lists for item in one])
    return schema


def _document_and_label(cells: Cells, columns: Columns) -> tuple[str, dict[str, Any]]:
    names = [name for name, _ in cells]
    document = columns.find_document(names)
    if not (text := cell_text(cells[document][1], "document")):
        raise ValueError("the document is empty.")
    if _has_an_object(cells, columns) or not columns.has_fields(names):
        index = columns.find("answer", names)
        label = {} if index is None or is_blank(cells[index][1]) else cells[index][1]
        if not isinstance(label, Mapping) or (columns.needs_answers and not label):
            raise ValueError("the answer must be an object with fields, as the first one is.")
        if (context := columns.find("context", names)) not in (None, document):
            text = f"{cell_text(cells[context][1], 'context')}\n\n{text}".strip()
        return text, _json_value(label, 0)
    own = [(plain(str(n)), v) for i, (n, v) in enumerate(cells) if i != document]
    own = [(name, value) for name, value in own if key(name) not in NO_FIELDS]
    if len(label := dict(own)) < len(own):
        raise ValueError("two columns have the same name. Rename one.")
    return text, _json_value(label, 0)


def _json_value(value: Any, depth: int) -> Any:
    if depth > MAX_SCHEMA_DEPTH // 2:
        raise ValueError(f"the answer is nested more than {MAX_SCHEMA_DEPTH // 2} levels deep.")
    if isinstance(value, Mapping):
        return {str(name): _json_value(inner, depth + 1) for name, inner in value.items()}
    if is_list(value):
        return [_json_value(inner, depth + 1) for inner in value]
    if is_blank(value):
        return None
    if isinstance(value, Decimal):
        return float(value) if abs(value) < 10**300 else str(value)
    return value if isinstance(value, bool | int | float) else plain(str(value))
