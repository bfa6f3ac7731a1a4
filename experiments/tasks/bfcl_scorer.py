"""Judges tool calls by the rules of BFCL's AST checker for Python, so that scores compare."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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


def read_calls(answer: str) -> list[Call]:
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


def are_right(calls: Sequence[Call], expected: Sequence[ExpectedCall]) -> bool:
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
