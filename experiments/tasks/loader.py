"""`load_task` finds the source, then selects the rows and the few-shot examples."""

import difflib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ...graphs.fingerprint import fingerprint_of
from ...nodes.decoding.generate import derive_seed
from ...nodes.runtime.checks import checked_integer
from ..metrics import METRICS, is_closed
from . import bfcl, gym
from .columns import Columns, Record, is_blank
from .examples import to_examples
from .files import read_file, read_folder
from .objects import are_labelled_objects, to_labelled
from .published import DATA_SETS, download
from .task import Example, Scorer, Task, fingerprint

Source = str | os.PathLike[str] | pd.DataFrame | Iterable[Mapping[str, Any] | str]

_ALIASES = {"sports": "sports_understanding", "squad_v1.1": "squad", "multi_arith": "multiarith"}

_log = logging.getLogger(__name__)


def load_task(
    source: Source,
    *,
    limit: int | None = None,
    shuffle: bool = False,
    shots: int = 0,
    metric: str | Scorer | None = None,
    question_column: str | None = None,
    answer_column: str | None = None,
    context_column: str | None = None,
    options: Mapping[str, object] | None = None,
    encoding: str | None = None,
    require_answers: bool = True,
) -> Task:
    """Loads questions with gold answers.

    `source` is a published task's name; a CSV, TSV, JSON, JSON Lines or XML file, or a folder of
    them; a DataFrame; or dicts. Documents that are labelled with objects are scored by field.

    `limit` takes the first rows, of a fixed random order with `shuffle`. `shots` puts that many
    examples in the prompt, never from the rows being scored. `metric` is a name, or a function of
    the answer and the `Example`. `options` configure a Reasoning Gym task. `encoding` names a
    file's, if it is none of UTF-8, UTF-16, UTF-32 and Windows-1252.

    Without `require_answers`, as for `distil`, a question may lack its answer, and then scores 0.
    A list of strings, or a file with a question on each line and no header, is then read too.
    """
    if limit is not None:
        checked_integer(limit, 1, 10**9, "limit")
    checked_integer(shots, 0, 1000, "shots")
    columns = Columns(question=question_column, answer=answer_column, context=context_column)
    name = _task_name(source)
    if name and columns != Columns():
        raise ValueError(f"Columns can be named for your own questions, but not for {name}.")
    columns = replace(columns, needs_answers=require_answers)
    if options and (name is None or name in DATA_SETS):
        raise ValueError("Only Reasoning Gym's tasks have options.")

    training = None
    if name in DATA_SETS:
        task, training = _published_task(name, shots)
    elif name:
        task, shuffle = gym.generate(name, limit, shots, options or {}), False
    else:
        task = _own_task(source, columns, encoding)
    if shots and task[0].settings:
        raise ValueError(f"Each question of {task.name} has its own tools, so it takes no shots.")
    examples = _shuffled(task) if shuffle else list(task)
    chosen, scored = _split(examples, training, shots, task.name)
    return replace(_with_metric(task, metric), _examples=scored[:limit], _shots=chosen)


def _task_name(source: Source) -> str | None:
    """Returns the published task that `source` names, if it is not a file's path."""
    if not isinstance(source, str) or os.path.isfile(os.path.expanduser(source)):
        return None
    name = source.strip().lower().replace("-", "_").replace(" ", "_")
    name = _ALIASES.get(name, name)
    known = [*DATA_SETS, *gym.PAPER_TASKS]
    if name in known:
        return name
    if not name.isidentifier():
        return None
    with suppress(ValueError):  # Reasoning Gym is not installed
        known += gym.gym_names()
    if name in known:
        return name
    if os.path.isdir(source):
        return None
    close = difflib.get_close_matches(name, known, n=1)
    listed = f"The tasks are {', '.join(DATA_SETS)}, and those of Reasoning Gym."
    hint = f"Did you mean {close[0]}?" if close else listed
    raise ValueError(f"{source!r} is neither a file nor a task. {hint}")


def _published_task(name: str, shots: int) -> tuple[Task, list[Example] | None]:
    """Returns the task, and the rows that its few-shot examples come from, if not its own."""
    data_set = DATA_SETS[name]
    task = _task(name, download(data_set, data_set.split), data_set.metric)
    task = replace(task, _has_short_answers=True)
    if not (data_set.shots_split and (shots or data_set.scores_both_splits)):
        return task, None
    training, asked = download(data_set, data_set.shots_split), {e.question for e in task}
    if data_set.scores_both_splits:
        # After the test split and under its fingerprint, so that a run of that split can grow.
        added = [replace(example, id=len(task) + example.id) for example in training]
        task = replace(task, _examples=[*task, *added])
    return task, [example for example in _shuffled(training) if example.question not in asked]


def _own_task(source: Source, columns: Columns, encoding: str | None) -> Task:
    if isinstance(source, str | os.PathLike):
        return _stored_task(Path(source).expanduser(), columns, encoding)
    if isinstance(source, pd.DataFrame):
        # A float32's 0.1 would otherwise gain digits.
        cells = source.apply(lambda c: c.astype(str).astype(float) if c.dtype == "float32" else c)
        cells = cells.astype(object).where(source.notna(), None)
        records = (
            (f"row {label!r}", list(zip(source.columns, values, strict=True)))
            for label, *values in cells.itertuples(name=None)
        )
        return _task_of("questions", records, columns, "The DataFrame")
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise TypeError(
            "A task comes from a name, a path, a DataFrame or a list of dicts, "
            f"not a {type(source).__name__}."
        )
    return _task_of("questions", _dict_records(source, columns), columns, "The list")


def _stored_task(path: Path, columns: Columns, encoding: str | None) -> Task:
    if task := bfcl.load_folder(path, encoding):
        return task
    records = list((read_folder if path.is_dir() else read_file)(path, columns, encoding))
    if not (records and bfcl.is_bfcl(records[0])):
        return _task_of(path.stem, records, columns, str(path))
    if path.is_dir():
        raise ValueError(f"{path} has no files named BFCL_…. Give one file's path.")
    return bfcl.task_of(path.stem, list(bfcl.read_rows(path, records, encoding)))


def _task_of(name: str, found: Iterable[Record], columns: Columns, source: str) -> Task:
    """Makes a task of questions, or of labelled objects if the first answer is one."""
    records = [record for record in found if not all(is_blank(value) for _, value in record[1])]
    if columns.answer is not None and not columns.needs_answers:
        records = _with_blank_answers(records, columns)
    if not are_labelled_objects(records, columns):
        return _task(name, to_examples(records, columns, source))
    examples, schema = to_labelled(records, columns, source)
    headers = ([name for name, _ in cells] for _, cells in records)
    if not columns.needs_answers and any(map(columns.has_fields, headers)):
        _log.warning(
            "%s: the columns %s are taken as labels to extract. If they are not, name the "
            "questions' column with --question-column, or question_column= in Python.",
            source,
            ", ".join(map(repr, schema["properties"])),
        )
    return replace(_task(name, examples, "fields"), _settings={"response_schema": schema})


def _with_blank_answers(records: list[Record], columns: Columns) -> list[Record]:
    """Adds the named column of answers to the records that lack it, unless they all do."""
    has_it = [columns.matching("answer", [name for name, _ in cells]) for _, cells in records]
    blank = [(columns.answer, None)] * any(has_it)
    return [
        (place, cells if found else [*cells, *blank])
        for (place, cells), found in zip(records, has_it, strict=True)
    ]


def _dict_records(rows: Iterable[object], columns: Columns) -> Iterator[Record]:
    for index, row in enumerate(rows):
        if isinstance(row, Example):
            if row.settings:
                raise ValueError("A list would lose its examples' tools. Slice their task instead.")
            row = {"id": row.row_id, "question": row.question, "answers": row.answers}
        if isinstance(row, str) and not columns.needs_answers:
            row = {"question": row}
        if not isinstance(row, Mapping):
            raise ValueError(f"The list, index {index}: a {type(row).__name__} is not a dict.")
        yield f"index {index}", list(row.items())


def _task(name: str, examples: list[Example], metric: str | None = None) -> Task:
    is_guessed = metric is None
    if metric is None:
        closed = sum(any(map(is_closed, example.answers)) for example in examples)
        labelled = sum(bool(example.answers) for example in examples)
        metric = "accuracy" if 2 * closed > labelled else "match"
    source = fingerprint([(example.question, example.answers) for example in examples])
    return Task(
        name=name, metric=metric, _examples=examples, _source=source, _is_metric_guessed=is_guessed
    )


def _with_metric(task: Task, metric: str | Scorer | None) -> Task:
    if metric is None:
        return task
    task = replace(task, _is_metric_guessed=False)
    if metric == task.metric:
        return task
    if callable(metric):
        both = f"{task._source} {fingerprint_of(metric)}"
        return replace(
            task, metric="custom", _scorer=metric, _scorer_id=both, _source=fingerprint(both)
        )
    if metric not in METRICS:
        raise ValueError(f"Unknown metric {metric!r}. The metrics are {', '.join(METRICS)}.")
    return replace(task, metric=metric, _scorer=None)


def _shuffled(examples: Iterable[Example]) -> list[Example]:
    """Orders examples by a hash, so that the order is the same in every Python version."""
    return sorted(examples, key=lambda example: derive_seed("shuffle", example.id))


def _split(
    examples: list[Example], training: list[Example] | None, shots: int, name: str
) -> tuple[Sequence[Example], list[Example]]:
    """Returns the few-shot examples, and the rows to score. No question is in both."""
    pool = examples if training is None else training
    chosen = [example for example in pool if example.answers][:shots]
    shown = {example.question for example in chosen}
    scored = [example for example in examples if example.question not in shown]
    if len(chosen) < shots or not scored:
        raise ValueError(f"{name} has too few questions with answers to spare {shots} as examples.")
    return chosen, scored
