"""Tests whether a trained traceback beats starting over, on chains of sums with a checker.

The checker says only right or wrong. Two adapters learn from the same slips: one to go back to the
slip, and one to begin again. A stopped run resumes.
"""

import random
import re
from typing import Any

from chains import SHARED, SHORT, chain, print_scores, questions
from common import (
    SMOL_135M,
    Row,
    options,
    print_table,
)

from backtrail.experiments import Results, Task, evaluate
from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.nodes import Attempt
from backtrail.training import TrainingSettings, train_recroll

SETTINGS = RecRollSettings(
    **SHARED,
    max_rounds=3,
    max_new_tokens=96,
    max_summary_tokens=12,
    segment_by="line",
    feedback="summary",
    summary_prompt="\nSummary:",
    summary_template="{summary}\n",
    criteria=("verified",),
)
UNSEEN = questions(range(2 * 10**6, 2 * 10**6 + 200), SHORT)


def worked(question: str, slip_at: int = 0, slip: int = 0) -> list[str]:
    """Writes a line for each sum. The lines after a slip go on from its wrong total."""
    total, lines = int(re.findall(r"\d+", question)[0]), []
    for step, sign, size in re.findall(r"(\d)\) ([+-]) (\d)", question):
        before, total = total, total + int(sign + size) + slip * (int(step) == slip_at)
        lines.append(f"{step}) {before} {sign} {size} = {total}")
    return lines


def demonstration(seed: int, *, starts_over: bool) -> dict[str, Any]:
    """Makes a chain whose first try, for every second seed, has a slip."""
    rng, made = random.Random(f"slip {seed}"), chain(seed, SHORT)
    right = worked(made["question"])
    if seed % 2:
        return made | {"rounds": [{"text": "\n".join(right)}]}
    step = rng.randint(1, len(right))
    wrong = worked(made["question"], step, rng.choice([-10, -2, -1, 1, 2, 10]))
    kept = 0 if starts_over else step - 1
    first = {"text": "\n".join(wrong), "summary": "I will redo it.", "rollback_to": kept}
    return made | {"rounds": [first, {"text": "\n".join(right[kept:])}]}


def is_right(attempt: Attempt) -> bool:
    return attempt.answer.rstrip(".") == worked(attempt.question)[-1].split()[-1]


def first_slip(question: str, lines: list[str]) -> int:
    """Returns the index of the first line that is not the next right sum, or else of the last."""
    right = iter(worked(question))
    sums = ((index, line.strip()) for index, line in enumerate(lines) if "=" in line)
    return next((index for index, line in sums if line != next(right, None)), len(lines) - 1)


def aim(results: Results, task: Task, name: str) -> Row:
    """Counts the wrong first tries, and those after which it went back to the slip."""
    runs = [(one.question, results.result(name, one.id)["rounds"]) for one in task]
    hits = [
        rounds[0]["rollback_to"] == first_slip(question, rounds[0]["text"].splitlines())
        for question, rounds in runs
        if len(rounds) > 1
    ]
    return {"Method": name, "Wrong first tries": len(hits), "Went back to the slip": sum(hits)}


def main() -> None:
    parser = options(__doc__, model=SMOL_135M, out="tracebacks")
    parser.add_argument("--demonstrations", type=int, default=160)
    parser.add_argument("--bf16", action="store_true", help="Faster on a CPU that has it.")
    given = parser.parse_args()
    adapters = {
        traceback: train_recroll(
            given.model,
            questions(range(10), SHORT),
            out=given.out / traceback,
            settings=SETTINGS.model_copy(update={"traceback": traceback}),
            verifier=is_right,
            demonstrations=[
                demonstration(seed, starts_over=traceback == "start")
                for seed in range(-given.demonstrations, 0)
            ],
            steps=0,
            training=TrainingSettings(cold_start_rate=1e-3, trainer_options={"bf16": given.bf16}),
            held_out=0,
        )
        for traceback in ("model", "start")
    }
    model, start = map(TransformersBackend, adapters.values())
    graphs = {
        "start over": create_recroll(start, verifier=is_right),
        "trained traceback": create_recroll(model, verifier=is_right),
        "least confident": create_recroll(model, verifier=is_right, traceback="least_confident"),
    }
    task = UNSEEN[: given.limit]
    results = evaluate(graphs, task, out=given.out / "unseen")
    print_scores(f"{len(task)} chains", results, "start over")
    print_table("Where each rolled back to", [aim(results, task, name) for name in graphs])


if __name__ == "__main__":
    main()
