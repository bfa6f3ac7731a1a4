"""Loads the files of the Berkeley Function Calling Leaderboard (BFCL) as a task."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .bfcl_scorer import ExpectedCall, are_right, read_calls
from .columns import Columns, Record
from .files import read_file
from .task import Example, Task, fingerprint

_NO_CALL = "No call"
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_NOT_SCORED = {
    "multi_turn|memory|web_search": "multi-turn rows need BFCL's own simulated tools",
    "java": "Java and JavaScript arguments need BFCL's own parsers",
    "exec|rest": "its calls are scored by running them",
    "chatable|sql|format_sensitivity": "BFCL does not score it by its calls",
}
_log = logging.getLogger(__name__)

_Row = tuple[dict[str, Any], list[ExpectedCall] | None]
"""An example's fields, and the calls that it expects. None means that any call is right."""


def is_bfcl(record: Record) -> bool:
    """Tells whether records are BFCL's, whose questions are lists of turns or messages."""
    row = dict(record[1])
    turns = row.get("question")
    return isinstance(turns, list) and bool(turns) and ("function" in row or type(turns[0]) is list)


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("BFCL*.json*"))


def load_file(path: Path, records: Iterable[Record], encoding: str | None) -> Task:
    return _task(path.stem, list(_rows(path, records, encoding)))


def load_folder(folder: Path, encoding: str | None) -> Task:
    """Joins the categories in a folder, and warns of those that cannot be scored."""
    rows: list[_Row] = []
    for path in files_in(folder):
        if reason := _why_not_scored(path.stem):
            _log.warning("%s is left out: %s.", path.name, reason)
        else:
            rows += _rows(path, read_file(path, Columns(), encoding), encoding)
    if not rows:
        raise ValueError(f"None of the BFCL files in {folder} can be scored.")
    return _task(folder.resolve().name, rows)


def _task(name: str, rows: list[_Row]) -> Task:
    def score(answer: str, example: Example) -> float:
        calls, expected = read_calls(answer), rows[example.id][1]
        return float(bool(calls) if expected is None else are_right(calls, expected))

    accepted = [expected and [call.accepted for call in expected] for _, expected in rows]
    return Task(
        name=name,
        metric="right_calls",
        _examples=[Example(id=index, **fields) for index, (fields, _) in enumerate(rows)],
        _source=fingerprint([[fields for fields, _ in rows], accepted]),
        _scorer=score,
    )


def _rows(path: Path, records: Iterable[Record], encoding: str | None) -> Iterator[_Row]:
    answers_path = path.parent / "possible_answer" / path.name
    answers = read_file(answers_path, Columns(), encoding) if answers_path.exists() else []
    truths = {str(row.get("id")): row.get("ground_truth") for row in map(_plain, answers)}
    for record in records:
        row = _plain(record)
        try:
            yield _row(row, truths.get(str(row["id"])), answers_path)
        except ValueError as error:
            raise ValueError(f"{path}, {record[0]} ({row['id']}): {error}.") from None
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(
                f"{path}, {record[0]}: it or its answer is not in BFCL's layout ({error!r})."
            ) from None


def _row(row: Mapping[str, Any], truth: Any, answers_path: Path) -> _Row:
    category, turns = str(row["id"]), row["question"]
    turns = turns if isinstance(turns[0], list) else [turns]  # as in BFCL v2
    if reason := _why_not_scored("multi_turn" if len(turns) > 1 else category):
        raise ValueError(f"it cannot be scored, since {reason}")
    functions = row["function"] if isinstance(row["function"], list) else [row["function"]]
    if truth is not None:
        expected = [_expected(call, functions) for call in truth]
    elif "relevance" in category:
        expected = [] if "irrelevance" in category else None
    else:
        lack = "has no such id" if answers_path.exists() else "is missing"
        raise ValueError(f"its right calls belong in {answers_path}, which {lack}")
    *earlier, last = turns[0]
    gold = json.dumps([call.example() for call in expected or []], ensure_ascii=False)
    fields = {
        "question": last["content"],
        "answers": [] if expected is None else [gold if expected else _NO_CALL],
        "settings": {"tools": [_tool(function) for function in functions]},
        "_earlier_messages": earlier,
    }
    return fields, expected


def _why_not_scored(category: str) -> str | None:
    reasons = (why for kind, why in _NOT_SCORED.items() if re.search(f"(^|_)({kind})", category))
    return next(reasons, None)


def _expected(call: Mapping[str, Any], functions: list[Any]) -> ExpectedCall:
    [(name, accepted)] = call.items()
    # With one tool on offer, BFCL does not read the name in its answer.
    named = [one for one in functions if one["name"] == name or len(functions) == 1]
    if not named:
        raise ValueError(f"its right call is to {name}, which is not among its tools")
    return ExpectedCall(named[0]["name"], named[0]["parameters"], accepted)


def _tool(function: Mapping[str, Any]) -> dict[str, Any]:
    described = {
        "name": function["name"],
        "description": function.get("description", ""),
        "parameters": _json_schema(function["parameters"]),
    }
    return {"type": "function", "function": described}


def _json_schema(given: Any) -> Any:
    """Renames BFCL's Python types, at every depth."""
    if not isinstance(given, dict):
        return [*map(_json_schema, given)] if isinstance(given, list) else given
    schema = dict(given)
    if (kind := schema.get("type")) == "any":
        del schema["type"]
    elif isinstance(kind, str):
        schema["type"] = _JSON_TYPES.get(kind, kind)
    for part in schema.keys() & {"items", "additionalProperties"}:
        schema[part] = _json_schema(schema[part])
    if "properties" in schema:
        schema["properties"] = {k: _json_schema(v) for k, v in schema["properties"].items()}
    return schema


def _plain(record: Record) -> dict[str, Any]:
    """Returns a record as builtins, since the reader keeps decimals exact."""
    return json.loads(json.dumps(dict(record[1]), default=float))
