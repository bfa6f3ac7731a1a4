"""Scores labels beside the model alone and the embedder alone, and measures what they cost.

The folder holds `banking39.csv`. Every second intent of it played no part in the design, and only
rows of those are scored. A stopped run resumes, so use a new `--out` after changing the code.
"""

import argparse
import asyncio
import csv
import random
import resource
import time
import tomllib
from collections.abc import Iterator
from functools import partial
from itertools import product, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import GRANITE, Row, gain, options, print_table, resumed, score
from sklearn.linear_model import LogisticRegression

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import Backend, TransformersBackend
from backtrail.llm_backends.auxiliary.embeddings import kept_vectors

INTENT = "Classify the customer's message by its intent."
SHOTS = 5
AT_ONCE = 6

Labelled = list[tuple[str, str]]


class LabelTask(NamedTuple):
    instruction: str
    labels: list[str]
    examples: Labelled
    rows: Labelled

    def settings(self, shots: int) -> Row:
        return {
            "labels": self.labels,
            "system_prompt": self.instruction,
            "examples": self.examples if shots else [],
            "template_args": {"enable_thinking": False},
        }


def in_turn(texts: dict[str, list[str]]) -> Labelled:
    """Takes a text of each label in turn, so that the first rows cover all labels."""
    turns = zip_longest(*([(text, label) for text in own] for label, own in texts.items()))
    return [row for turn in turns for row in turn if row]


def tasks_of(data: Path, *, for_design: bool) -> dict[str, LabelTask]:
    with (data / "banking39.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    intents = sorted({row["category"] for row in rows}, key=str.lower)
    scored = intents[for_design::2]

    def texts(labels: list[str], split: str, most: int | None = None) -> Labelled:
        own = [row for row in rows if row["split"] == split]
        return in_turn({i: [r["text"] for r in own if r["category"] == i][:most] for i in labels})

    tasks = {
        name: LabelTask(INTENT, labels, texts(labels, "train", SHOTS), texts(scored, "test"))
        for name, labels in {"half": scored, "all": intents}.items()
    }
    written = tomllib.loads(Path(__file__).with_name("label_tasks.toml").read_text("utf-8"))
    for name, task in written.items():
        if task.get("for_design", False) == for_design:
            mixed, given = in_turn(task["texts"]), SHOTS * len(task["texts"])
            if mixed[given:]:
                labels = list(task["texts"])
                tasks[name] = LabelTask(task["instruction"], labels, mixed[:given], mixed[given:])
    return tasks


def by_the_embedder(task: LabelTask, texts: list[str], shots: int) -> np.ndarray:
    """The nearest label name or, with examples, logistic regression with little regularisation."""
    vectors = kept_vectors(texts, None)
    if not shots:
        names = kept_vectors([label.replace("_", " ") for label in task.labels], None)
        return np.array(task.labels)[(vectors @ names.T).argmax(axis=1)]
    known, answers = zip(*task.examples, strict=True)
    return LogisticRegression(C=100).fit(kept_vectors(known, None), answers).predict(vectors)


async def answer(graph: Any, text: str) -> Row:
    result = await graph.ainvoke({"question": text})
    return {"answer": result["answer"], "confidence": result["confidence"]}


def scores(args: argparse.Namespace, backend: Backend, tasks: dict[str, LabelTask]) -> None:
    def lines() -> Iterator[Row]:
        for (name, task), shots in product(tasks.items(), args.shots):
            texts, right = map(list, zip(*task.rows[: args.limit], strict=True))
            settings = GCoTSettings(**task.settings(shots))
            graphs = {"backtrail": create_gcot(backend, settings)}
            if args.greedy:
                graphs["greedy"] = create_baseline(backend, "greedy", settings)
            marks, sure = {"embedder": 1.0 * (by_the_embedder(task, texts, shots) == right)}, {}
            for method, graph in graphs.items():
                file = args.out / Path(args.model).name / f"{name}-{shots}-{method}.jsonl"
                jobs = {text: partial(answer, graph, text) for text in texts}
                found = {row["id"]: row for row in asyncio.run(resumed(file, jobs, AT_ONCE))}
                marks[method] = 1.0 * (np.array([found[t]["answer"] for t in texts]) == right)
                sure[method] = 100 * np.mean([found[text]["confidence"] for text in texts])
            ours = marks.pop("backtrail")
            line = {"Task": name, "Labels": len(task.labels), "Examples of each": shots}
            line |= {"Rows": len(texts), "Score": score(ours)}
            line["Confidence"] = f"{sure['backtrail']:.0f}"
            for rival, theirs in marks.items():
                line |= {rival: f"{100 * theirs.mean():.1f}", f"Over {rival}": gain(ours, theirs)}
            yield line

    print_table("Labels", list(lines()))


def seconds(graph: Any, texts: list[str]) -> float:
    """Returns the CPU time of one text."""
    start = time.process_time()
    for text in texts:
        graph.invoke({"question": text})
    return (time.process_time() - start) / len(texts)


def speed(args: argparse.Namespace, backend: Backend, tasks: dict[str, LabelTask]) -> None:
    lines = []
    for (name, task), shots in product(tasks.items(), args.shots):
        first, *texts = (text for text, _ in task.rows[: min(args.limit or 8, 8) + 1])
        taken = []
        for grounding in ("prefer", "off"):
            graph = create_gcot(backend, GCoTSettings(**task.settings(shots), grounding=grounding))
            backend.clear_cache()  # type: ignore[attr-defined]
            taken.append((seconds(graph, [first]), seconds(graph, texts)))
        (cold, warm), (_, plain) = taken
        line = {"Task": name, "Examples of each": shots, "First, s": cold, "Then, s": warm}
        lines.append(line | {'÷ `grounding="off"`': warm / plain})
    print_table("CPU time of a label", lines)


def scale(args: argparse.Namespace, backend: Backend, tasks: dict[str, LabelTask]) -> None:
    """The most labels, each an intent at a branch, with about twenty examples of each."""
    task = tasks["all"]
    count = min(args.limit or 256, 256)
    places = [(intent, f"branch_{n}") for n in range(256) for intent in task.labels][:count]
    by_intent = {i: [text for text, of in task.examples if of == i] for i in task.labels}
    examples = [
        (
            f"{(texts := by_intent[intent])[n % len(texts)]} ({branch}, no. {n})",
            f"{intent}_{branch}",
        )
        for n in range(20)
        for intent, branch in places
    ]
    labels = [f"{intent}_{branch}" for intent, branch in places]
    given: Row = {"labels": labels, "examples": examples[:5000], "system_prompt": INTENT}
    graph, texts = create_gcot(backend, GCoTSettings(**given)), [text for text, _ in task.rows]
    line: Row = {"Labels": count, "Examples": len(given["examples"])}
    line |= {"First, s": seconds(graph, texts[:1]), "Then, s": seconds(graph, texts[1:3])}
    line["Peak memory, GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print_table("CPU time at scale", [line])


PARTS = {"scores": scores, "speed": speed, "scale": scale}


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="labels", data="banking39.csv")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tasks", nargs="+", help="half, all, or names in label_tasks.toml.")
    parser.add_argument("--shots", nargs="+", type=int, choices=(0, SHOTS), default=(0, SHOTS))
    parser.add_argument("--greedy", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--design", action="store_true", help="Use the tasks of the design.")
    args = parser.parse_args()
    tasks = tasks_of(args.data, for_design=args.design)
    args.out /= "design" * args.design
    backend = TransformersBackend(args.model, device="cpu", dtype="int8", cache_bytes=2**29)
    for part in args.parts:
        PARTS[part](args, backend, {name: tasks[name] for name in args.tasks or tasks})


if __name__ == "__main__":
    main()
