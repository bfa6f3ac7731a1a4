"""Lists the fields of an object that may be null or left out, and fills or empties them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .leaves import Leaf, with_branches
from .schema.parts import Parts, each, property_names, property_parts


@dataclass(frozen=True)
class OptionalField:
    """A single value outside any list. If its key is not written, its `leaf` is a null."""

    leaf: Leaf
    declared: Parts
    """Its schemas, before any branch of an `anyOf` is chosen."""
    is_written: bool

    def holding(self, value: object) -> Leaf | None:
        """Returns the leaf with another value, if that fits."""
        leaf = replace(self.leaf, parts=with_branches(self.declared, value))
        return replace(leaf, value=value) if leaf.accepts(value) else None


def optional_fields(
    value: object, parts: Parts, leaves: Mapping[Any, Leaf], path: tuple[str, ...] = ()
) -> Iterator[OptionalField]:
    """Yields those of an object and of the objects in it. `leaves` has its leaves by path."""
    if not isinstance(value, dict):
        return
    parts = with_branches(parts, value)
    required = {name for names in each(parts, "required") for name in names}
    for name in property_names(parts):
        inner, place = property_parts(parts, name), (*path, name)
        yield from optional_fields(value.get(name), inner, leaves, place)
        if place in leaves or name not in value:
            leaf = leaves.get(place) or Leaf(place, None, 0, 0, inner)
            field = OptionalField(leaf, inner, name in value)
            # To leave out a key that has a default is to claim that value.
            has_default = any(part.default is not None for part in inner)
            may_be_absent = field.holding(None) or not (name in required or has_default)
            if may_be_absent and not leaf.is_left_alone:
                yield field


def fill(whole: Any, fields: Sequence[OptionalField], values: Mapping[str, Any]) -> None:
    """Puts `values`, by pointer, into an object. A null that may not stand there drops its key."""
    for field in fields:
        *steps, key = field.leaf.path
        parent, value = whole, values.get(field.leaf.pointer)
        for step in steps:
            parent = parent[step]
        if value is not None or (field.is_written and field.holding(None)):
            parent[key] = value
        else:
            parent.pop(key, None)


def in_order(value: Any, parts: Parts) -> Any:
    """Sorts an object's keys as its schema has them, an order that every grammar allows."""
    if not isinstance(value, dict):
        return value
    parts = with_branches(parts, value)
    names = [name for name in dict.fromkeys([*property_names(parts), *value]) if name in value]
    return {name: in_order(value[name], property_parts(parts, name)) for name in names}
