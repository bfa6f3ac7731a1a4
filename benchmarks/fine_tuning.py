"""Trains SmolLM2-135M-Instruct for RecRoll on chains of sums, and scores each stage and control.

It takes about three hours on one core, and resumes.
"""

import argparse
import json
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from meter import peak_resident_bytes
from printing import points

from backtrail.experiments import Results, Task, evaluate, intervals, load_results, load_task
from backtrail.graphs import GCoTSettings, RecRollSettings, create_baseline, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.nodes import Attempt
from backtrail.training import TrainingSettings, train_recroll

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS_A_ROUND = 3
SHARED: dict[str, Any] = {"system_prompt": "Calculate.", "max_answer_tokens": 6}
SETTINGS = RecRollSettings(
    **SHARED,
    max_rounds=3,
    max_new_tokens=48,
    max_summary_tokens=16,
    summary_prompt="\nSummary:",
    summary_template="{summary}\n",
    criteria=("confident",),
    min_confidence=0.5,
    temperature=0,
)
WINDOW = SETTINGS.max_new_tokens + SETTINGS.max_summary_tokens + 1
WHOLE = SETTINGS.max_rounds * WINDOW
TRAINING = TrainingSettings(cold_start_rate=1e-3, learning_rate=1e-4, save_steps=5)


def chain(seed: int, steps_a_round: int = STEPS_A_ROUND) -> dict[str, Any]:
    """Makes a question of five to nine sums, with its answer and a demonstration."""
    rng = random.Random(seed)
    total = rng.randint(10, 50)
    question, lines, totals = f"Start with {total}.", [], []
    for step in range(1, rng.randint(5, 9) + 1):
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


def questions(seeds: range) -> Task:
    return load_task([{key: chain(seed)[key] for key in ("question", "answer")} for seed in seeds])


TASK, UNSEEN = questions(range(1000)), questions(range(10**6, 10**6 + 100))
# The longer cold start was planned after reading the runs on UNSEEN, so it is scored on others.
FRESH = questions(range(2 * 10**6, 2 * 10**6 + 100))


def stages(out: Path, given: argparse.Namespace) -> None:
    train_recroll(
        MODEL,
        TASK,
        out=out / "adapter",
        settings=SETTINGS,
        demonstrations=[chain(seed) for seed in range(given.demonstrations)],
        steps=given.steps,
        training=TRAINING,
        held_out=UNSEEN,
    )
    print_stages(out / "adapter", UNSEEN, "cold start")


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
        held_out=FRESH,
    )
    print_stages(out / "longer", FRESH, "untrained")


def swapped(out: Path, given: argparse.Namespace) -> None:
    """Gives each question the summaries that the trained model wrote for the one before it."""
    backend, folder = TransformersBackend(out / "longer"), out / "swapped"
    own = evaluate({"trained": create_recroll(backend)}, FRESH, out=folder)
    runs = [own.result("trained", example.id)["rounds"] for example in FRESH]
    place = {example.question: index for index, example in enumerate(FRESH)}

    def anothers_summary(attempt: Attempt) -> str:
        index, number = place[attempt.question], attempt.round
        others = reversed(runs[index + 1 :] + runs[:index])
        written = (one["summary"] for run in others for one in run if one["round"] == number)
        return next(filter(None, written), "")

    graphs = {
        "trained": create_recroll(backend),
        "swapped": create_recroll(backend, feedback=anothers_summary),
        "untrained": create_recroll(TransformersBackend(MODEL), SETTINGS),
    }
    print_scores(evaluate(graphs, FRESH, out=folder), "trained")


def without_rounds(out: Path, given: argparse.Namespace) -> None:
    """Trains on whole solutions, with as many written tokens as the cold start had."""
    encode = TransformersBackend(MODEL).load_tokenizer().encode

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
        MODEL,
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
    print_scores(evaluate(graphs, UNSEEN, out=out / "controls"), "same window")


def memory(out: Path, given: argparse.Namespace) -> None:
    peaks = {}
    for rounds in (4, 16):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peaks[rounds] = process.submit(peak_of_a_step, out / "adapter", rounds).result()
        print(f"{rounds} rounds: {peaks[rounds] / 1e9:.2f} GB")
    print(f"16 rounds ÷ 4: {peaks[16] / peaks[4]:.2f}")


def peak_of_a_step(adapter: Path, rounds: int) -> int:
    """Makes one step of reinforcement learning, in which the criterion is trained and never met."""
    settings = RecRollSettings(
        max_rounds=rounds, criteria=("confident", "stable"), stable_rounds=99, require_all=True
    )
    small = TrainingSettings(cold_start_epochs=0, questions_per_step=1, group_size=4, value_runs=1)
    with TemporaryDirectory() as out:
        options: dict[str, Any] = {"steps": 1, "training": small, "held_out": 0}
        train_recroll(adapter, TASK[:1], out=out, settings=settings, **options)
        log = json.loads(Path(out, "reinforcement/trainer_state.json").read_bytes())["log_history"]
    assert log[0]["rounds"] == rounds
    return peak_resident_bytes()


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


PARTS = {part.__name__: part for part in (stages, longer, swapped, without_rounds, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--demonstrations", type=int, default=128)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--bf16", action="store_true", help="For the longer cold start.")
    given = parser.parse_args()
    for name in given.parts:
        PARTS[name](given.out, given)


if __name__ == "__main__":
    main()
