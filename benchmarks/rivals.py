"""Scores default GCoT against what its user could do instead, and draws score against seconds.

Run it on an otherwise idle machine. A stopped run resumes.
"""

import argparse
from pathlib import Path

from common import (
    GRANITE,
    SMOL_1_7B,
    options,
    print_table,
    score_rows,
)

from backtrail.experiments import Task, evaluate, load_task
from backtrail.graphs import (
    GCoTSettings,
    ReasoningGraph,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.llm_backends import TransformersBackend
from backtrail.views.page import chart_file
from backtrail.views.report import describe

STEPS = "Let's think step by step."
ON_REQUEST = ("GCoT, step by step", "1.7B, step by step")
# Each file's first row, in its fixed shuffle, that no design has seen; a metric; a token limit.
TASKS = {
    "arithmetic": ({"gsm8k_test.jsonl": 40, "SVAMP.json": 300, "MultiArith.json": 200}, None, 256),
    "reading": ({"xquad.en.json": 250}, "match", 48),
    "sports": ({"sports_understanding.json": 50}, None, 48),
}


def questions(data: Path, name: str, count: int) -> Task:
    """Takes rows from the task's files in turn, so that any first part has as many of each."""
    starts, metric, _ = TASKS[name]
    files = [load_task(data / file, shuffle=True)[start:] for file, start in starts.items()]
    mixed = [example for group in zip(*files, strict=False) for example in group]
    rows = [{"question": one.question, "answers": list(one.answers)} for one in mixed]
    return load_task(rows, metric=metric or "accuracy", limit=count)


def methods(args: argparse.Namespace) -> dict[str, ReasoningGraph]:
    backend = TransformersBackend(args.model, dtype="int8")
    plain = {"max_new_tokens": TASKS[args.task][2], "answer_format": "short"}
    stepwise = {**plain, "user_prompt": STEPS}
    better = stepwise if args.steps else plain
    every_path = GCoTSettings(**plain, branching="fibonacci", prior="likely", early_stop=False)
    graphs = {
        "GCoT": create_gcot(backend, GCoTSettings(**plain)),
        "GCoT, step by step": create_gcot(backend, GCoTSettings(**stepwise)),
        "Greedy": create_baseline(backend, "greedy", GCoTSettings(**plain)),
        "Step by step": create_baseline(backend, "greedy", GCoTSettings(**stepwise)),
        "Self-consistency": create_baseline(
            backend, "self_consistency", GCoTSettings(**better, k=args.samples)
        ),
        "CoT-decoding": create_baseline(
            backend, "cot_decoding", GCoTSettings(**plain, k=args.ranks)
        ),
        "RecRoll": create_recroll(backend, RecRollSettings(**plain)),
        "GCoT, all ten ranks": create_gcot(backend, every_path),
    }
    if args.larger:
        larger = TransformersBackend(args.larger, dtype="int8")
        graphs["1.7B, greedy"] = create_baseline(larger, "greedy", GCoTSettings(**plain))
        graphs["1.7B, step by step"] = create_baseline(larger, "greedy", GCoTSettings(**stepwise))
    usual = [name for name in graphs if name not in ON_REQUEST]
    return {name: graphs[name] for name in args.only or usual}


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="rivals", limit=300, data="the tasks' files")
    parser.add_argument("--task", choices=TASKS, default="arithmetic")
    parser.add_argument("--questions", dest="limit", type=int, default=300, help="As --limit.")
    parser.add_argument("--larger", default=SMOL_1_7B, help="An empty name leaves it out.")
    parser.add_argument("--steps", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--ranks", type=int, default=6)
    parser.add_argument("--only", nargs="+", help=f"Names of methods, also {ON_REQUEST}.")
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--picture", type=Path, help="An SVG file to write.")
    args = parser.parse_args()
    task = questions(args.data, args.task, args.limit)
    results = evaluate(methods(args), task, out=args.out, concurrency=args.concurrency)
    rows = score_rows(results.to_pandas(), ours=next(iter(results.methods)))
    print_table(f"{args.task}, {len(task)} questions, {args.model}", rows)
    print_table("At smaller budgets", results.by_budget())
    if args.picture:
        args.picture.write_text(chart_file(describe(results), "seconds"), encoding="utf-8")


if __name__ == "__main__":
    main()
