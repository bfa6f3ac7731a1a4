"""Tries reinforcement learning on short chains of sums, with one change at a time.

Every try begins at the same cold start, and is scored on the same 100 questions.
`--confirm unseen` then scores tries on 200 others, against the cold start and the first try named.
The best of several is partly luck, so `--confirm again` has 600 more. A stopped run resumes.
"""

import argparse
import json
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
from chains import SETTINGS, SHORT, chain, print_criterion, print_scores, print_stages
from chains import questions as chains
from common import (
    SMOL_135M,
    options,
    print_table,
)

from backtrail.experiments import evaluate
from backtrail.graphs import create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.training import TrainingSettings, train_recroll

TASK, DESIGN = chains(range(2000), SHORT), chains(range(10**6, 10**6 + 100), SHORT)
UNSEEN = {
    "unseen": chains(range(2 * 10**6, 2 * 10**6 + 200), SHORT),
    "again": chains(range(3 * 10**6, 3 * 10**6 + 600), SHORT),
}

# What a try changes: a setting, or a part of the trainer that is put out of action.
TAKEN_AWAY: dict[str, tuple[str, Any]] = {
    "balance": ("balanced", lambda checks, rng: [one.row for one in checks]),
    "limit": ("clipped", lambda weights, share: nullcontext({})),
    "mixed_only": ("differ", lambda scores: True),
}


def cold_start(out: Path, given: argparse.Namespace) -> Path:
    return train_recroll(
        given.model,
        TASK,
        out=out / "start",
        settings=SETTINGS,
        demonstrations=[chain(seed, SHORT) for seed in range(-given.demonstrations, 0)],
        steps=0,
        training=TrainingSettings(cold_start_rate=1e-3, trainer_options={"bf16": given.bf16}),
        held_out=DESIGN[: given.limit],
    )


def run_try(name: str, out: Path, given: argparse.Namespace) -> None:
    changes: dict[str, Any] = dict(one.split("=") for one in name.split(",") if "=" in one)
    with ExitStack() as stack:
        for part in [one.removeprefix("no_") for one in name.split(",") if one.startswith("no_")]:
            function, stand_in = TAKEN_AWAY[part]
            stack.enter_context(patch(f"backtrail.training.reinforcement.{function}", stand_in))
        shared = {"cold_start_epochs": 0, "keep": "last", "trainer_options": {"bf16": given.bf16}}
        training = TrainingSettings(**shared | changes)
        others: Any = {
            "steps": given.steps,
            "training": training,
            "held_out": DESIGN[: given.limit],
        }
        folder = train_recroll(out / "start", TASK, out=out / name, **others)
    print_stages(folder, DESIGN[: given.limit])
    log = json.loads((folder / "reinforcement/trainer_state.json").read_bytes())["log_history"]
    shown = ["reward", "mixed_groups", "gradient/rewards", "gradient/criterion"]
    steps = pd.DataFrame([one for one in log if "reward" in one], columns=["step", *shown])
    tens = ((steps.step - 1) // 10 * 10 + 1).rename("From step")
    print_table("Means of ten steps", steps[shown].groupby(tens).mean())


def confirm(out: Path, given: argparse.Namespace) -> None:
    names, task = ["start", *given.tries], UNSEEN[given.confirm][: given.limit]
    graphs = {name: create_recroll(TransformersBackend(out / name)) for name in names}
    results = evaluate(graphs, task, out=out / given.confirm)
    for baseline in names[:2]:
        print_scores(f"{len(task)} other questions", results, baseline)
    print_criterion(results, task)


def main() -> None:
    parser = options(__doc__, model=SMOL_135M, out="rl")
    parser.add_argument(
        "tries",
        nargs="*",
        help=f"Such as default, or credit=none,no_limit. no_ goes before {', '.join(TAKEN_AWAY)}.",
    )
    parser.add_argument("--demonstrations", type=int, default=208)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--bf16", action="store_true", help="Faster on a CPU that has it.")
    parser.add_argument("--confirm", choices=UNSEEN)
    given = parser.parse_intermixed_args()
    if given.confirm:
        return confirm(given.out, given)
    if not (given.out / "start/adapter_config.json").exists():
        print_stages(cold_start(given.out, given), DESIGN[: given.limit])
    for name in given.tries:
        run_try(name, given.out, given)
    return None


if __name__ == "__main__":
    main()
