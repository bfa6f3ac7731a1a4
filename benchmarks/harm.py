"""Counts how many of greedy decoding's right results each default spoils, and how many it mends.

The cases are small jobs unlike those that any feature was tuned on. A stopped run resumes, so
delete a method's file in `--out` after changing that method. Design a fix on `--part design`.
"""

import argparse
import asyncio
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from harm_checks import Case, is_right, read_cases

from backtrail.graphs import ReasoningGraph, create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend

MODELS = ["ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-1.7B-Instruct"]
DEFAULTS = {"gcot": create_gcot, "recroll": create_recroll}
CASES_AT_ONCE = 12
# A kind in which this many are mended for each one spoiled is left out of the total.
WORTH_IT = 5

Row = dict[str, Any]


def as_given(case: Case) -> tuple[Row, Row]:
    """Returns the input and the settings of a user who leaves the rest to backtrail."""
    given = {"messages": case.get("messages") or case["question"]}
    return given | {key: case[key] for key in case.keys() & {"passages"}}, case["settings"]


def as_plain(case: Case) -> tuple[Row, Row]:
    """Returns those of plain decoding: the model's own reply, after any passages."""
    messages = case.get("messages") or "\n\n".join([*case.get("passages", []), case["question"]])
    is_implied = case["settings"].keys() & {"response_schema", "labels", "tools"}
    return {"messages": messages}, case["settings"] | (
        {} if is_implied else {"answer_format": "text"}
    )


async def result_of(graph: ReasoningGraph[Any], given: Row, settings: Row) -> Row:
    try:
        result = await graph.ainvoke(given, context=settings)
    except ValueError as error:  # such as an object that the token limit cut off
        return {"parsed": None, "tool_calls": None, "answer": "", "reply": "", "error": str(error)}
    kept = ("parsed", "tool_calls", "answer", "answer_format", "confidence", "usage")
    return {key: result[key] for key in kept} | {"reply": result["messages"][-1].text}


async def results_of(graph: ReasoningGraph[Any], cases: Sequence[Case], file: Path) -> list[Row]:
    """Returns a result for each case, and runs those that `file` does not hold yet."""
    file.touch()
    rows = {row["id"]: row for row in map(json.loads, file.read_text().splitlines())}
    room, put = asyncio.Semaphore(CASES_AT_ONCE), as_plain if graph.name == "greedy" else as_given

    async def add(case: Case) -> None:
        async with room:
            rows[case["id"]] = {"id": case["id"], **await result_of(graph, *put(case))}
        with file.open("a") as out:
            print(json.dumps(rows[case["id"]]), file=out)

    await asyncio.gather(*(add(case) for case in cases if case["id"] not in rows))
    return [rows[case["id"]] for case in cases]


def report(cases: Sequence[Case], results: dict[str, list[Row]], *, lists: bool) -> None:
    right = pd.DataFrame(
        {method: list(map(is_right, cases, rows)) for method, rows in results.items()}
    )
    marks = pd.DataFrame({"cases": True, "greedy right": right.greedy})
    methods = [method for method in results if method != "greedy"]
    for method in methods:
        marks[f"{method} spoils"] = right.greedy & ~right[method]
        marks[f"{method} mends"] = ~right.greedy & right[method]
    table = marks.groupby([case["kind"] for case in cases]).sum()
    print(pd.concat([table, table.sum().to_frame("all").T]).to_string())
    for method in methods:
        spoils, mends = table[f"{method} spoils"], table[f"{method} mends"]
        counted = table[(spoils == 0) | (mends < WORTH_IT * spoils)].sum()
        spoiled, of = counted[f"{method} spoils"], counted["greedy right"]
        print(f"{method} spoils {spoiled} of {of} that count: {spoiled / max(of, 1):.1%}")
        for i in marks.index[(right.greedy != right[method]) & lists]:
            print(f"\n{'spoiled' if right.greedy[i] else 'mended'} {cases[i]['id']}")
            print(f"  asked  {as_given(cases[i])[0]!a:.600}")
            for name in ("greedy", method):
                row = results[name][i]
                print(f"  {name} {row.get('error') or row['reply'] or row['answer']!a:.400}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/harm"))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--dtype", default="int8")
    parser.add_argument("--methods", nargs="+", choices=DEFAULTS, default=DEFAULTS)
    parser.add_argument("--kinds", nargs="+", help="All of them, unless given.")
    parser.add_argument("--part", choices=["all", "design", "held-out"], default="all")
    parser.add_argument("--list", action="store_true", help="Print each case that changed.")
    args = parser.parse_args()
    cases = [
        case
        for case in read_cases()
        if args.part in ("all", "held-out" if case["is_held_out"] else "design")
        and case["kind"] in (args.kinds or [case["kind"]])
    ]
    if not cases:
        parser.error("No case is of those kinds. Each file in harm_cases/ is one.")
    for model in args.models:
        backend = TransformersBackend(model, device="cpu", dtype=args.dtype, cache_bytes=2**32)
        graphs = {"greedy": create_baseline(backend, "greedy")}
        graphs |= {method: DEFAULTS[method](backend) for method in args.methods}
        (folder := args.out / Path(model).name).mkdir(parents=True, exist_ok=True)
        results = {
            method: asyncio.run(results_of(graph, cases, folder / f"{method}.jsonl"))
            for method, graph in graphs.items()
        }
        print(f"\n{model}")
        report(cases, results, lists=args.list)


if __name__ == "__main__":
    main()
