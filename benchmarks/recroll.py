"""Scores RecRoll's default against the plain alternatives, in int8. A stopped run resumes.

`arithmetic` needs a folder with MultiArith.json and SVAMP.json. The default was designed on the
first 60 rows of their shuffles, and on puzzles and word lists of other seeds.
"""

import argparse
import random
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from printing import points

from backtrail.experiments import Results, evaluate, intervals, load_task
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

SMALL, THINKER = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM3-3B"
SORTING = runpy.run_path(str(Path(__file__).parents[1] / "examples/sort_with_checker.py"))
NUMBERS = "Sort these numbers from smallest to largest: "
VOCABULARY = (
    "anchor, basket, candle, desert, eagle, finger, guitar, hammer, insect, jungle, kitten, "
    "ladder, market, needle, orange, pillow, quilt, rabbit, silver, tunnel, uncle, valley, wallet"
)


def arithmetic(backend: Backend, args: argparse.Namespace) -> None:
    """Word problems: with no verifier, and with one that knows the answer and only says no."""
    backend, settings, runs = CachedBackend(backend, args.out / "tokens.db"), RecRollSettings(), []
    published = RecRollSettings.paper(max_rounds=4)
    # Each of these three is sized to generate about as many tokens as RecRoll with no verifier.
    samples = GCoTSettings(k=6, branching="sampled", backtracking="none", prior="likely")
    ranks = GCoTSettings(k=7, extraction="rule")
    search = GCoTSettings(k=4, branching="fibonacci", prior="likely", early_stop=False)
    for name in ("MultiArith", "SVAMP"):
        task = load_task(args.data / f"{name}.json", shuffle=True)[225:275]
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
        runs.append(evaluate(graphs, task, out=args.out / name))
    rivals = {
        "recroll": ["greedy", "samples", "cot_decoding", "gcot"],
        "recroll, verifier": ["retries"],
        "published": ["greedy", "samples"],
    }
    report(runs, rivals)


def puzzles(backend: Backend, args: argparse.Namespace) -> None:
    """Lists to sort, with a checker that names the first item out of place."""
    backend, rng, check = (
        CachedBackend(backend, args.out / "tokens.db"),
        random.Random(2),
        SORTING["check"],
    )
    numbers = [str(number) for number in range(10, 100)]
    number_shot = (NUMBERS + "52, 17, 90, 34, 11, 68, 45", "11, 17, 34, 45, 52, 68, 90")
    runs = []
    for name, request, pool, size, shot in (
        ("numbers", NUMBERS, numbers, 7, number_shot),
        ("words", SORTING["WORDS"], VOCABULARY.split(", "), 5, SORTING["SHOT"]),
    ):
        lists = [rng.sample(pool, size) for _ in range(30)]
        rows = [{"question": request + ", ".join(x), "answer": ", ".join(sorted(x))} for x in lists]
        task = load_task(rows, metric=lambda answer, example: answer == example.answers[0])
        settings = RecRollSettings(**{**SORTING["SETTINGS"].model_dump(), "examples": [shot]})
        told = as_a_reply(backend)
        graphs = {
            "recroll": create_recroll(backend, settings, verifier=check),
            "greedy": create_baseline(backend, "greedy", settings),
            "retries": create_recroll(backend, settings, verifier=check, feedback=start_afresh),
            "retries, told": create_recroll(backend, settings, verifier=check, feedback=told),
            "recroll, only no": create_recroll(backend, settings, verifier=only_no),
        }
        runs.append(evaluate(graphs, task, out=args.out / name))
    report(runs, {"recroll": ["greedy", "retries", "retries, told", "recroll, only no"]})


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


def long_work(backend: Any, args: argparse.Namespace) -> None:
    """Word Sorting on a thinking model. Without a token cache, each method pays for its own."""
    task = load_task("word_sorting", limit=args.problems, options={"min_words": 5, "max_words": 5})
    shared: dict[str, Any] = {"max_reply_tokens": 64, "max_answer_tokens": 40}
    rounds: dict[str, Any] = {"max_new_tokens": 192, "max_rounds": 4, **shared}
    whole = RecRollSettings(max_new_tokens=4 * 192, **shared)
    graphs = {
        "recroll": create_recroll(backend, RecRollSettings(**rounds)),
        "summarised": create_recroll(backend, RecRollSettings(**rounds, max_depth=2)),
        "native": create_baseline(backend, "greedy", whole),
    }
    for name, graph in graphs.items():
        backend.clear_cache()
        start = time.process_time()
        results = evaluate({name: graph}, task, out=args.out / "long", concurrency=32)
        seconds, outputs = time.process_time() - start, [results.result(name, e.id) for e in task]
        tokens = sum(output["usage"]["generated_tokens"] for output in outputs)
        contexts = [longest_context(output) for output in outputs]
        print(f"{name}: {1000 * seconds / tokens:.1f} ms of CPU a token, unless it was resumed")
        print(
            f"{name}: longest context {max(contexts)}, on average {sum(contexts) / len(task):.0f}"
        )
    rivals = {"recroll": ["native"], "summarised": ["native"]}
    report([evaluate(graphs, task, out=args.out / "long")], rivals)


def longest_context(output: dict[str, Any]) -> int:
    """Counts the most tokens that the model held for one question, which decides its memory."""
    if "rounds" in output:
        return max(r["context_tokens"] + r["generated_tokens"] for r in output["rounds"])
    return sum(output["usage"].values())


def report(runs: list[Results], rivals: dict[str, list[str]]) -> None:
    for run in runs:
        print(run.summary()[["score", "best_candidate", "tokens"]].round(2))
    rows = pd.concat([run.to_pandas() for run in runs])
    methods = {name: rows[rows.method == name] for name in rows.method.unique()}
    for name, own in methods.items():
        print(f"{name}: {points(intervals.mean(own.score))}, {own.tokens.mean():.0f} tokens")
        print(f"  best candidate {100 * own.best_candidate.mean():.0f}")
        print(f"  {(own.score == 1).sum()} wholly right, {own.error.notna().sum()} failed")
        print(f"  AUROC {points(intervals.auroc(own.confidence.fillna(0), own.score == 1))}")
        for rival in rivals.get(name, []):
            gain = intervals.paired_difference(own.score, methods[rival].score)
            print(f"  less {rival}: {points(gain)}")


if __name__ == "__main__":
    parts = {"arithmetic": arithmetic, "puzzles": puzzles, "long": long_work}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--out", type=Path, default=Path("runs/recroll"))
    parser.add_argument("--problems", type=int, default=12, help="of Word Sorting")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = THINKER if args.part == "long" else SMALL
    parts[args.part](TransformersBackend(model, dtype="int8", cache_bytes=9 * 2**29), args)
