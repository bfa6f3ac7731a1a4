"""Chains of sums, on which only a summary can carry the total from one round to the next."""

import random
from pathlib import Path
from typing import Any

from common import (
    points,
    print_table,
    score_rows,
)

from backtrail.experiments import Results, Task, intervals, load_results, load_task
from backtrail.graphs import RecRollSettings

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


def print_scores(title: str, results: Results, baseline: str) -> None:
    print_table(title, score_rows(results.to_pandas(), baseline=baseline))


def print_stages(folder: Path, task: Task) -> None:
    results = load_results(folder / "held_out")
    print_scores(f"The stages of {folder.name}", results, "untrained")
    print_criterion(results, task)


def print_criterion(results: Results, task: Task) -> None:
    def auroc(stage: str, part: slice) -> str:
        pairs = [
            (one["self_check"], task.score(one["answer"], example) == 1)
            for example in task
            for one in results.result(stage, example.id)["rounds"][part]
            if one["self_check"] is not None
        ]
        area = intervals.auroc([yes for yes, _ in pairs], [is_right for _, is_right in pairs])
        return f"{points(area)} on {len(pairs)}"

    parts = {"Every round": slice(None), "Last rounds": slice(-1, None)}
    rows = [
        {"Stage": stage, **{name: auroc(stage, part) for name, part in parts.items()}}
        for stage in results.methods
    ]
    print_table("The criterion's AUROC", rows)
