"""Times both methods beside stock `generate` calls on the same model and in the same dtype.

Run it on an otherwise idle machine, and compare ratios within one run only.
"""

import platform
import statistics
from collections.abc import Callable
from functools import partial

import torch
from common import (
    SMOL_135M,
    options,
)
from contenders import Backtrail, Setup, Stock, started
from meter import Cost, peak_flops

from backtrail.llm_backends.auxiliary.embeddings import DEFAULT_EMBEDDING_MODEL

Run = Callable[..., Cost]

# Each asks for enough text that most paths reach the token limit, as the stock calls are made to.
SHORT = [
    "A library has 5 shelves with 32 books on each and lends out 47. Explain at length, step by "
    "step, how many are left and how to check that.",
    "Why is the sky blue by day and red at sunset? Explain it in detail, with examples.",
    "Write a long guide to planning a week of meals for a family of four on a small budget.",
]
LONG = [
    " ".join(
        f"On day {day} the {place} sold {day * step % 23} {first} and {day * 5 % 17} {second}."
        for day in range(1, 29)
    )
    + " Describe how the sales changed."
    for place, step, first, second in [
        ("shop", 7, "hats", "coats"),
        ("farm", 3, "eggs", "pears"),
        ("store", 11, "books", "maps"),
    ]
]


def sums(count: int) -> list[str]:
    return [
        f"{n + 3} children each save {n % 7 + 2} dollars a week for {n % 5 + 3} weeks and then "
        f"spend {n + 9} in all. How much is left?"
        for n in range(count)
    ]


def time_gcot(stock: Run, ours: Run, limit: int | None, count: int) -> None:
    """The two sides take turns, so that a slow spell of the machine hits both."""
    for name, questions in {"short": SHORT, "500-token": LONG}.items():
        print(f"\nGCoT, {name} prompts, {count} new tokens")
        ratios = []
        for question in questions[:limit]:
            one = stock("one greedy generate", "one", question, count)
            gcot = ours("GCoT", "gcot", question, count)
            ratios.append(gcot.seconds / one.seconds)
            if question is questions[0] and count == 64:
                ten = stock("ten sequential generates", "ten", question, count)
                stock("one batched generate of ten", "batched", question, count)
                print(f"  => ten sequential / GCoT: {ten.seconds / gcot.seconds:.2f}")
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"  => GCoT / one generate: median {statistics.median(ratios):.2f} of {each}")


def time_recroll(stock: Run, ours: Run, limit: int | None) -> None:
    print("\nRecRoll, 8 rounds")
    loop = stock("a generate loop", "recroll", *sums(1))
    for count in (1, limit or 16):
        cost = ours(f"RecRoll on {count}", "recroll", sums(count))
        ratio = (cost.generated / cost.seconds) / (loop.generated / loop.seconds)
        print(f"  => tokens a second, RecRoll on {count} / the loop: {ratio:.2f}")


def time_scaling(stock: Run, ours: Run, limit: int | None) -> None:
    print("\nTen times the work")
    few = limit or 8
    work = {"questions": [(few, 1), (10 * few, 1)], "rounds": [(1, few), (1, 10 * few)]}
    for what, sizes in work.items():
        small, large = (
            ours(f"{questions} questions, {rounds} rounds", "recroll", sums(questions), rounds)
            for questions, rounds in sizes
        )
        times, tokens = large.seconds / small.seconds, large.generated / small.generated
        print(f"  => ten times the {what}: {times:.2f} the time, for {tokens:.2f} the tokens")


PARTS: dict[str, Callable[[Run, Run, int | None], None]] = {
    "gcot64": partial(time_gcot, count=64),
    "gcot256": partial(time_gcot, count=256),
    "recroll": time_recroll,
    "scaling": time_scaling,
}


def main() -> None:
    parser = options(__doc__, model=SMOL_135M, out=None)
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDING_MODEL)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    setup = Setup(args.model, args.dtype, args.device, args.embedder)
    peak = peak_flops(args.device, getattr(torch, args.dtype))
    print(f"{setup}, {platform.machine()}, {torch.get_num_threads()} threads")
    print(f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s")
    print(f"{'':30} seconds  passes  rows in  generated  peak MiB  of peak")

    def run(measure: Run, label: str, *job: object) -> Cost:
        cost = measure(*job)
        print(
            f"  {label:28} {cost.seconds:7.1f} {cost.passes:7} {cost.rows:8} {cost.generated:10} "
            f"{cost.peak_bytes / 2**20:9.0f} {cost.flops / cost.seconds / peak:8.0%}",
            flush=True,
        )
        return cost

    with started(Stock, setup) as stock, started(Backtrail, setup) as ours:
        for part in args.parts:
            PARTS[part](partial(run, stock), partial(run, ours), args.limit)


if __name__ == "__main__":
    main()
