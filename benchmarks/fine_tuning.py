"""Trains SmolLM2-135M-Instruct for RecRoll on chains of sums, and scores each stage and control.

A stopped run resumes. reinforcement.py has the tries of reinforcement learning.
"""

import argparse
import json
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from chains import SETTINGS, SHARED, chain, print_scores, print_stages, questions
from common import (
    SMOL_135M,
    new_process,
    options,
    print_table,
)
from meter import peak_resident_bytes

from backtrail.experiments import evaluate
from backtrail.graphs import GCoTSettings, RecRollSettings, create_baseline, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.nodes import Attempt
from backtrail.training import TrainingSettings, train_recroll
from backtrail.training.rows import pack

WINDOW = SETTINGS.max_new_tokens + SETTINGS.max_summary_tokens + 1
WHOLE = SETTINGS.max_rounds * WINDOW
TRAINING = TrainingSettings(cold_start_rate=1e-3, save_steps=5)


TASK, UNSEEN = questions(range(1000)), questions(range(10**6, 10**6 + 100))
# The longer cold start was planned after reading the runs on UNSEEN, so it is scored on others.
FRESH = questions(range(2 * 10**6, 2 * 10**6 + 100))


def stages(out: Path, given: argparse.Namespace) -> None:
    train_recroll(
        given.model,
        TASK,
        out=out / "adapter",
        settings=SETTINGS,
        demonstrations=[chain(seed) for seed in range(given.demonstrations)],
        steps=0,
        training=TRAINING,
        held_out=UNSEEN[: given.limit],
    )
    print_stages(out / "adapter", UNSEEN[: given.limit])


def longer(out: Path, given: argparse.Namespace) -> None:
    """Gives the cold start's adapter twice as many demonstrations again."""
    train_recroll(
        out / "adapter/cold_start",
        TASK,
        out=out / "longer",
        settings=SETTINGS,
        demonstrations=[chain(s) for s in range(given.demonstrations, 3 * given.demonstrations)],
        steps=0,
        training=TRAINING.model_copy(update={"trainer_options": {"bf16": given.bf16}}),
        held_out=FRESH[: given.limit],
    )
    print_stages(out / "longer", FRESH[: given.limit])


def swapped(out: Path, given: argparse.Namespace) -> None:
    """Gives each question the summaries that the trained model wrote for the one before it."""
    backend, folder = TransformersBackend(out / "longer"), out / "swapped"
    own = evaluate({"trained": create_recroll(backend)}, FRESH[: given.limit], out=folder)
    runs = [own.result("trained", example.id)["rounds"] for example in FRESH[: given.limit]]
    place = {example.question: index for index, example in enumerate(FRESH[: given.limit])}

    def anothers_summary(attempt: Attempt) -> str:
        index, number = place[attempt.question], attempt.round
        others = reversed(runs[index + 1 :] + runs[:index])
        written = (one["summary"] for run in others for one in run if one["round"] == number)
        return next(filter(None, written), "")

    graphs = {
        "trained": create_recroll(backend),
        "swapped": create_recroll(backend, feedback=anothers_summary),
        "untrained": create_recroll(TransformersBackend(given.model), SETTINGS),
    }
    print_scores(
        "Another question's summaries",
        evaluate(graphs, FRESH[: given.limit], out=folder),
        "trained",
    )


def without_rounds(out: Path, given: argparse.Namespace) -> None:
    """Trains on whole solutions, with as many written tokens as the cold start had."""
    encode = TransformersBackend(given.model).load_tokenizer().encode

    def tokens(shown: dict[str, Any]) -> int:
        rounds = shown["rounds"]
        parts = [one["text"] for one in rounds] + [one["summary"] for one in rounds[:-1]]
        return sum(len(encode(part)) for part in parts)

    left, whole = sum(tokens(chain(seed)) for seed in range(given.demonstrations)), []
    for seed in count():
        if left <= 0:
            break
        whole.append(chain(seed, steps_a_round=9))
        left -= tokens(whole[-1])
    folder = train_recroll(
        given.model,
        TASK,
        out=out / "without_rounds",
        settings=RecRollSettings(**SHARED, max_rounds=1, max_new_tokens=WHOLE, temperature=0),
        demonstrations=whole,
        steps=0,
        training=TRAINING,
        held_out=0,
    )
    backend = TransformersBackend(folder)
    graphs = {
        name: create_baseline(backend, "greedy", GCoTSettings(**SHARED, max_new_tokens=limit))
        for name, limit in {"same window": WINDOW, "no limit": WHOLE}.items()
    }
    print_scores(
        "Trained without rounds",
        evaluate(graphs, UNSEEN[: given.limit], out=out / "controls"),
        "same window",
    )


def packing(out: Path, given: argparse.Namespace) -> None:
    """Times a short cold start, with and without sequence packing."""
    ways = {"packed": pack, "apart": lambda rows: [pack([row])[0] for row in rows]}
    shared: dict[str, Any] = {"settings": SETTINGS, "training": TRAINING, "held_out": 0}
    rows = []
    for name, way in ways.items():
        with TemporaryDirectory() as folder, patch("backtrail.training.cold_start.pack", way):
            shown = [chain(seed) for seed in range(min(12, given.demonstrations))]
            train_recroll(given.model, TASK, out=folder, demonstrations=shown, steps=0, **shared)
            state = json.loads(Path(folder, "cold_start/trainer_state.json").read_bytes())
        end = state["log_history"][-1]
        rows.append({"Rows": name, "Seconds": end["train_runtime"], "Steps": end["step"]})
    print_table("A short cold start", rows)


def memory(out: Path, given: argparse.Namespace) -> None:
    peaks = {}
    for rounds in (4, 16):
        with new_process() as process:
            peaks[rounds] = process.submit(peak_of_a_step, out / "adapter", rounds).result()
    rows = [{"Rounds": n, "GB": peak / 1e9, "Ratio": peak / peaks[4]} for n, peak in peaks.items()]
    print_table("Peak memory in a step of reinforcement learning", rows)


def peak_of_a_step(adapter: Path, rounds: int) -> int:
    """Makes one step of reinforcement learning, in which the criterion is trained and never met."""
    settings = RecRollSettings(
        max_rounds=rounds, criteria=("confident", "stable"), stable_rounds=99, require_all=True
    )
    small = TrainingSettings(
        cold_start_epochs=0, questions_per_step=1, credit="value", summary_weight=0.5, value_runs=1
    )
    with TemporaryDirectory() as out:
        shared: dict[str, Any] = {"steps": 1, "training": small, "held_out": 0}
        train_recroll(adapter, TASK[:1], out=out, settings=settings, **shared)
        log = json.loads(Path(out, "reinforcement/trainer_state.json").read_bytes())["log_history"]
    assert log[0]["rounds"] == rounds
    return peak_resident_bytes()


PARTS = {part.__name__: part for part in (stages, longer, swapped, without_rounds, packing, memory)}


def main() -> None:
    parser = options(__doc__, model=SMOL_135M, out="training")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--demonstrations", type=int, default=128)
    parser.add_argument("--bf16", action="store_true", help="For the longer cold start.")
    given = parser.parse_args()
    for name in given.parts:
        PARTS[name](given.out, given)


if __name__ == "__main__":
    main()
