"""Lists the scalar values in an object or a tool call, each with its span and its schema."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...llm_backends.common.grammars import fits
from ...llm_backends.templates.notations import Spans
from .schema.faults import Fault, Path, as_json, fault_in, find_fault, pointer_to, read_json
from .schema.json_grammar import scalar
from .schema.loader import QUOTE, Schema
from .schema.parts import Parts, each, item_parts, parts_of, property_parts
from .schema.validator import first_error


class Root(NamedTuple):
    """A whole value in a text: a reply, or one call's arguments."""

    path: Path
    start: int
    schema: Schema
    parsed: tuple[Any, Spans] | None = None
    """The value and its spans, if it is written in a notation other than JSON."""
    tool: str = ""

    def fault(self, text: str) -> Fault | None:
        if self.parsed:
            fault = fault_in(self.parsed[0], self.schema, self.parsed[1])
        else:
            fault = find_fault(text, self.start, self.schema)
        if fault and self.tool:
            return replace(fault, message=f"in the call to {self.tool}, {fault.message}")
        return fault


@dataclass(frozen=True, eq=False)
class Leaf:
    """A string, number, boolean or null at `text[start:end]`."""

    path: Path
    value: Any
    start: int
    end: int
    parts: Parts
    """The schemas that it must fit, with the first fitting branch of each `anyOf` or `oneOf`."""
    is_json: bool = True

    @property
    def pointer(self) -> str:
        return pointer_to(self.path)

    @property
    def name(self) -> str:
        """The nearest key, which the items of a list share."""
        return next((step for step in reversed(self.path) if isinstance(step, str)), "")

    @property
    def must_be_quoted(self) -> bool:
        return isinstance(self.value, str) and any(each(self.parts, QUOTE))

    @property
    def is_left_alone(self) -> bool:
        return any(part.is_left_alone for part in self.parts)

    @property
    def is_default(self) -> bool:
        """Tells whether leaving it out would mean the same. Null does, if there is no default."""
        defaults = [part.default for part in self.parts if part.default is not None]
        return self.value in (defaults or [None])

    @property
    def description(self) -> str:
        return next((part.description for part in reversed(self.parts) if part.description), "")

    @property
    def is_open(self) -> bool:
        """Tells whether it is a string or a number that the schema does not list."""
        is_listed = each(self.parts, "enum") or each(self.parts, "const")
        return type(self.value) in (str, int, float) and not is_listed

    def is_misquoted(self, task: Mapping[str, Any]) -> bool:
        """Returns True if it must be a quotation, and no source contains it exactly."""
        if not self.must_be_quoted:
            return False
        sources = task.get("sources") or [task["question"]]
        return not (self.value.strip() and any(self.value in source for source in sources))

    def accepts(self, value: object) -> bool:
        """Tells whether another value fits here. Only the grammar knows a string's `format`."""
        if first_error(value, Schema(allOf=list(self.parts))):
            return False
        has_format = isinstance(value, str) and value != self.value and each(self.parts, "format")
        return not has_format or fits(f"start: {scalar('string', self.parts)}", as_json(value))


def leaves_of(text: str, roots: Iterable[Root]) -> Iterator[Leaf]:
    """Yields the leaves of a valid text, in their order."""
    for root in roots:
        whole, spans = root.parsed or read_json(text, root.start)
        for path, value, parts in _walk((), whole, parts_of([root.schema])):
            yield Leaf(root.path + path, value, *spans[path], parts, is_json=not root.parsed)


def _walk(path: Path, value: object, parts: Parts) -> Iterator[tuple[Path, object, Parts]]:
    parts = with_branches(parts, value)
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _walk((*path, key), inner, property_parts(parts, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _walk((*path, index), inner, item_parts(parts, index))
    else:
        yield path, value, parts


def with_branches(parts: Parts, value: object) -> Parts:
    found = list(parts)
    for part in found:
        for choice in (*each((part,), "anyOf"), *each((part,), "oneOf")):
            fitting = [one for one in choice if not first_error(value, one)][:1]
            found += [one for one in parts_of(fitting) if one not in found]
    return tuple(found)
