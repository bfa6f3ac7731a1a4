"""Joins stored results from many files and shards, and refuses those that are not of one run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from ..llm_backends.common.identity import former_default_advice
from .store import Header, Method, Row, Section, TaskHeader
from .upgrade import comparable

# `reply` only words a message, which a run does not store. Any seeds sample the same method.
_NOT_COMPARED = ("reply", "own_seeds")
_FUNCTION = "the function "


@dataclass
class Stored:
    """One task's results, by method and then by question id."""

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
        self.task = {**self.task, **task, "name": self.task["name"]}
        for name, method in header["methods"].items():
            differences = _differences(self.methods.get(name, method), method)
            if differences and self.finished(name):
                was, now = (former_default_advice(m["model"]) for m in (self.methods[name], method))
                advice = "" if now else was
                raise ValueError(
                    f"The run in {where} has {name!r} with other settings: "
                    f"{'; '.join(differences)}. The two cannot be mixed, so each needs a folder "
                    f"and a report of its own.{advice}"
                )
            if differences or name not in self.methods:
                self.methods[name], self.rows[name], self.planned[name] = method, {}, set()
            # A later start has today's kind of fingerprints, which can be compared exactly.
            self.methods[name] = {**self.methods[name], "functions": method["functions"]}
            self.planned[name].update(header["planned"])

    def add(self, section: Section) -> None:
        """Adds a section's rows, except those of a method that only failed and was then changed."""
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
        """Stores a row, unless its question already has an answer."""
        rows = self.rows[row["method"]]
        if row["id"] not in rows or rows[row["id"]]["error"] is not None:
            rows[row["id"]] = row

    def all_rows(self) -> list[Row]:
        return [rows[id] for rows in self.rows.values() for id in sorted(rows)]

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
            name: f"{name} on {method['model']}" if len(models[source, name]) > 1 else name
            for name, method in methods.items()
        }
        renamed: Header = {**header, "methods": {names[name]: methods[name] for name in methods}}
        tasks.setdefault(source, Stored(header["task"])).add(
            Section(path, renamed, [{**row, "method": names[row["method"]]} for row in rows])
        )
    return list(tasks.values())


def _differences(stored: Method, new: Method, prefix: str = "") -> list[str]:
    """Describes each way in which two methods differ that could change their results."""
    first, second = map(_flat, comparable(stored, new))
    found = []
    for name in first | second:
        a, b = first.get(name), second.get(name)
        if name.startswith(_FUNCTION) and isinstance(a, dict) and isinstance(b, dict):  # graphs
            found += _differences(a, b, f"{prefix}{name.removeprefix(_FUNCTION)}'s ")
        elif a != b and name not in _NOT_COMPARED:
            found.append(f"{prefix}{name} is {str(a)[:80]}, against {str(b)[:80]}")
    return found


def _flat(method: Method) -> dict[str, Any]:
    functions = {_FUNCTION + stage: function for stage, function in method["functions"].items()}
    return {**method, **method["settings"], **functions, "settings": None, "functions": None}


def check_shards(sections: Sequence[Section]) -> None:
    """Checks each method's questions and model. Its settings are compared when rows are joined."""
    runs: dict[tuple[str, str], dict[str, list[Section]]] = defaultdict(lambda: defaultdict(list))
    for section in sections:
        header = section.header
        for name in section.answered() if _shard(section.path)[1] != "1" else ():
            runs[header["task"]["source"], name][header["methods"][name]["model"]].append(section)
    for (_, name), by_model in runs.items():
        for shards in by_model.values():
            _check_questions(name, shards)
        for (model, ours), (other, theirs) in combinations(by_model.items(), 2):
            _check_models(name, {model: ours, other: theirs})


def _check_questions(name: str, sections: list[Section]) -> None:
    """Raises unless the shards were started on the same questions."""
    longest = max(sections, key=lambda section: len(section.header["planned"]))
    sizes: dict[Path, set[int]] = defaultdict(set)
    for path, header, _ in sections:
        planned = header["planned"]
        if planned != longest.header["planned"][: len(planned)]:
            raise ValueError(
                f"{path} and {longest.path} ran {name!r} on unlike selections of the questions. "
                "Shards need the same shuffle and limit, so run one again in another folder."
            )
        sizes[path].add(len(planned))
    if not set.intersection(*sizes.values()):
        smallest = min(sizes, key=lambda path: max(sizes[path]))
        raise ValueError(
            f"{smallest} is a shard of {max(sizes[smallest])} questions for {name!r}, and "
            f"{longest.path} one of {len(longest.header['planned'])}. Run the first again with "
            "the same limit."
        )


def _check_models(name: str, by_model: dict[str, list[Section]]) -> None:
    """Raises if a method's questions are split between two models."""
    ours, theirs = ({_shard(one.path) for one in sections} for sections in by_model.values())
    if ours.isdisjoint(theirs) and len({count for _, count in ours | theirs}) == 1:
        shards = (f"{sections[0].path} has {model}" for model, sections in by_model.items())
        raise ValueError(f"The shards of {name!r} ran on unlike models: {', and '.join(shards)}.")


def _shard(path: Path) -> tuple[str, str]:
    number, count = path.stem.removeprefix("run-").split("-of-", 1)
    return number, count
