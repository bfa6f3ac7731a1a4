"""Counts how many of greedy decoding's right results each default spoils, and how many it mends.

The cases are small jobs unlike those that any feature was tuned on. A stopped run resumes, so
delete a method's file in `--out` after changing that method. Design a fix on `--part design`.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
from common import (
    GRANITE,
    SMOL_1_7B,
    Row,
    options,
    print_table,
    resumed,
)
from harm_checks import Case, is_right, read_cases

from backtrail.graphs import ReasoningGraph, create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend

DEFAULTS = {"gcot": create_gcot, "recroll": create_recroll}
CASES_AT_ONCE = 12
# A kind in which this many are mended for each one spoiled is left out of the total.
WORTH_IT = 5


def made_nullable(case: Case) -> Case:
    """Lets each field of an object be null, which must not cost it a value that it had."""
    schema = case["settings"].get("response_schema", {})
    fields = {k: {"anyOf": [v, {"type": "null"}]} for k, v in schema.get("properties", {}).items()}
    changed = {"response_schema": schema | {"properties": fields}} if fields else {}
    return case | {"id": f"{case['id']}-null", "settings": case["settings"] | changed}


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


def results_of(graph: ReasoningGraph[Any], cases: Sequence[Case], file: Path) -> list[Row]:
    put = as_plain if graph.name == "greedy" else as_given
    jobs = {case["id"]: partial(result_of, graph, *put(case)) for case in cases}
    return asyncio.run(resumed(file, jobs, CASES_AT_ONCE))


def report(model: str, cases: Sequence[Case], results: dict[str, list[Row]], *, lists: bool) -> Row:
    """Prints a model's table by kind, and returns its row of the summary."""
    right = pd.DataFrame(
        {method: list(map(is_right, cases, rows)) for method, rows in results.items()}
    )
    marks = pd.DataFrame({"cases": True, "greedy right": right.greedy})
    methods = [method for method in results if method != "greedy"]
    for method in methods:
        marks[f"{method} spoils"] = right.greedy & ~right[method]
        marks[f"{method} mends"] = ~right.greedy & right[method]
    table = marks.groupby([case["kind"] for case in cases]).sum()
    print_table(model, pd.concat([table, table.sum().to_frame("all").T]).rename_axis("Kind"))
    summary = {"Model": Path(model).name, "Cases": len(cases), "Greedy right": right.greedy.sum()}
    for method in methods:
        spoils, mends = table[f"{method} spoils"], table[f"{method} mends"]
        counted = table[(spoils == 0) | (mends < WORTH_IT * spoils)].sum()
        spoiled, of = counted[f"{method} spoils"], counted["greedy right"]
        summary[f"{method} spoils, mends"] = f"{spoils.sum()}, {mends.sum()}"
        summary[f"{method} spoils, where it counts"] = f"{spoiled / max(of, 1):.1%} of {of}"
        for i in marks.index[(right.greedy != right[method]) & lists]:
            print(f"\n{'spoiled' if right.greedy[i] else 'mended'} {cases[i]['id']}")
            print(f"  asked  {as_given(cases[i])[0]!a:.600}")
            for name in ("greedy", method):
                row = results[name][i]
                print(f"  {name} {row.get('error') or row['reply'] or row['answer']!a:.400}")
    tokens = (
        fmean([row["usage"]["generated_tokens"] for row in rows if "usage" in row] or [0])
        for rows in results.values()
    )
    return summary | {f"Tokens: {', '.join(results)}": ", ".join(f"{n:.0f}" for n in tokens)}


def main() -> None:
    parser = options(__doc__, model=[GRANITE, SMOL_1_7B], out="harm")
    parser.add_argument("--dtype", default="int8")
    parser.add_argument("--methods", nargs="+", choices=DEFAULTS, default=DEFAULTS)
    parser.add_argument("--kinds", nargs="+", help="All of them, unless given.")
    parser.add_argument("--part", choices=["all", "design", "held-out"], default="all")
    parser.add_argument("--list", action="store_true", help="Print each case that changed.")
    parser.add_argument("--nullable", action="store_true", help="Let every field be null.")
    args = parser.parse_args()
    cases = [
        made_nullable(case) if args.nullable else case
        for case in read_cases()
        if args.part in ("all", "held-out" if case["is_held_out"] else "design")
        and case["kind"] in (args.kinds or [case["kind"]])
    ]
    kinds = groupby(cases, key=lambda case: case["kind"])
    cases = [case for _, of_kind in kinds for case in [*of_kind][: args.limit]]
    if not cases:
        parser.error("No case is of those kinds. Each file in harm_cases/ is one.")
    summary = []
    for model in args.models:
        backend = TransformersBackend(model, device="cpu", dtype=args.dtype, cache_bytes=2**32)
        graphs = {"greedy": create_baseline(backend, "greedy")}
        graphs |= {method: DEFAULTS[method](backend) for method in args.methods}
        results = {
            method: results_of(graph, cases, args.out / Path(model).name / f"{method}.jsonl")
            for method, graph in graphs.items()
        }
        summary.append(report(model, cases, results, lists=args.list))
    print_table("All kinds", summary)


if __name__ == "__main__":
    main()
