"""Joins the objects that the parts of a document gave into one. It needs no model."""

import json
import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from ..formats.leaves import Leaf, with_branches
from ..formats.schema.faults import Path, pointer_to
from ..formats.schema.loader import Schema
from ..formats.schema.parts import Parts, counts, each, parts_of, property_parts
from ..formats.schema.validator import first_error
from ..runtime.state import Evidence, Field
from ..voting.selector.values import Value, field_of
from .evidence import is_long
from .index import Sources


class _Scalar(NamedTuple):
    """Stands for a value in a tree of dicts and lists, so that its evidence moves with it."""

    field: Field
    candidates: list[Value]
    is_quoted: bool = False
    """Whether the part's own text has it."""
    is_in_the_tail: bool = False
    is_looked_up: bool = False
    """False for a value that is composed, chosen from a list, or left alone by its schema."""


class Reading:
    """One part's object, as a tree of `_Scalar`s. `sources` has only that part's own text."""

    def __init__(
        self, text: str, leaves: Sequence[Leaf], evidence: Evidence, own: str, tail: str
    ) -> None:
        self.sources, end = Sources((own,)), Sources((tail,))
        by_path = {leaf.path: leaf for leaf in leaves}

        def tree(path: Path, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: tree((*path, key), inner) for key, inner in value.items()}
            if isinstance(value, list):
                return [tree((*path, index), inner) for index, inner in enumerate(value)]
            leaf = by_path[path]
            return _Scalar(
                evidence.get("fields", {})[leaf.pointer],
                evidence.get("candidates", {})[leaf.pointer],
                is_quoted=bool(self.sources.find(value)),
                is_in_the_tail=bool(end.find(value)),
                is_looked_up=leaf.is_open and not (leaf.is_left_alone or is_long(value)),
            )

        self.tree = tree((), json.loads(text))

    def fields_outside_lists(self) -> dict[str, Field]:
        found = (one for one in _scalars(self.tree) if all(isinstance(s, str) for s in one[0]))
        return {pointer_to(path): scalar.field for path, scalar in found}


def joined(
    readings: Sequence[Reading], final: Reading | None, schema: Schema
) -> tuple[Any, Evidence]:
    """Returns one value for all the readings. `final` has seen the places of their quotations."""
    tree = _join([reading.tree for reading in readings], final and final.tree, parts_of([schema]))
    scalars = {pointer_to(path): scalar for path, scalar in _scalars(tree)}
    return _plain(tree), Evidence(
        fields={pointer: scalar.field for pointer, scalar in scalars.items()},
        candidates={pointer: scalar.candidates for pointer, scalar in scalars.items()},
        confidence=math.prod(scalar.field["confidence"] for scalar in scalars.values()),
    )


def _join(trees: list[Any], final: Any, parts: Parts) -> Any:
    """Joins the trees of one place. If the schema refuses the result, the surest tree stands."""
    if lists := [tree for tree in trees if isinstance(tree, list)]:
        result = _join_lists(lists, with_branches(parts, _plain(lists[0])))
    elif objects := [tree for tree in trees if isinstance(tree, dict)]:
        inner, result = with_branches(parts, _plain(objects[0])), {}
        for key in dict.fromkeys(key for one in objects for key in one):
            found = [one[key] for one in objects if key in one]
            last = final.get(key) if isinstance(final, dict) else None
            is_left_out = isinstance(final, dict) and key not in final
            if not (is_left_out and _are_quoted(found)):
                result[key] = _join(found, last, property_parts(inner, key))
    else:
        result = final if isinstance(final, _Scalar) and _are_quoted(trees) else _voted(trees)
    if first_error(_plain(result), Schema(allOf=list(parts))):
        return _best(trees)
    return result


def _are_quoted(trees: list[Any]) -> bool:
    """Tells whether the trees are scalars whose places the final reading has been shown."""
    are_scalars = all(isinstance(tree, _Scalar) for tree in trees)
    return are_scalars and any(tree.is_quoted and tree.is_looked_up for tree in trees)


def _voted(scalars: list[_Scalar]) -> _Scalar:
    """Chooses a value by vote. A part that gives none, or false, may only lack it."""
    given = [one for one in scalars if one.field["value"] not in (None, "", False)]
    given = [one for one in given if one.field["source"] and one.is_looked_up] or given or scalars
    shares = [one.field["confidence"] / len(given) for one in given]
    values = [
        Value(value=field["value"], source=field["source"], confidence=share, measures={}, cues=[])
        for (field, *_), share in zip(given, shares, strict=True)
    ]
    return _Scalar(field_of(values, shares, None), values)


def _join_lists(lists: list[list[Any]], parts: Parts) -> list[Any]:
    """Puts the lists end to end, without what a part made up or only repeats."""
    if each(parts, "prefixItems"):  # a tuple is one value
        return _best(lists)
    # A part with nothing to list may make up items.
    shares = [max(map(_quoted_share, items), default=0.0) for items in lists]
    least = max(shares) / 2 or -1.0
    kept, earlier, is_unique = list[Any](), set[str](), any(each(parts, "uniqueItems"))
    for items in (items for items, share in zip(lists, shares, strict=True) if share > least):
        kept += [i for i in items if _key(i) not in earlier or (_recurs(i) and not is_unique)]
        earlier.update(map(_key, items))
    # Every part has the document's last paragraph, whose items belong at the end.
    kept.sort(key=_is_from_the_tail)
    if len(kept) > (most := counts(parts, "Items")[1]):
        surest = sorted(range(len(kept)), key=lambda index: -_sureness(kept[index]))
        return [kept[index] for index in sorted(surest[: int(most)])]
    return kept


def _recurs(item: Any) -> bool:
    """Tells a second payment of one amount from a second mention of one name."""
    quoted = [scalar for _, scalar in _scalars(item) if scalar.field["source"]]
    has_a_number = any(map(str.isdigit, "".join(one.field["source"] or "" for one in quoted)))
    return has_a_number and all(one.is_quoted for one in quoted)


def _is_from_the_tail(item: Any) -> bool:
    found = [one for _, one in _scalars(item) if one.is_quoted or one.is_in_the_tail]
    return all(one.is_in_the_tail for one in found) and not all(one.is_quoted for one in found)


def _quoted_share(tree: Any) -> float:
    """Returns the share of its looked-up values that the part's own text has."""
    given = [one for _, one in _scalars(tree) if one.field["value"] is not None]
    return fmean([one.is_quoted for one in given if one.is_looked_up] or [bool(given)])


def _best(trees: list[Any]) -> Any:
    return max(trees, key=lambda tree: (_quoted_share(tree), _sureness(tree)))


def _key(tree: Any) -> str:
    return json.dumps(_plain(tree), sort_keys=True)


def _sureness(tree: Any) -> float:
    return fmean([scalar.field["confidence"] for _, scalar in _scalars(tree)] or [0.0])


def _scalars(tree: Any, path: Path = ()) -> Iterator[tuple[Path, _Scalar]]:
    if isinstance(tree, _Scalar):
        yield path, tree
    else:
        for step, inner in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _scalars(inner, (*path, step))


def _plain(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _plain(inner) for key, inner in tree.items()}
    return list(map(_plain, tree)) if isinstance(tree, list) else tree.field["value"]
