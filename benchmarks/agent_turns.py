"""Scores tool calls on BFCL, and times a tool turn beside `generate`.

The folder holds `bfcl/`, as BFCL publishes it. A stopped run resumes.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jsonschema
import pandas as pd
from common import (
    GRANITE,
    options,
    print_table,
    score_rows,
    spread,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.experiments import Results, Task, evaluate, load_task
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import CachedBackend, TransformersBackend

# The first rows of each fixed shuffle. The rule for when to call was designed on the last ones.
ROWS = {"simple_python": 80, "multiple": 40, "irrelevance": 80}
MAX_NEW_TOKENS = 96


def bfcl_tasks(args: argparse.Namespace) -> dict[str, Task]:
    return {
        name: load_task(args.data / f"bfcl/BFCL_v4_{name}.json", shuffle=True, limit=count)[
            : args.limit
        ]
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
    print_table(f"{task.name}, {len(task)} questions", score_rows(results.to_pandas(), ours="gcot"))
    return results


def score_tools(args: argparse.Namespace, backend: Any) -> None:
    frames, fits = [], []
    for task in bfcl_tasks(args).values():
        results = compare(args, backend, task)
        frames.append(frame := results.to_pandas())
        answered = set(frame[(frame.method == "gcot") & frame.error.isna()].id)
        for example in (example for example in task if example.id in answered):
            tools = {t["function"]["name"]: t["function"] for t in example.settings["tools"]}
            for call in results.result("gcot", example.id)["tool_calls"]:
                validator = jsonschema.Draft202012Validator(tools[call["name"]]["parameters"])
                fits.append(validator.is_valid(call["args"]))
    title = f"All of BFCL. {sum(fits)} of GCoT's {len(fits)} calls fit their schema"
    print_table(title, score_rows(pd.concat(frames), ours="gcot"))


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
    tasks = bfcl_tasks(args)
    for example in (e for name, task in tasks.items() for e in task[: ROWS[name] // 10]):
        turns, tools = [{"role": "user", "content": example.question}], example.settings["tools"]
        ids = tokenizer.apply_chat_template(
            turns, tools=tools, add_generation_prompt=True, return_tensors="pt"
        )
        stock = seconds(model.generate, **ids, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
        backend.clear_cache()
        ratios.append(seconds(graph.invoke, {"messages": turns}, context={"tools": tools}) / stock)
    print_table("A tool turn ÷ one `generate`", [spread(ratios[1:])])


PARTS = {"tools": score_tools, "speed": time_tool_turns}


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="agent", data="bfcl/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    backend = TransformersBackend(args.model, device="cpu", dtype="float32", cache_bytes=2**30)
    for part in args.parts:
        PARTS[part](args, backend)


if __name__ == "__main__":
    main()
