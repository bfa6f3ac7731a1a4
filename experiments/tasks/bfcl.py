"""Loads the Berkeley Function Calling Leaderboard (BFCL), and scores as its checker does."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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


_LEFT_OUT = ""
"""Among an argument's right values, this means that it need not be given."""
_TYPES: dict[str, type] = {
    "string": str,
    "any": str,
    "integer": int,
    "float": float,
    "number": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
    "object": dict,
}

Call = Mapping[str, Any]


@dataclass(frozen=True)
class ExpectedCall:
    """An expected call has a tool's name and schema, and each argument's right values."""

    name: str
    parameters: Mapping[str, Any]
    accepted: Mapping[str, list[Any]]

    def is_met_by(self, call: Call) -> bool:
        arguments = call["arguments"]
        return (
            call["name"] == self.name
            and {*self.parameters.get("required", []), *_needed(self.accepted)} <= set(arguments)
            and all(self._accepts(name, value) for name, value in arguments.items())
        )

    def example(self) -> Call:
        """Writes out one right call."""
        arguments = {}
        for name, options in self.accepted.items():
            ordered = sorted(options, key=lambda option: option == _LEFT_OUT)
            values = (value for option in ordered for value in (_first_choices(option), option))
            right = [value for value in values if self._accepts(name, value)]
            is_needed = name in self.parameters.get("required", []) or _LEFT_OUT not in options
            if right and (is_needed or right[0] != _LEFT_OUT):
                arguments[name] = right[0]
        return {"name": self.name, "arguments": arguments}

    def _accepts(self, name: str, value: Any) -> bool:
        schema, options = self.parameters["properties"].get(name), self.accepted.get(name)
        if schema is None or options is None:
            return False
        declared, used = _TYPES[schema.get("type", "any")], _type_used(options)
        if declared is float and type(value) is int and abs(value) < 1e308:
            value = float(value)
        if used not in (None, declared):  # such as a variable's name in place of a list
            return type(value) in (declared, used) and value in options
        if type(value) is not declared:
            return False
        if declared is dict:
            return any(_fits(value, option) for option in options)
        if isinstance(value, list):
            item_type = _TYPES[schema.get("items", {}).get("type", "any")]
            return _is_right_list(value, options, item_type)
        return _loose(value) in map(_loose, options)


_Row = tuple[dict[str, Any], list[ExpectedCall] | None]
"""An example's fields, and the calls that it expects. None means that any call is right."""


def is_bfcl(record: Record) -> bool:
    """Tells whether a record is BFCL's, whose questions are lists of turns or messages."""
    row = dict(record[1])
    turns = row.get("question")
    return isinstance(turns, list) and bool(turns) and ("function" in row or type(turns[0]) is list)


def load_folder(folder: Path, encoding: str | None) -> Task | None:
    """Joins the categories in a folder, less those that cannot be scored. None if it has none."""
    paths, rows = sorted(folder.glob("BFCL*.json*")), list[_Row]()
    for path in paths:
        if reason := _why_not_scored(path.stem):
            _log.warning("%s is left out: %s.", path.name, reason)
        else:
            rows += read_rows(path, read_file(path, Columns(), encoding), encoding)
    if paths and not rows:
        raise ValueError(f"None of the BFCL files in {folder} can be scored.")
    return task_of(folder.resolve().name, rows) if rows else None


def task_of(name: str, rows: list[_Row]) -> Task:
    def score(answer: str, example: Example) -> float:
        calls, expected = _read_calls(answer), rows[example.id][1]
        return float(bool(calls) if expected is None else _are_right(calls, expected))

    accepted = [expected and [call.accepted for call in expected] for _, expected in rows]
    asked = [{k: v for k, v in fields.items() if k != "row_id"} for fields, _ in rows]
    return Task(
        name=name,
        metric="right_calls",
        _examples=[Example(id=index, **fields) for index, (fields, _) in enumerate(rows)],
        _source=fingerprint([asked, accepted]),
        _scorer=score,
    )


def read_rows(path: Path, records: Iterable[Record], encoding: str | None) -> Iterator[_Row]:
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
        "row_id": row["id"],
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


def _read_calls(answer: str) -> list[Call]:
    """Reads the calls in a graph's answer. A reply in words has none."""
    try:
        calls = json.loads(answer)
    except (RecursionError, ValueError):
        return []
    is_calls = isinstance(calls, list) and all(
        isinstance(call, dict) and "name" in call and isinstance(call.get("arguments"), dict)
        for call in calls
    )
    return calls if is_calls else []


def _are_right(calls: Sequence[Call], expected: Sequence[ExpectedCall]) -> bool:
    """Tells whether each expected call is met by a call of its own, in any order."""
    if len(calls) != len(expected):
        return False
    unused = list(calls)
    for wanted in expected:
        index = next((i for i, call in enumerate(unused) if wanted.is_met_by(call)), None)
        if index is None:
            return False
        del unused[index]
    return True


def _is_right_list(items: list[Any], options: list[Any], item_type: type) -> bool:
    # Inside a list, BFCL does not take 1 for 1.0, unless the list may be left out.
    is_typed = any(
        not isinstance(option, list) or {*map(type, items)} <= {item_type, _type_used(option)}
        for option in options
    )
    same_length = [
        option for option in options if isinstance(option, list | str) and len(option) == len(items)
    ]
    if item_type is dict:
        return is_typed and any(all(map(_fits, items, option)) for option in same_length)
    return is_typed and any([*map(_loose, items)] == [*map(_loose, one)] for one in same_length)


def _fits(given: Any, accepted: Any) -> bool:
    """Compares an object with one that lists the right values of each key."""
    return (
        isinstance(given, dict)
        and isinstance(accepted, dict)
        and _needed(accepted) <= given.keys() <= accepted.keys()
        and all(
            _loose(value) in map(_loose, _listed(accepted[key])) for key, value in given.items()
        )
    )


def _first_choices(option: Any) -> Any:
    """Builds a value by taking the first of the right values listed for each key."""
    if isinstance(option, list):
        return [_first_choices(item) for item in option]
    if not isinstance(option, dict):
        return option
    given = {key: [v for v in _listed(values) if v != _LEFT_OUT] for key, values in option.items()}
    return {key: values[0] for key, values in given.items() if values}


def _needed(accepted: Mapping[str, Any]) -> set[str]:
    return {name for name, options in accepted.items() if _LEFT_OUT not in _listed(options)}


def _listed(options: Any) -> list[Any]:
    return options if isinstance(options, list) else [options]


def _type_used(options: list[Any]) -> type | None:
    return next((type(option) for option in options if option != _LEFT_OUT), None)


def _loose(value: Any) -> Any:
    """Drops from a string its letter case, its spaces and the punctuation that BFCL ignores."""
    if not isinstance(value, str):
        return value
    return re.sub(r"[ ,./_*^-]", "", value).lower().replace("'", '"')
