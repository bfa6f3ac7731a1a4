"""Lists the single values in an object or in calls, each with its place and its schema."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...llm_backends.common.grammars import fits
from ...llm_backends.templates.notations import Spans
from .schema import lark
from .schema.faults import Path, after_gap, as_json, places, pointer_to
from .schema.loader import QUOTE, Schema
from .schema.parts import Parts, each, item_parts, parts_of, property_parts
from .schema.validator import first_error


class Root(NamedTuple):
    """A whole value in a text: a reply, or one call's arguments."""

    path: Path
    start: int
    schema: Schema
    twin: tuple[Any, Spans] | None = None
    """The value and its places, if it is not spelt as JSON."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """A string, number, boolean or null that is spelt from `start` to `end`."""

    path: Path
    value: Any
    start: int
    end: int
    parts: Parts
    """The schemas that it must fit, with the branch of each choice that it does fit."""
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

    def lacks_its_quotation(self, sources: Any) -> bool:
        return self.must_be_quoted and not sources.holds_exactly(self.value)

    def accepts(self, value: object) -> bool:
        """Tells whether another value fits here. Only the grammar knows a string's `format`."""
        if first_error(value, Schema(allOf=list(self.parts))):
            return False
        has_format = isinstance(value, str) and value != self.value and each(self.parts, "format")
        return not has_format or fits(f"start: {lark.scalar('string', self.parts)}", as_json(value))


def leaves_of(text: str, roots: Iterable[Root]) -> Iterator[Leaf]:
    """Yields the leaves of a valid text, in their order."""
    for root in roots:
        if root.twin:
            value, spans = root.twin
            for leaf in leaves_of(as_json(value), [Root(root.path, 0, root.schema)]):
                start, end = spans[leaf.path[len(root.path) :]]
                yield replace(leaf, start=start, end=end, is_json=False)
            continue
        start = after_gap(text, root.start)
        value, end = json.JSONDecoder().raw_decode(text, start)
        known = {root.path: (value, _with_branches(parts_of([root.schema]), value))}
        for path, _, first, last in [
            (root.path, 0, start, end),
            *places(text, start, end, root.path),
        ]:
            if path not in known:
                (outer, parts), step = known[path[:-1]], path[-1]
                inner = (
                    property_parts(parts, step)
                    if isinstance(step, str)
                    else item_parts(parts, step)
                )
                known[path] = outer[step], _with_branches(inner, outer[step])
            value, parts = known[path]
            if not isinstance(value, dict | list):
                yield Leaf(path, value, first, last, parts)


def _with_branches(parts: Parts, value: object) -> Parts:
    found = list(parts)
    for part in found:
        for choice in (*each((part,), "anyOf"), *each((part,), "oneOf")):
            fitting = [one for one in choice if not first_error(value, one)][:1]
            found += [one for one in parts_of(fitting) if one not in found]
    return tuple(found)
