"""Scores a thinking model's early exit against its whole thought and against fixed limits.

The problems go from easy to hard. The exit was designed on other rows of SVAMP, on GSM8K's training
rows, and on another seed of the generated tasks. A stopped run resumes.
"""

from pathlib import Path

from common import SMOL_3B, options, print_table, score_rows

from backtrail.experiments import Task, evaluate, load_task
from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.llm_backends import CachedBackend, TransformersBackend

WHOLE = 2048
AT_ONCE = 15
GENERATED = {
    "chain_sum": {"min_terms": 3, "max_terms": 6, "min_digits": 2, "max_digits": 4},
    "leg_counting": {"min_animals": 3, "max_animals": 7},
    "lcm": {"max_value": 100},
}


def problems(data: Path, count: int) -> Task:
    """Deals out the sources in turn: of ten problems, three are SVAMP's and four GSM8K's."""
    easy = iter(load_task(data / "SVAMP.json", shuffle=True)[100:])
    middling = iter(load_task(data / "gsm8k_test.jsonl", shuffle=True)[200:])
    hard = [
        iter(load_task(name, limit=count, options={"seed": 5000, **sizes}))
        for name, sizes in GENERATED.items()
    ]
    turns = [*[easy] * 3, *[middling] * 4, *hard]
    examples = [next(turns[number % len(turns)]) for number in range(count)]
    rows = [{"question": one.question, "answers": list(one.answers)} for one in examples]
    return load_task(rows, metric="accuracy")


def main() -> None:
    files = "SVAMP.json and gsm8k_test.jsonl"
    parser = options(__doc__, model=SMOL_3B, out="early_exit", limit=100, data=files)
    parser.add_argument("--fixed", type=int, nargs="+", default=[256, 512], help="Token limits.")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = TransformersBackend(args.model, dtype="int8", cache_bytes=3 * 2**30)
    backend = CachedBackend(model, args.out / "tokens.db")
    graphs = {
        "Whole thought": create_baseline(backend, "greedy", GCoTSettings(max_new_tokens=WHOLE)),
        "GCoT, k=1": create_gcot(backend, GCoTSettings(k=1, max_new_tokens=WHOLE)),
        # The shortest fair rival answers at once, with no reply.
        **{
            f"Cut at {limit}": create_baseline(
                backend, "greedy", GCoTSettings(max_new_tokens=limit, max_reply_tokens=0)
            )
            for limit in args.fixed
        },
        "GCoT": create_gcot(backend, GCoTSettings(max_new_tokens=WHOLE)),
        "RecRoll": create_recroll(backend, RecRollSettings(max_new_tokens=WHOLE)),
    }
    task = problems(args.data, args.limit)
    # A few at a time, so that every method finds the thought's keys and values still cached.
    for count in range(AT_ONCE, len(task), AT_ONCE):
        evaluate(graphs, task[:count], out=args.out, concurrency=AT_ONCE)
    frame = evaluate(graphs, task, out=args.out, concurrency=AT_ONCE).to_pandas()
    print_table(f"{len(task)} problems", score_rows(frame, baseline="Whole thought"))


if __name__ == "__main__":
    main()
