"""Chains of sums, on which only a summary can carry the total from one round to the next."""

import random
from pathlib import Path
from typing import Any

from printing import points

from backtrail.experiments import Results, Task, intervals, load_results, load_task
from backtrail.graphs import RecRollSettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS_A_ROUND = 3
SHARED: dict[str, Any] = {"system_prompt": "Calculate.", "max_answer_tokens": 6}
SETTINGS = RecRollSettings(
    **SHARED,
    max_rounds=3,
    max_new_tokens=48,
    max_summary_tokens=16,
    traceback="start",
    summary_prompt="\nSummary:",
    summary_template="{summary}\n",
    criteria=("confident",),
    min_confidence=0.5,
    temperature=0,
)
LONG, SHORT = (5, 9), (4, 6)  # the fewest and the most sums


def chain(
    seed: int, sums: tuple[int, int] = LONG, steps_a_round: int = STEPS_A_ROUND
) -> dict[str, Any]:
    """Makes a question, with its answer and a demonstration."""
    rng = random.Random(seed)
    total = rng.randint(10, 50)
    question, lines, totals = f"Start with {total}.", [], []
    for step in range(1, rng.randint(*sums) + 1):
        size = rng.randint(1, 9)
        sign = rng.choice("+-") if size <= total else "+"
        before, total = total, total + int(f"{sign}{size}")
        question += f" {step}) {sign} {size}"
        lines.append(f"{step}) {before} {sign} {size} = {total}")
        totals.append(total)
    ends = [*range(steps_a_round, len(lines), steps_a_round), len(lines)]
    rounds = [
        {
            "text": "\n".join(lines[start:end]),
            "summary": f"After step {end} the total is {totals[end - 1]}.",
        }
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    return {"question": f"{question}. What is the total?", "answer": str(total), "rounds": rounds}


def questions(seeds: range, sums: tuple[int, int] = LONG) -> Task:
    made = (chain(seed, sums) for seed in seeds)
    return load_task([{key: one[key] for key in ("question", "answer")} for one in made])


def print_scores(results: Results, baseline: str) -> None:
    frame = results.to_pandas()
    base = frame[frame.method == baseline].score.to_numpy()
    for name, rows in frame.groupby("method", sort=False):
        gain = intervals.paired_difference(rows.score.to_numpy(), base)
        print(
            f"{name:18} {points(intervals.mean(rows.score))}, less {baseline} {points(gain)},",
            f"{rows.tokens.mean():.0f} tokens, {rows.error.count()} failed",
        )


def print_stages(folder: Path, task: Task, baseline: str) -> None:
    results = load_results(folder / "held_out")
    print_scores(results, baseline)
    for stage in results.methods:
        print_criterion(results, task, stage)


def print_criterion(results: Results, task: Task, stage: str) -> None:
    runs = [(results.result(stage, example.id)["rounds"], example) for example in task]
    for name, part in {"every round": slice(None), "last rounds": slice(-1, None)}.items():
        pairs = [
            (one["self_check"], task.score(one["answer"], example) == 1)
            for rounds, example in runs
            for one in rounds[part]
        ]
        auroc = intervals.auroc(*zip(*pairs, strict=True))
        print(f"{stage:18} criterion's AUROC on {len(pairs)} answers of {name}: {points(auroc)}")
