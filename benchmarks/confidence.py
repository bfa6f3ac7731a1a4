"""Fits the weights of `confidence`, scores it against its rivals, and hands doubtful turns over.

`fit` prints weights to put in `nodes/voting/confidence.py`. The other parts use other rows. Stored
answers are judged again by today's weights. A stopped run resumes.
"""

import argparse
import asyncio
import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import execution
import numpy as np
import pandas as pd
from cited_answers import DECLINES
from common import GRANITE, SMOL_1_7B, SMOL_3B, SMOL_360M, Row, options, print_table, resumed
from confidence_cases import KINDS, SCORED, Case
from meter import Meter
from reliability_diagram import reliability_diagram
from sklearn.linear_model import LogisticRegression

from backtrail.experiments import intervals
from backtrail.experiments.thresholds import threshold_for
from backtrail.graphs import create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import Backend, CachedBackend, TransformersBackend
from backtrail.nodes.voting import confidence
from backtrail.nodes.voting.candidate import Candidate, winner_of
from backtrail.nodes.voting.vote import Vote, backers_of

AT_ONCE, SAMPLES, SURE = 12, 4, 0.9
DEFAULTS = {"gcot": create_gcot, "recroll": create_recroll}
ROWS = {
    **{"Sums": 300, "SQL": 120, "Tool turns": 150},
    **{"Labels": 150, "Fields": 60, "Cited answers": 120},
}
# Each model's rows in the fit. GCoT answers them, unless another method is named.
FIT = {
    GRANITE: {
        **{"Sums": 75, "Sums greedy": 75, "Sums recroll": 45, "Sums self_consistency": 60},
        **{"Reading": 40, "SQL": 100},
        **{"Tool turns": 120, "Labels": 120, "Fields": 60, "Cited answers": 140, "Small jobs": 560},
    },
    SMOL_360M: {
        **{"Sums": 30, "Sums greedy": 30, "Reading": 20, "Labels": 60, "Fields": 15},
        **{"Cited answers": 80, "Small jobs": 196},
    },
    SMOL_1_7B: {"Sums": 15, "Sums greedy": 15, "Labels": 40, "Small jobs": 140},
}


@cache
def model_named(name: str) -> TransformersBackend:
    return TransformersBackend(name, device="cpu", dtype="int8", cache_bytes=2**30)


async def answered(backend: Backend, method: str, case: Case) -> Row:
    settings = {**case.settings, "template_args": {"enable_thinking": False}}
    if (problem := case.problem) and method == "self_consistency":
        drawn = await execution.sampled(backend, problem, 226)  # GCoT's mean tokens
        row = execution.voted(problem, drawn, with_words=True)
        is_right = problem.is_right(row["answer"])
        return {"result": None, "is_right": is_right, "sure": row["confidence"]}
    if method in DEFAULTS:
        run = problem and (lambda _, code: problem.run(code))
        graph: Any = DEFAULTS[method](backend, execute=run)
    else:
        graph = create_baseline(backend, method)
        settings |= {} if method == "greedy" else {"k": SAMPLES}
    try:
        result = await graph.ainvoke(case.given, context=settings)
    except ValueError:  # such as an object that the token limit cut off
        return {"result": None, "is_right": False, "marks": {}}
    replies = result.pop("messages", None)
    result["reply"] = replies[-1].text if replies else ""
    is_right = bool(await asyncio.to_thread(case.is_right, result))
    marks = case.marks(result)
    return {"result": result, "is_right": is_right, "marks": marks, "expects": case.expects}


def rows_of(
    args: argparse.Namespace, model: str, use: str, kind: str, method: str, count: int
) -> list[Row]:
    """Answers the first cases of a kind. The mixture's skip the token cache."""
    backend: Backend = model_named(model)
    backend = backend if use == "mixture" else CachedBackend(backend, args.out / "tokens.db")
    cases = islice(KINDS[kind](args.data, use == "fit"), min(count, args.limit or count))
    jobs = {str(i): partial(answered, backend, method, one) for i, one in enumerate(cases)}
    file = args.out / Path(model).name / use / f"{kind}-{method}.jsonl"
    return asyncio.run(resumed(file, jobs, AT_ONCE))


def vote_of(result: Row) -> Vote:
    records = result.get("paths") or result["rounds"]
    candidates = [Candidate(one, one["cluster"], one["weight"]) for one in records]
    leader, share = records.index(winner_of(result).record), result.get("vote_share")
    share = result["confidence"] if share is None else share
    question = result["prepared_task"]["question"]
    return Vote(question, candidates, backers_of(candidates, leader), leader, share)


def own_fields(row: Row) -> Iterator[tuple[str, Any, bool]]:
    """Yields each judged field's pointer, the field with its share, and whether it is right."""
    fields = winner_of(row["result"]).record.get("evidence", {}).get("fields", {})
    return ((at, fields[at], is_right) for at, is_right in row["marks"].items() if at in fields)


def fit(args: argparse.Namespace) -> None:
    """Each kind counts by the root of its size, and so do the fields."""
    found = []
    for model, counts in FIT.items() if args.model == GRANITE else [(args.model, FIT[GRANITE])]:
        for name, count in counts.items():
            kind, method = (name, "gcot") if name in KINDS else name.rsplit(" ", 1)
            for row in rows_of(args, model, "fit", kind, method, count):
                if not (result := row["result"]) or not (vote := vote_of(result)).backers:
                    continue
                is_checked = "is_cited" in result["prepared_task"].get("checks", {})
                if row.get("expects") != "disputed" and is_checked == (kind == "Cited answers"):
                    evidence = confidence.answer_evidence(vote, result["prepared_task"])
                    group = f"{kind}, {result['answer_format']}"
                    found.append({**evidence, "group": group, "is_right": row["is_right"]})
                for at, field, is_right in own_fields(row):
                    evidence = confidence.evidence_by_field({at: field}, winner_of(result).record)[
                        at
                    ]
                    found.append({**evidence, "group": "single fields", "is_right": is_right})
        model_named.cache_clear()
    frame = pd.DataFrame(found)
    values = frame.reindex(columns=list(confidence.WEIGHTS)).fillna(0)
    sizes = frame.groupby("group").group.transform("size") ** -0.5
    # Without a right and a wrong row there would be no fit, as in a trial of this script.
    values, right = (
        np.vstack([values, np.zeros((2, values.shape[1]))]),
        [*frame.is_right, True, False],
    )
    fitted = LogisticRegression(fit_intercept=False, C=10, max_iter=1000)
    fitted.fit(values, right, [*sizes / sizes.mean(), 1, 1])
    pairs = zip(confidence.WEIGHTS.items(), fitted.coef_[0], strict=True)
    rows = [{"Evidence": name, "In use": old, "Fitted": new} for (name, old), new in pairs]
    print_table(f"Weights, from {len(frame)} answers and fields", rows)


def judged(rows: list[Row], sure: Any) -> pd.DataFrame:
    """Lists each answer's confidence and mark, or each field's. It skips withheld ones."""
    found = []
    for row in (one for one in rows if one.get("expects") != "disputed"):
        if not (result := row["result"]):
            found.append((row.get("sure", 0.0), row["is_right"]))
        elif row["marks"]:
            found += [(sure(result, at), is_right) for at, _, is_right in own_fields(row)]
        elif result["answer"]:
            found.append((sure(result, None), row["is_right"]))
    return pd.DataFrame(found, columns=pd.Index(["sure", "is_right"]))


def ours(result: Row, pointer: str | None) -> float:
    if pointer is None:
        return confidence.chance_of_answer(vote_of(result), result["prepared_task"])
    winner = winner_of(result).record
    return confidence.with_chances(winner["evidence"]["fields"], winner)[pointer]["confidence"]


def by_tokens(result: Row, pointer: str | None, *, is_mean: bool) -> float:
    path = result["paths"][0]
    if pointer:
        return path["evidence"]["fields"][pointer]["confidence"]
    logs = [math.log(max(prob, 1e-9)) for prob in [path.get("chance", 1.0), *path["probs"]]]
    return math.exp(fmean(logs) if is_mean else sum(logs))


def by_agreement(result: Row, pointer: str | None) -> float:
    if pointer is None:
        return vote_of(result).share
    given = (path.get("evidence", {}).get("fields", {}).get(pointer) for path in result["paths"])
    own = result["fields"][pointer]["value"]
    return fmean(bool(one) and one["value"] == own for one in given)


def area(frame: pd.DataFrame) -> float:
    return 100 * intervals.auroc(frame.sure, frame.is_right).value


def figures(frame: pd.DataFrame) -> Row:
    sure, estimate = frame[frame.sure >= SURE], intervals.auroc(frame.sure, frame.is_right)
    return {
        "Answers": len(frame),
        "Right": f"{100 * frame.is_right.mean():.0f}",
        "Mean confidence": f"{100 * frame.sure.mean():.0f}",
        "At 0.9, and right": f"{len(sure)}, {sure.is_right.sum()}",
        "AUROC": "{:.0f} [{:.0f}, {:.0f}]".format(*(100 * one for one in estimate)),
    }


def scores(args: argparse.Namespace) -> None:
    lines, frames = [], {}
    for kind in SCORED:
        answers = partial(rows_of, args, args.model, "score", kind, count=ROWS[kind])
        frames[kind] = judged(answers("gcot"), ours)
        line = {"Kind": kind, **figures(frames[kind])}
        line["`vote_share`"] = f"{area(judged(answers('gcot'), share_of)):.0f}"
        if args.rivals:
            greedy = (judged(answers("greedy"), partial(by_tokens, is_mean=m)) for m in (0, 1))
            line["Greedy's tokens"] = f"{max(map(area, greedy)):.0f}"
        if args.rivals and kind != "Cited answers":  # no two sentences are alike
            line["Samples"] = f"{area(judged(answers('self_consistency'), by_agreement)):.0f}"
        lines.append(line)
    lines.append({"Kind": "All", **figures(pd.concat(frames.values()))})
    print_table(f"Confidence on {args.model}", lines)
    if args.picture:
        args.picture.write_text(reliability_diagram(frames), encoding="utf-8")


def share_of(result: Row, pointer: str | None) -> float:
    fields = winner_of(result).record.get("evidence", {}).get("fields", {})
    return fields[pointer]["confidence"] if pointer else vote_of(result).share


def passages(args: argparse.Namespace) -> None:
    rows = rows_of(args, args.model, "score", "Cited answers", "gcot", ROWS["Cited answers"])

    def count(expects: str, test: Any, *, if_right: bool = False) -> str:
        own = [
            r["result"] for r in rows if r.get("expects") == expects and r["is_right"] >= if_right
        ]
        return f"{sum(map(test, own))} of {len(own)}"

    def cites_two(result: Row) -> bool:
        return len({one["passage"] for one in result["citations"]}) > 1

    line = {"Open questions declined": count("open", lambda one: one["abstained"])}
    line["Right answers withheld"] = count("answer", lambda one: one["abstained"], if_right=True)
    line["Disputed, with both cited"] = count("disputed", cites_two)
    line["Undisputed, with two cited"] = count("answer", cites_two)
    print_table("Answers from passages", [line])


def metered(args: argparse.Namespace, model: str, method: str) -> pd.DataFrame:
    """Answers a mixture. Each turn is given the mean arithmetic of its kind, prompts included."""
    found, backend = [], model_named(model)
    create_baseline(backend, "greedy").invoke({"prompt": "1"}, context={"max_new_tokens": 1})
    runner: Any = backend._engine._runner
    meter = Meter(runner._batched.model)
    for kind in SCORED:
        answers = partial(rows_of, args, model, "mixture", kind, method, args.turns)
        note = args.out / Path(model).name / "mixture" / f"{kind}-{method}.txt"
        if not note.exists():  # a part that was stopped would seem cheaper
            note.with_suffix(".jsonl").unlink(missing_ok=True)
            cost = meter.measure(lambda answers=answers: len(answers()))
            note.write_text(str(cost.flops / cost.generated))
        rows = answers()
        for row in rows:
            result = row["result"]
            # Of an object, a user wants each field; of an open question, no answer.
            is_declined = bool(result) and (
                result["abstained"] or DECLINES.search(result["answer"])
            )
            score = fmean(row["marks"].values()) if row["marks"] else float(row["is_right"])
            score = float(bool(is_declined)) if row.get("expects") == "open" else score
            is_blank = not (result and result["answer"])
            found.append(
                {
                    "score": score * (row.get("expects") == "open" or not is_blank),
                    "sure": 0.0 if is_blank or result["abstained"] else ours(result, None),
                    "flops": float(note.read_text()),
                    "is_disputed": row.get("expects") == "disputed",
                }
            )
    return pd.DataFrame(found)


def escalation(args: argparse.Namespace) -> None:
    small, large = metered(args, args.model, "gcot"), metered(args, args.larger, "greedy")
    small, large = small[~small.is_disputed], large[~small.is_disputed]
    lines = []
    for least in (0, 0.5, 0.6, 0.7, 0.8):
        over = small.sure < least
        share = over.mean()
        by_lot = share * large.score + (1 - share) * small.score
        lines.append(
            {
                "`min_probability`": str(least),
                "Handed over": f"{share:.0%}",
                "Score": f"{100 * large.score.where(over, small.score).mean():.1f}",
                "At random": f"{100 * by_lot.mean():.1f}",
                "Arithmetic ÷ the larger's": (small.flops + over * large.flops).sum()
                / large.flops.sum(),
            }
        )
    title = f"{len(small)} turns, on which the larger model scores {100 * large.score.mean():.1f}"
    print_table(title, lines)


def thresholds(args: argparse.Namespace) -> None:
    """Sets a threshold on 40 cases of a kind, and counts the mistakes that pass it on the rest."""
    lines, rng = [], np.random.default_rng(0)
    for kind in SCORED:
        frame = judged(rows_of(args, args.model, "score", kind, "gcot", ROWS[kind]), ours)
        passed, kept = [], []
        for order in (rng.permutation(len(frame)) for _ in range(200 * (len(frame) > 40))):
            known, rest = frame.iloc[order[:40]], frame.iloc[order[40:]]
            given = rest.sure >= threshold_for(known.sure[~known.is_right], 40, 0.1)
            passed.append((given & ~rest.is_right).mean())
            kept.append(given.mean())
        shares = {"Mistakes let through": passed or [0], "Turns kept": kept or [0]}
        lines.append({"Kind": kind, **{name: f"{fmean(v):.1%}" for name, v in shares.items()}})
    print_table("A threshold for 10% of mistakes", lines)


PARTS = {one.__name__: one for one in (fit, scores, passages, thresholds, escalation)}


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="confidence", data="the tasks' files")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rivals", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--larger", default=SMOL_3B, help="The model that turns are handed to.")
    parser.add_argument("--turns", type=int, default=16, help="Of each kind, in the mixture.")
    parser.add_argument("--picture", type=Path, help="An SVG file to write.")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
