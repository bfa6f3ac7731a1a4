"""Turns off each tuned constant of `nodes` in turn, and prints what that changes.

It runs on rows that the design has seen, and replays from a token cache whatever a change leaves
alone. A stopped run resumes, so use a new `--out` after changing the code.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from itertools import islice, product
from math import inf
from pathlib import Path
from typing import Any
from unittest.mock import patch

import absent_fields
import cited_answers
import execution
import harm
import kinds_of_turn
import labelling
import pandas as pd
import repairs
import xquad
from checked_problems import Problem, sql_problems
from common import GRANITE, Row, options, print_table, resumed
from documents import documents
from extraction import schema_of
from harm_checks import is_right, read_cases

from backtrail.experiments import field_scores, load_task
from backtrail.graphs import create_gcot, create_recroll
from backtrail.llm_backends import Backend, CachedBackend, TransformersBackend
from backtrail.nodes import Attempt

NEVER = 10**6
# Each tuned constant: the value that turns its rule off, and the work that it affects.
TUNED: dict[str, tuple[Any, str]] = {
    "shared.auto_format._CLEAR_PRIOR": (inf, "turns"),
    "shared.auto_format._LIKELY_PRIOR": (inf, "turns"),
    "shared.auto_format._POSSIBLE_PRIOR": (inf, "turns"),
    "shared.auto_format._TRIAL_TOKENS": (256, "turns"),
    "text.words.WORDS_OF_A_RESULT": (NEVER, "turns"),
    "text.words.WORDS_OF_A_PHRASE": (NEVER, "turns"),
    "text.words.FEW_WORDS": (NEVER, "fields"),
    "gcot.review.FIRST_WAVE": (5, "paths"),
    "gcot.review._LATER_WAVES": (1, "paths"),
    "gcot.review._BRANCHES_AHEAD": (NEVER, "paths"),
    "gcot.weights._WEIGHT_IF_UNQUOTED": (1, "reading"),
    "voting.tally.CLEAR_MAJORITY": (0, "rounds"),
    "recroll.support._LIKELIHOOD_POWER": (0, "rounds"),
    "voting.flaws._FLAW_WEIGHT": (1, "rounds"),
    "recroll.policies.base.REPEAT_TOKENS": (NEVER, "repairs"),
    "recroll.policies.repair._WEIGHT_OF_A_RESTART": (0, "repairs"),
    "recroll.policies.repair_ranking._WEIGHT_OF_A_FULL_SCORE": (1, "repairs"),
    "decoding.forks.MIN_FORK_CHANCE": (0, "repairs"),
    "voting.results.WEIGHT_OF_NOTHING": (1, "results"),
    "voting.results._WEIGHT_WITHOUT_A_WORD": (1, "results"),
    "voting.results._TOKENS_AT_FULL_WEIGHT": (NEVER, "results"),
    "gcot.searches.tool_calls._RELEVANCE_ODDS": (1, "calls"),
    "labels.evidence._CHOICE_WEIGHT": (0, "labels"),
    "labels.evidence._OWN_LEAD": (0, "labels"),
    "labels.evidence._SIMILARITY_WEIGHT": (0, "labels"),
    "labels.trust._PRIOR_SPREAD": (1e-3, "labels"),
    "sources.presence._SURE": (0, "absent"),
    "sources.presence._BIAS_AGAINST_NULL": (1, "absent"),
    "sources.spans.NEGLIGIBLE": (1, "fields"),
    "sources.index.CONTEXT_LENGTH": (0, "fields"),
    "sources.ranking._SIMILAR": (0, "fields"),
    "sources.ranking._PROB_OF_A_GUESS": (0, "fields"),
    "sources.evidence._TRUST_IN_AN_INVENTED_ID": (1, "calls"),
    "sources.evidence._TRUST_IN_UNSUPPORTED_FACTS": (1, "calls"),
    "sources.passages._GAIN_WEIGHT": (0, "passages"),
    "sources.passages._CHECK_WEIGHT": (0, "passages"),
    "sources.passages._FEWEST_TOKENS": (1, "passages"),
    "sources.passages._LEAD_OF_A_QUESTION_MARK": (0, "passages"),
    "sources.citations._LEAST_SHARED": (1e-9, "passages"),
    "sources.citations._WEIGHT_OF_THE_QUESTION": (1, "passages"),
}

Job = Callable[[], Awaitable[Row]]
"""Answers one question, and returns its `score`, its `confidence` and its `tokens`."""


def job(graph: Any, given: Row, settings: Row, score: Callable[[Row], float]) -> Job:
    async def run() -> Row:
        try:
            result = await graph.ainvoke(given, context=settings)
        except ValueError:  # such as an object that the token limit cut off
            return {"score": 0.0, "confidence": 0.0, "tokens": 0}
        reply = result["messages"][-1].text if result.get("messages") else ""
        scored = await asyncio.to_thread(score, {**result, "reply": reply})
        tokens = result["usage"]["generated_tokens"]
        confidence = None if result["abstained"] else result["confidence"]
        return {"score": float(scored), "confidence": confidence, "tokens": tokens}

    return run


def task_jobs(graph: Any, path: Path, rows: slice, **settings: Any) -> Iterator[Job]:
    task = load_task(path, shuffle=True)
    for one in task[rows]:
        own = {**settings, **(one.settings or {})}
        yield job(
            graph, {"question": one.question}, own, lambda r, o=one: task.score(r["answer"], o)
        )


def sums(create: Any, backend: Backend, data: Path, **settings: Any) -> Iterator[Job]:
    for name in ("MultiArith.json", "SVAMP.json"):
        yield from task_jobs(
            create(backend), data / name, slice(30), answer_format="short", **settings
        )


def reading(backend: Backend, data: Path) -> Iterator[Job]:
    settings = {"answer_format": "short", "max_new_tokens": 64}
    return task_jobs(create_gcot(backend), data / "xquad.en.json", slice(70), **settings)


def harm_jobs(backend: Backend, *kinds: str) -> Iterator[Job]:
    graph = create_gcot(backend)
    for case in (one for one in read_cases() if one["kind"] in kinds):
        yield job(graph, *harm.as_given(case), partial(is_right, case))


def turns(backend: Backend, data: Path) -> Iterator[Job]:
    graph = create_gcot(backend)

    async def run(key: str, request: str, kind: str) -> Row:
        task = await asyncio.to_thread(kinds_of_turn.prepared, graph, key, request)
        score = float(task["answer_format"] == kind)
        return {"score": score, "confidence": score, "tokens": task["trial_tokens"]}

    for (kind, _), requests in kinds_of_turn.REQUESTS.items():
        yield from (
            partial(run, k, one, kind) for one in requests for k in ("messages", "question")
        )


def repair_jobs(backend: Backend, data: Path) -> Iterator[Job]:
    """A query that runs but gives the wrong rows gets half the score."""

    def verdict(problem: Problem, attempt: Attempt) -> tuple[float, str]:
        error = problem.check(attempt.answer)
        return (0.5 * ("wrong result" in error) if error else 1), error

    for one in sql_problems("design"):
        graph = create_recroll(backend, repairs.SETTINGS, verifier=partial(verdict, one))
        yield job(graph, {"question": one.question}, {}, lambda r, o=one: not o.check(r["answer"]))


def results(backend: Backend, data: Path) -> Iterator[Job]:
    async def run(problem: execution.Problem) -> Row:
        row = await execution.searched(backend, "gcot", problem)
        return {**row, "score": float(problem.is_right(row["answer"]))}

    return (partial(run, one) for one in islice(execution.spider(data, "design"), None, None, 3))


def calls(backend: Backend, data: Path) -> Iterator[Job]:
    for name in ("simple_python", "irrelevance"):
        path = data / f"bfcl/BFCL_v4_{name}.json"
        yield from task_jobs(create_gcot(backend), path, slice(-25, None), max_new_tokens=96)
    yield from harm_jobs(backend, "after_tools", "derived_calls")


def labels(backend: Backend, data: Path) -> Iterator[Job]:
    graph, tasks = create_gcot(backend), labelling.tasks_of(data, for_design=True)
    for name, shots in product(("half", "subscription", "reviews"), (0, labelling.SHOTS)):
        for text, label in tasks[name].rows[:40]:
            settings = tasks[name].settings(shots)
            yield job(graph, {"question": text}, settings, lambda r, o=label: r["answer"] == o)


def absent(backend: Backend, data: Path) -> Iterator[Job]:
    def f1(result: Any, row: Any) -> float:
        right, given, there = absent_fields.counts(result["parsed"], row)
        return 2 * right / max(1, given + there)

    graph, [rows] = create_gcot(backend), absent_fields.requests(data, for_design=True).values()
    settings = absent_fields.settings_for(rows, 0) | {"system_prompt": None}
    for row in rows[:30]:
        yield job(graph, {"question": row["text"]}, settings, partial(f1, row=row))


def fields(backend: Backend, data: Path) -> Iterator[Job]:
    graph, settings = create_gcot(backend), {"response_schema": schema_of("receipts")}
    for text, labels in documents("receipts", data)[:30]:
        score = partial(field_scores.fields, golds=[json.dumps(labels)])
        yield job(graph, {"question": text}, settings, lambda r, s=score: s(r["answer"]))


def passages(backend: Backend, data: Path) -> Iterator[Job]:
    """An answer to XQuAD counts only if it cites the right sentence."""

    async def run(case: xquad.Case) -> Row:
        row = await cited_answers.answer(backend, case, "gcot")
        score = float(row["is_right"] and (row["cites_it"] or not row["has_answer"]))
        return {"score": score, "confidence": row["confidence"] or None, "tokens": 0}

    for language in ("en", "de"):
        yield from (partial(run, one) for one in xquad.cases(data, language, 24, for_design=True))
    yield from harm_jobs(backend, "passage_questions")


WORK: dict[str, Callable[[Backend, Path], Iterator[Job]]] = {
    "turns": turns,
    "paths": partial(sums, create_gcot),
    "rounds": partial(sums, create_recroll),
    "reading": reading,
    "repairs": repair_jobs,
    "results": results,
    "calls": calls,
    "labels": labels,
    "absent": absent,
    "fields": fields,
    "passages": passages,
}


@contextmanager
def turned_off(constant: str) -> Iterator[None]:
    """Sets a constant to its neutral value, also in the modules that import it."""
    module, _, name = constant.rpartition(".")
    value = getattr(import_module(f"backtrail.nodes.{module}"), name)
    with ExitStack() as stack:
        for key, one in list(sys.modules.items()):
            if key.startswith("backtrail.nodes.") and getattr(one, name, None) is value:
                stack.enter_context(patch.object(one, name, TUNED[constant][0]))
        yield


def compared(before: pd.DataFrame, after: pd.DataFrame) -> Row:
    def brier(rows: pd.DataFrame) -> float:
        return ((rows.confidence.astype(float) - rows.score) ** 2).mean()

    return {
        "Better": (after.score > before.score).sum(),
        "Worse": (after.score < before.score).sum(),
        "Tokens": f"{after.tokens.sum() / max(before.tokens.sum(), 1) - 1:+.0%}",
        "Brier": f"{brier(after) - brier(before):+.3f}",
    }


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="rules", data="the tasks' files")
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = TransformersBackend(args.model, device="cpu", dtype="int8", cache_bytes=2**32)
    backend, rows = CachedBackend(model, args.out / "tokens.db"), []

    def run(work: str, name: str) -> pd.DataFrame:
        jobs = islice(WORK[work](backend, args.data), args.limit)
        numbered = {str(number): one for number, one in enumerate(jobs)}
        return pd.DataFrame(asyncio.run(resumed(args.out / f"{name}.jsonl", numbered, 12)))

    for work in args.work:
        before = run(work, work)
        for constant in (name for name in TUNED if TUNED[name][1] == work):
            with turned_off(constant):
                after = run(work, constant)
            name = constant.rpartition(".")[2].strip("_")
            rows.append(
                {"Off": f"`{name}`", "Work": f"{work}, {len(after)}", **compared(before, after)}
            )
    print_table("What turning each constant off changes. A lower Brier score is better.", rows)


if __name__ == "__main__":
    main()
