"""Gives a model one name in all of a run, though older runs named it in less detail."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..llm_backends.common.identity import same_model
from .store import Method, Section


def with_full_model_names(sections: Sequence[Section]) -> list[Section]:
    """Gives older sections the fuller model name of the section that resumed them."""
    answered: dict[str, set[object]] = defaultdict(set)
    for _, header, rows in sections:
        for row in rows:
            if row["error"] is None:
                model = header["methods"][row["method"]]["model"]
                answered[model].add((header["task"]["source"], row["method"], row["id"]))
    names = {}
    for old, done in answered.items():
        heirs = [new for new in answered if same_model(old, new) and done.isdisjoint(answered[new])]
        if len(heirs) == 1:
            names[old] = heirs[0]
    return [
        Section(path, {**header, "methods": _renamed(header["methods"], names)}, rows)
        for path, header, rows in sections
    ]


def _renamed(methods: Mapping[str, Method], names: Mapping[str, str]) -> dict[str, Method]:
    """Renames the methods' models, and those of any graphs among their functions."""
    return {
        name: {
            **method,
            "model": names.get(method["model"], method["model"]),
            "functions": _renamed(method["functions"], names),
        }
        if isinstance(method, dict)
        else method
        for name, method in methods.items()
    }
