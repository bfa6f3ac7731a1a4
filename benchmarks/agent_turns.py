"""Scores tool calls on BFCL and labels on banking8, and times a tool turn beside `generate`.

The folder holds `bfcl/`, as BFCL publishes it, and `banking8.csv`. A stopped run resumes.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jsonschema
import pandas as pd
from printing import points
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.experiments import Results, Task, evaluate, intervals, load_task
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import CachedBackend, TransformersBackend

# The first rows of each fixed shuffle. The rule for when to call was designed on the last ones.
ROWS = {"simple_python": 80, "multiple": 40, "irrelevance": 80}
MAX_NEW_TOKENS = 96


def bfcl_tasks(data: Path) -> dict[str, Task]:
    return {
        name: load_task(data / f"bfcl/BFCL_v4_{name}.json", shuffle=True, limit=count)
        for name, count in ROWS.items()
    }


def compare(args: argparse.Namespace, backend: Any, task: Task, **changes: Any) -> Results:
    limits: dict[str, Any] = {"max_new_tokens": MAX_NEW_TOKENS, **changes}
    settings = GCoTSettings(**limits)
    cached = CachedBackend(backend, args.out / "tokens.db")
    graphs = {
        "gcot": create_gcot(cached, settings),
        "greedy": create_baseline(cached, "greedy", settings),
        # With room for no fork, all that is left of the search is its rule for whether to call.
        "rule": create_gcot(
            cached, GCoTSettings(**limits, ranks=[1], max_paths=1, grounding="off")
        ),
    }
    results = evaluate(graphs, task, out=args.out / task.name)
    print(task.name, results.summary(baseline="greedy").round(3).T.to_string(), sep="\n")
    return results


def score_tools(args: argparse.Namespace, backend: Any) -> None:
    frames, fits = [], []
    for task in bfcl_tasks(args.data).values():
        results = compare(args, backend, task)
        frames.append(frame := results.to_pandas())
        answered = set(frame[(frame.method == "gcot") & frame.error.isna()].id)
        for example in (example for example in task if example.id in answered):
            tools = {t["function"]["name"]: t["function"] for t in example.settings["tools"]}
            for call in results.result("gcot", example.id)["tool_calls"]:
                validator = jsonschema.Draft202012Validator(tools[call["name"]]["parameters"])
                fits.append(validator.is_valid(call["args"]))
    rows = pd.concat(frames)
    ours = rows[rows.method == "gcot"]
    for name, own in rows.groupby("method"):
        score, gain = intervals.mean(own.score), intervals.paired_difference(ours.score, own.score)
        print(f"{name} {points(score)}, GCoT's gain {points(gain)}, {own.tokens.mean():.0f} tokens")
        print("  AUROC", intervals.auroc(own.confidence.fillna(0), own.score == 1))
    print(f"{sum(fits)} of {len(fits)} calls fit their schema")


def score_labels(args: argparse.Namespace, backend: Any) -> None:
    columns = {"question_column": "text", "answer_column": "category"}
    task = load_task(args.data / "banking8.csv", metric="exact_match", **columns)
    labels = sorted({example.answers[0] for example in task})
    instruction = "Classify the customer's message by its intent."
    compare(args, backend, task, labels=labels, system_prompt=instruction)


def time_tool_turns(args: argparse.Namespace, backend: Any) -> None:
    """The two sides take turns, each from an empty cache. The first turn only warms them up."""
    tokenizer: Any = AutoTokenizer.from_pretrained(args.model)
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
    graph = create_gcot(backend, GCoTSettings(max_new_tokens=MAX_NEW_TOKENS, grounding="off"))

    def seconds(work: Callable[..., object], *given: Any, **options: Any) -> float:
        start = time.perf_counter()
        work(*given, **options)
        return time.perf_counter() - start

    ratios = []
    tasks = bfcl_tasks(args.data)
    for example in (e for name, task in tasks.items() for e in task[: ROWS[name] // 10]):
        turns, tools = [{"role": "user", "content": example.question}], example.settings["tools"]
        ids = tokenizer.apply_chat_template(
            turns, tools=tools, add_generation_prompt=True, return_tensors="pt"
        )
        stock = seconds(model.generate, **ids, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
        backend.clear_cache()
        ratios.append(seconds(graph.invoke, {"messages": turns}, context={"tools": tools}) / stock)
    each = " ".join(f"{ratio:.2f}" for ratio in ratios[1:])
    print(f"A tool turn / one generate: median {statistics.median(ratios[1:]):.2f} of {each}")


PARTS = {"tools": score_tools, "labels": score_labels, "speed": time_tool_turns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/agent"))
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    backend = TransformersBackend(args.model, device="cpu", dtype="float32", cache_bytes=2**30)
    for part in args.parts:
        PARTS[part](args, backend)


if __name__ == "__main__":
    main()
