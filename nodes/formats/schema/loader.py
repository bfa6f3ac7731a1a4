"""Reads a JSON Schema of any draft into one form, and refuses one that is past the limits."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jsonschema_rs
from jsonschema import Draft202012Validator
from jsonschema_specifications import REGISTRY
from referencing import Registry
from referencing.jsonschema import DRAFT202012, specification_with

from ...runtime.settings import MAX_SCHEMA_DEPTH

MAX_SIZE = 10_000
"""The most subschemas in a schema, and the most characters in a pattern."""
MAX_PATTERNS = 500
TOO_DEEP = f"it is nested more than {MAX_SCHEMA_DEPTH} levels deep, with references followed"
TOO_LARGE = f"it has more than {MAX_SIZE} parts, with references followed"

# The metaschema of the keywords whose values are not schemas.
_PLAIN: Any = REGISTRY.contents("https://json-schema.org/draft/2020-12/meta/validation")
_is_well_formed = Draft202012Validator(_PLAIN).is_valid
_ONE = {"not", "if", "then", "else", "items", "contains", "propertyNames"}
_ONE |= {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
_SEVERAL = {"allOf", "anyOf", "oneOf", "prefixItems"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas"}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

QUOTE = "x-quote"
"""Marks a string that must be an exact quotation from the sources."""
PATTERNED = "x-patternProperties"
"""Our name for `patternProperties`, so that jsonschema never runs its patterns through `re`."""


class Schema(dict[str, Any]):
    """A schema in the keywords of draft 2020-12, without annotations, references or booleans.

    A reference's target is put in `allOf`, so a recursive schema contains itself.
    """

    description = ""
    default: object = None
    is_left_alone = False
    """Whether `x-quote` is false. These three are attributes, since they constrain nothing."""

    __eq__ = object.__eq__

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return id(self)

    def __repr__(self) -> str:
        shown = ("…" if key in {*_ONE, *_SEVERAL, *_BY_NAME, PATTERNED} else key for key in self)
        return "{" + ", ".join(f"{k}: {self[k]!r}" if k in self else k for k in shown) + "}"

    def beside(self) -> Iterator["Schema"]:
        """Yields the subschemas that describe the same value, and not a part of it."""
        for keyword in ("allOf", "anyOf", "oneOf"):
            yield from self.get(keyword, ())
        yield from (self[keyword] for keyword in ("not", "if", "then", "else") if keyword in self)
        yield from self.get("dependentSchemas", {}).values()


@dataclass(frozen=True)
class Loaded:
    """The result of reading a schema."""

    schema: Schema
    ignored: tuple[str, ...]
    """Why each malformed keyword was left out."""
    is_recursive: bool


def refusal(cause: str) -> ValueError:
    return ValueError(f"The schema cannot be enforced: {cause}.")


def read_schema(given: object) -> Loaded:
    """Reads a schema, and raises ValueError if it is too deep or too large. It may block."""
    return _read_text(json.dumps(given))


@lru_cache(maxsize=512)
def _read_text(text: str) -> Loaded:
    reader = _Reader(root := json.loads(text))
    schema = reader.read(root, reader.root, 1).schema
    try:
        TopologicalSorter({e.schema: e.schema.beside() for e in reader.entries.values()}).prepare()
    except CycleError:
        raise refusal("it refers to itself with no property or item in between") from None
    return Loaded(schema, tuple(reader.ignored), reader.is_recursive)


@lru_cache(maxsize=2 * MAX_PATTERNS)
def matcher(pattern: str) -> Callable[[str], bool]:
    """Returns a test for a match anywhere in a text. Raises ValueError for a bad pattern.

    A client may send any pattern, and `re` can be made to run for ever. The engine in jsonschema-rs
    cannot, and it also reads JavaScript's syntax, which schemas use.
    """
    if len(pattern) > MAX_SIZE:
        raise ValueError(f"it has more than {MAX_SIZE} characters")
    try:
        return jsonschema_rs.Draft202012Validator({"pattern": pattern}).is_valid
    except ValueError:
        raise ValueError("it is not a regular expression, or is too complex") from None


@dataclass
class _Entry:
    schema: Schema
    depth: int = 1
    size: int = 1
    is_finished: bool = False


class _Reader:
    """Reads each subschema once, and counts it wherever it is used. Nothing is ever fetched."""

    def __init__(self, root: Any) -> None:
        dialect = str(root.get("$schema")) if isinstance(root, dict) else ""
        self._draft = specification_with(dialect, default=DRAFT202012)
        registry = Registry().with_resource("", self._draft.create_resource(root))
        with suppress(Exception):  # a malformed part may fail in any way, and pointers still work
            registry = registry.crawl()
        self.root = registry.resolver()
        self.entries: dict[int, _Entry] = {}
        self.ignored: list[str] = []
        self.is_recursive = False
        self._patterns: set[str] = set()

    def read(self, given: Any, scope: Any, level: int) -> _Entry:
        if level > MAX_SCHEMA_DEPTH:
            raise refusal(TOO_DEEP)
        if not isinstance(given, dict):
            if not isinstance(given, bool):
                self.ignored.append(f"{given!r:.80} stands where a schema must")
            return _Entry(Schema({"not": Schema()} if given is False else {}))
        if known := self.entries.get(id(given)):
            self.is_recursive |= not known.is_finished
            return known if known.is_finished else _Entry(known.schema)
        entry = self.entries[id(given)] = _Entry(Schema())
        with suppress(Exception):  # as above
            scope = scope.in_subresource(self._draft.create_resource(given))

        def inner(part: Any, scope: Any = scope) -> Schema:
            found = self.read(part, scope, level + 1)
            entry.depth, entry.size = max(entry.depth, found.depth + 1), entry.size + found.size
            if level + found.depth > MAX_SCHEMA_DEPTH:
                raise refusal(TOO_DEEP)
            self._check_size(entry)
            return found.schema

        schema = entry.schema
        for keyword, value in _modernised(given).items():
            if problem := _problem(keyword, value) or self._pattern_problem(keyword, value):
                self.ignored.append(f"{keyword} is {value!r:.80}, and {problem}")
            elif keyword in _ONE:
                schema[keyword] = inner(value)
            elif keyword in _SEVERAL:
                schema[keyword] = list(map(inner, value))
            elif keyword in _BY_NAME:
                name = PATTERNED if keyword == "patternProperties" else keyword
                schema[name] = {key: inner(part) for key, part in value.items()}
            elif keyword in _PLAIN["properties"] or keyword == "format":
                schema[keyword] = value
            elif keyword == QUOTE:
                schema |= {QUOTE: True} if value else {}
                schema.is_left_alone = not value
            elif keyword == "default":
                schema.default = value
            elif keyword == "description" and isinstance(value, str):
                schema.description = value
        for reference in (given[keyword] for keyword in _REFERENCES if keyword in given):
            if target := self._target(reference, scope):
                schema.setdefault("allOf", []).insert(0, inner(target.contents, target.resolver))
        entry.size += sum(map(_inner_values, [schema.get("const"), *schema.get("enum", ())]))
        self._check_size(entry)
        entry.is_finished = True
        return entry

    def _check_size(self, entry: _Entry) -> None:
        if max(entry.size, len(self.entries)) > MAX_SIZE:
            raise refusal(TOO_LARGE)

    def _pattern_problem(self, keyword: str, value: Any) -> str | None:
        for pattern in {"pattern": [value], "patternProperties": value}.get(keyword, ()):
            self._patterns.add(pattern)
            if len(self._patterns) > MAX_PATTERNS:
                raise refusal(f"it has more than {MAX_PATTERNS} different patterns")
            try:
                matcher(pattern)
            except ValueError as error:
                return str(error)
        return None

    def _target(self, reference: Any, scope: Any) -> Any:
        # Some generators give every subschema an $id, and still point from the root.
        for resolver in (scope, self.root):
            with suppress(Exception):
                return resolver.lookup(reference)
        if isinstance(reference, str) and not reference.startswith("#"):
            raise refusal(f"a $ref must point into its own schema, and {reference!r:.80} does not")
        self.ignored.append(f"the $ref {reference!r:.80} points to nothing")
        return None


def _inner_values(value: object) -> int:
    """Counts the values inside arrays and objects, each of which takes a place in a grammar."""
    inner = list(value.values()) if isinstance(value, dict) else value
    return len(inner) + sum(map(_inner_values, inner)) if isinstance(inner, list) else 0


def _problem(keyword: str, value: Any) -> str | None:
    """Says what is wrong with a keyword's value, apart from any schemas inside it."""
    if keyword in _SEVERAL and not (isinstance(value, list) and value):
        return "must be a list of schemas"
    if keyword == QUOTE and not isinstance(value, bool):
        return "must be true or false"
    if keyword in _BY_NAME and not isinstance(value, dict):
        return "must be an object"
    if keyword in _PLAIN["properties"] and not _is_well_formed({keyword: value}):
        return "JSON Schema does not allow that"
    return None


def _modernised(given: dict[str, Any]) -> dict[str, Any]:
    """Translates the keywords of earlier drafts. Real schemas use them under any `$schema`."""
    schema = dict(given)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], given.get("additionalItems", {})
    if schema.get("prefixItems") == []:
        del schema["prefixItems"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema[bound]
    if isinstance(needs := schema.get("dependencies"), dict):
        schema["dependentRequired"] = {k: v for k, v in needs.items() if isinstance(v, list)}
        schema["dependentSchemas"] = {k: v for k, v in needs.items() if not isinstance(v, list)}
    for keyword in ("required", "type"):
        if isinstance(names := schema.get(keyword), list):
            schema[keyword] = list({repr(name): name for name in names}.values())
    return schema
