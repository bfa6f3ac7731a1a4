"""Scores RecRoll's default against the plain alternatives, in int8. A stopped run resumes.

`arithmetic` needs a folder with MultiArith.json and SVAMP.json. The default was designed on the
first 60 rows of their shuffles, and on puzzles of other seeds.
"""

import argparse
import random
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from common import (
    SMOL_360M,
    options,
    print_table,
    score_rows,
)

from backtrail.experiments import Results, evaluate, load_task
from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.graphs.methods import start_afresh
from backtrail.llm_backends import Backend, CachedBackend, TransformersBackend
from backtrail.nodes import Attempt

SORTING = runpy.run_path(str(Path(__file__).parents[1] / "examples/sort_with_checker.py"))
NUMBERS = "Sort these numbers from smallest to largest: "
VOCABULARY = (
    "anchor, basket, candle, desert, eagle, finger, guitar, hammer, insect, jungle, kitten, "
    "ladder, market, needle, orange, pillow, quilt, rabbit, silver, tunnel, uncle, valley, wallet"
)


def arithmetic(backend: Backend, args: argparse.Namespace) -> None:
    """Word problems: with no verifier, and with one that knows the answer and only says no."""
    backend, settings, runs = CachedBackend(backend, args.out / "tokens.db"), RecRollSettings(), {}
    published = RecRollSettings.paper(max_rounds=4)
    # Each of these three is sized to generate about as many tokens as RecRoll with no verifier.
    samples = GCoTSettings(k=6, branching="sampled", backtracking="none", prior="likely")
    ranks = GCoTSettings(k=7, extraction="rule")
    search = GCoTSettings(k=4, branching="fibonacci", prior="likely", early_stop=False)
    for name in ("MultiArith", "SVAMP"):
        task = load_task(args.data / f"{name}.json", shuffle=True)[225:275][: args.limit]
        gold = task.gold_verifier()
        graphs = {
            "recroll": create_recroll(backend, settings),
            "greedy": create_baseline(backend, "greedy", settings),
            "samples": create_gcot(backend, samples),
            "cot_decoding": create_baseline(backend, "cot_decoding", ranks),
            "gcot": create_gcot(backend, search),
            "recroll, verifier": create_recroll(backend, settings, verifier=gold),
            "retries": create_recroll(backend, settings, verifier=gold, feedback=start_afresh),
            "published": create_recroll(backend, published),
        }
        runs[name] = evaluate(graphs, task, out=args.out / name)
    report(runs, "recroll", "recroll, verifier", "published")


def puzzles(backend: Backend, args: argparse.Namespace) -> None:
    """Lists to sort, with a checker that names the first item out of place."""
    backend, rng, check = (
        CachedBackend(backend, args.out / "tokens.db"),
        random.Random(2),
        SORTING["check"],
    )
    numbers = [str(number) for number in range(10, 100)]
    number_shot = (NUMBERS + "52, 17, 90, 34, 11, 68, 45", "11, 17, 34, 45, 52, 68, 90")
    runs = {}
    for name, request, pool, size, shot in (
        ("numbers", NUMBERS, numbers, 7, number_shot),
        ("words", SORTING["WORDS"], VOCABULARY.split(", "), 5, SORTING["SHOT"]),
    ):
        lists = [rng.sample(pool, size) for _ in range(30)]
        rows = [{"question": request + ", ".join(x), "answer": ", ".join(sorted(x))} for x in lists]
        task = load_task(rows, metric=lambda answer, example: answer == example.answers[0])[
            : args.limit
        ]
        settings = RecRollSettings(**{**SORTING["SETTINGS"].model_dump(), "examples": [shot]})
        told = as_a_reply(backend)
        graphs = {
            "recroll": create_recroll(backend, settings, verifier=check),
            "greedy": create_baseline(backend, "greedy", settings),
            "retries": create_recroll(backend, settings, verifier=check, feedback=start_afresh),
            "retries, told": create_recroll(backend, settings, verifier=check, feedback=told),
            "recroll, only no": create_recroll(backend, settings, verifier=only_no),
        }
        runs[name] = evaluate(graphs, task, out=args.out / name)
    report(runs, "recroll")


def only_no(attempt: Attempt) -> bool:
    return SORTING["check"](attempt)[0] == 1


def as_a_reply(backend: Backend) -> Callable[[Attempt], list[int]]:
    """Makes feedback that shows a retry its last answer, and the message as the user's turn."""

    def feedback(attempt: Attempt) -> list[int]:
        assert attempt.verdict
        encode: Any = backend.load_tokenizer().encode_chat
        asked = [{"role": "user", "content": attempt.question}]
        told = [
            {"role": "assistant", "content": attempt.answer},
            {"role": "user", "content": f"{attempt.verdict.message} {attempt.question}"},
        ]
        return encode(asked + told)[len(encode(asked)) :]

    return feedback


def report(runs: dict[str, Results], *ours: str) -> None:
    """Prints each set's scores, and for all sets together the gains of each of `ours`."""
    for name, run in runs.items():
        print_table(name, score_rows(run.to_pandas(), ours=ours[0]))
    frame = pd.concat([run.to_pandas() for run in runs.values()])
    for name in ours:
        print_table(" and ".join(runs), score_rows(frame, ours=name))


PARTS = {"arithmetic": arithmetic, "puzzles": puzzles}


def main() -> None:
    parser = options(__doc__, model=SMOL_360M, out="recroll")
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--data", type=Path, default=Path())
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    PARTS[args.part](TransformersBackend(args.model, dtype="int8"), args)


if __name__ == "__main__":
    main()
