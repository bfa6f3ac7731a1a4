"""The questions that `confidence.py` fits on, and others that it scores, by kind of work."""

import json
import random
import re
import tomllib
from collections.abc import Callable, Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import absent_fields
import execution
import harm
import labelling
import rivals
import xquad
from common import Row
from documents import documents
from extraction import FOR_DESIGN, schema_of
from harm_checks import is_right, read_cases

from backtrail.experiments import Task, load_task
from backtrail.experiments.field_scores import is_same
from backtrail.nodes.text.words import SENTENCE


class Case(NamedTuple):
    given: Row
    settings: Row
    is_right: Callable[[Row], bool]
    fields: Row | None = None
    """The right value at each pointer, if fields are to be judged one by one."""
    problem: execution.Problem | None = None
    """Given if the answer is code that is run."""
    expects: str = "answer"
    """Of passages: whether they hold the answer, leave it "open" or have it "disputed"."""

    def marks(self, result: Row) -> dict[str, bool]:
        found, right = result["fields"], self.fields or {}
        return {at: is_same(found[at]["value"], right[at]) for at in right if at in found}


def mixed(*groups: Iterator[Case]) -> Iterator[Case]:
    return filter(None, chain.from_iterable(zip_longest(*groups)))


def of_a_task(task: Task, **settings: object) -> Iterator[Case]:
    for one in task:
        yield Case(
            {"question": one.question},
            {**settings, **one.settings},
            lambda result, one=one: task.score(result["answer"], one) == 1,
        )


def sums(data: Path, is_fit: bool) -> Iterator[Case]:
    names = "gsm8k_train.jsonl", "SVAMP.json", "MultiArith.json"
    tasks = [load_task(data / name, shuffle=True)[:40] for name in names]
    tasks = tasks if is_fit else [rivals.questions(data, "arithmetic", 300)]
    return mixed(*(of_a_task(task, answer_format="short", max_new_tokens=256) for task in tasks))


def reading(data: Path, is_fit: bool) -> Iterator[Case]:
    task = load_task(data / "xquad.en.json", shuffle=True)[0 if is_fit else 250 :]
    return of_a_task(task, answer_format="short", max_new_tokens=48)


def queries(data: Path, is_fit: bool) -> Iterator[Case]:
    problems = list(execution.spider(data, "design" if is_fit else "score"))
    random.Random(0).shuffle(problems)
    for one in problems:
        yield Case(
            {"question": one.question},
            execution.SETTINGS,
            lambda result, one=one: one.is_right(result["answer"]),
            problem=one,
        )


def tool_turns(data: Path, is_fit: bool) -> Iterator[Case]:
    names = "simple_python", "multiple", "irrelevance"
    tasks = (load_task(data / f"bfcl/BFCL_v4_{name}.json", shuffle=True) for name in names)
    halves = (
        task[len(task) // 2 :] if is_fit else task[: max(1, len(task) // 2)] for task in tasks
    )
    return mixed(*(of_a_task(task, max_new_tokens=96) for task in halves))


def labels(data: Path, is_fit: bool) -> Iterator[Case]:
    def cases(task: labelling.LabelTask) -> Iterator[Case]:
        for text, label in task.rows:
            yield Case({"question": text}, task.settings(0), lambda r, o=label: r["answer"] == o)

    tasks = labelling.tasks_of(data, for_design=is_fit)
    return mixed(*(cases(task) for name, task in tasks.items() if name != "all"))


def fields(data: Path, is_fit: bool) -> Iterator[Case]:
    def case(text: str, settings: Row, right: Row) -> Case:
        def is_whole(result: Row) -> bool:
            return all(is_same(result["parsed"].get(name), right[name]) for name in right)

        return Case({"question": text}, settings, is_whole, {f"/{k}": right[k] for k in right})

    def of_documents(kind: str) -> Iterator[Case]:
        rows, settings = documents(kind, data), {"response_schema": schema_of(kind)}
        for text, right in rows[:FOR_DESIGN] if is_fit else rows[FOR_DESIGN:]:
            yield case(text, settings, right)

    def of_requests(rows: list[Row]) -> Iterator[Case]:
        for row in rows[absent_fields.EXAMPLES :]:
            yield case(row["text"], absent_fields.settings_for(rows, 0), row["answer"])

    requests = mixed(*map(of_requests, absent_fields.requests(data, for_design=is_fit).values()))
    letters = of_documents("deliveries" if is_fit else "tenancies")
    return mixed(of_documents("receipts"), letters, requests)


def cited_answers(data: Path, is_fit: bool) -> Iterator[Case]:
    """The model's attempt is judged even if it was withheld, to count the right answers lost."""

    def case(question: str, passages: list[str], right: str, expects: str) -> Case:
        def is_stated(result: Row) -> bool:
            return expects != "open" and bool(re.search(right, result["reasoning"], re.IGNORECASE))

        settings = {"max_new_tokens": 48, "answer_format": "text"}
        return Case(
            {"question": question, "passages": passages}, settings, is_stated, expects=expects
        )

    def of_notes(notes: Row) -> Iterator[Case]:
        own = notes["notes"]
        return mixed(
            (case(one, own, right, "answer") for one, right in notes["answered"].items()),
            (case(one, own, "", "open") for one in notes["open"]),
            (case(one, own, "", "disputed") for one in notes["disputed"]),
        )

    def of_xquad() -> Iterator[Case]:
        """Every second question loses the sentences of its paragraph that hold the answer."""
        asked = xquad.cases(data, "en", 300, for_design=is_fit)
        for number, one in enumerate(one for one in asked if one.place is not None):
            text, answer = one.passages[one.place or 0], one.answers[0]
            rest = [s for s in SENTENCE.findall(text) if answer.casefold() not in s.casefold()]
            if number % 2 and rest:
                yield case(one.question, [" ".join(rest)], "", "open")
            else:
                yield case(one.question, [text], re.escape(answer), "answer")

    sets = tomllib.loads(Path(__file__).with_name("notes.toml").read_text("utf-8")).values()
    notes = (of_notes(one) for one in sets if one.get("for_design", False) == is_fit)
    # These questions share few words with their passages, as users' often do.
    reworded = (one for one in read_cases() if is_fit and one["kind"] == "passage_questions")
    first = (case(one["question"], one["passages"], one["says"], "answer") for one in reworded)
    return chain(first, mixed(mixed(*notes), of_xquad()))


def small_jobs(data: Path, is_fit: bool) -> Iterator[Case]:
    """The cases of `harm.py`, a kind at a time, so that any first part has all kinds."""
    for one in sorted(read_cases(), key=lambda one: int(one["id"].rpartition("-")[2])):
        right = one["values"][0] if len(one.get("values", [])) == 1 else None
        single = right.items() if isinstance(right, dict) else ()
        values = {f"/{k}": json.loads(v) if v == "null" else v for k, v in single}
        yield Case(*harm.as_given(one), lambda r, one=one: is_right(one, r), values)


SCORED = {
    "Sums": sums,
    "SQL": queries,
    "Tool turns": tool_turns,
    "Labels": labels,
    "Fields": fields,
    "Cited answers": cited_answers,
}
KINDS = {**SCORED, "Reading": reading, "Small jobs": small_jobs}
