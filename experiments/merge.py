"""Joins a task's stored results from many files, and refuses those with unlike settings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..graphs.methods import METHODS
from ..llm_backends.common.identity import same_model
from ..nodes.runtime.settings import recorded
from ..nodes.runtime.upgrade import upgraded_settings
from .store import Header, Method, Row, Section, TaskHeader


@dataclass
class Stored:
    task: TaskHeader
    methods: dict[str, Method] = field(default_factory=dict)
    rows: dict[str, dict[int, Row]] = field(default_factory=dict)
    planned: dict[str, set[int]] = field(default_factory=dict)

    def plan(self, header: Header, where: object) -> None:
        """Adds a new start's header. Raises if it conflicts with a method that has answers."""
        task = header["task"]
        if task["source"] != self.task["source"]:
            raise ValueError(
                f"The run in {where} was made with other questions, gold answers or scoring "
                f"function than {task['name']} now has. Use another folder."
            )
        if task["metric"] != self.task["metric"]:
            raise ValueError(
                f"The run in {where} has another metric ({self.task['metric']}, against "
                f"{task['metric']}). A report can score it again, with --metric."
            )
        for name, method in header["methods"].items():
            differences = name in self.methods and _differences(self.methods[name], method)
            if differences and self.finished(name):
                raise ValueError(
                    f"The run in {where} has {name!r} with other settings: {differences}. The two "
                    "cannot be mixed, so each needs a folder and a report of its own."
                )
            if differences or name not in self.methods:
                self.methods[name], self.rows[name], self.planned[name] = method, {}, set()
            self.planned[name].update(header["planned"])

    def add(self, section: Section) -> None:
        """Adds a section's rows, but not of a method that only failed and was later changed."""
        (path, header, rows), answered = section, section.answered()
        methods = {
            name: method
            for name, method in header["methods"].items()
            if name in answered
            or not (self.finished(name) and _differences(self.methods[name], method))
        }
        self.plan({**header, "methods": methods}, path.parent)
        for row in rows:
            if row["method"] in methods:
                self.put(row)

    def put(self, row: Row) -> None:
        rows = self.rows[row["method"]]
        if row["id"] not in rows or rows[row["id"]]["error"] is not None:
            rows[row["id"]] = row

    def finished(self, method: str) -> set[int]:
        return {id for id, row in self.rows.get(method, {}).items() if row["error"] is None}


def join(sections: Sequence[Section]) -> list[Stored]:
    """Joins the sections of each task. A method run on two models is named after each."""
    models: dict[tuple[str, str], set[str]] = defaultdict(set)
    for section in sections:
        for name in section.answered():
            header = section.header
            models[header["task"]["source"], name].add(header["methods"][name]["model"])
    tasks: dict[str, Stored] = {}
    for path, header, rows in sections:
        source, methods = header["task"]["source"], header["methods"]
        names = {
            name: _name(name, method["model"], models[source, name])
            for name, method in methods.items()
        }
        renamed: Header = {**header, "methods": {names[name]: methods[name] for name in methods}}
        tasks.setdefault(source, Stored(header["task"])).add(
            Section(path, renamed, [{**row, "method": names[row["method"]]} for row in rows])
        )
    return list(tasks.values())


def _name(name: str, model: str, models: set[str]) -> str:
    return f"{name} on {model}" if len(models) > 1 else name


def _differences(first: Method, second: Method) -> str:
    old, new = _flat(first), _flat(second)
    return "; ".join(
        f"{name} is {str(old.get(name))[:80]}, against {str(new.get(name))[:80]}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
        and not (
            _stands_for(old.get(name), new.get(name)) or _stands_for(new.get(name), old.get(name))
        )
        and not (name.endswith("model") and same_model(str(old.get(name)), str(new.get(name))))
    )


class _Newer(list[Any]):
    """The values that a setting may have in a run stored before that setting existed."""

    def __str__(self) -> str:
        return str(self[0])


def _stands_for(stored: object, value: object) -> bool:
    return isinstance(stored, _Newer) and value in stored


def _flat(method: Method) -> dict[str, Any]:
    """Flattens a method for comparison."""
    family = METHODS.get(method["family"])
    kind: Any = family and family.settings
    neutral = [recorded(make()) for make in (kind, getattr(kind, "paper", kind)) if make]
    newer = {name: _Newer(values[name] for values in neutral) for name in next(iter(neutral), {})}
    # `reply` only words a message, and a run stores none.
    flat = {
        **method,
        **newer,
        **upgraded_settings(method["settings"]),
        "settings": None,
        "functions": None,
        "reply": None,
        "own_seeds": None,  # either way its rows are samples of one method
    }
    for stage, function in method["functions"].items():
        if isinstance(function, dict):  # a graph, as RecRoll's `generate`
            flat |= {f"{stage}'s {name}": value for name, value in _flat(function).items()}
        else:
            flat[f"the function {stage}"] = function
    return flat
