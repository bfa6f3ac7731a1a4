"""Scores objects whose fields are often absent, on Snips' requests, by the F1 of their values.

The design used the intent AddToPlaylist. A stopped run resumes.
"""

import asyncio
import json
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from common import GRANITE, Row, options, print_table, resumed

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import Backend, TransformersBackend
from backtrail.nodes.text.words import bare

FOR_DESIGN = "AddToPlaylist"
EXAMPLES, AT_ONCE = 20, 6
INSTRUCTION = "Extract the fields that the request mentions, in its own words. The others are null."


def requests(data: Path, *, for_design: bool) -> dict[str, list[Row]]:
    rows = list(map(json.loads, (data / "snips.jsonl").read_text("utf-8").splitlines()))
    intents = {row["intent"] for row in rows if (row["intent"] == FOR_DESIGN) == for_design}
    return {name: [row for row in rows if row["intent"] == name] for name in sorted(intents)}


def settings_for(rows: list[Row], shots: int, *, is_required: bool = True) -> Row:
    """The first `EXAMPLES` rows are never scored. A field may be null, or else be left out."""
    names = list(rows[0]["answer"])
    kind = ["string", "null"] if is_required else "string"
    schema: Row = {"type": "object", "properties": {name: {"type": kind} for name in names}}
    shown = [(row["text"], row["answer"]) for row in rows[:shots]]
    return {
        "response_schema": schema
        | {"required": names * is_required, "additionalProperties": False},
        "system_prompt": INSTRUCTION,
        "examples": [
            (text, json.dumps({k: v for k, v in one.items() if v or is_required}))
            for text, one in shown
        ],
        "template_args": {"enable_thinking": False},
    }


def values_of(found: Row | None) -> set[tuple[str, str]]:
    return {(name, bare(value)) for name, value in (found or {}).items() if value and bare(value)}


def counts(found: Row | None, row: Row) -> tuple[int, int, int]:
    """Counts the values that are right, that were given, and that there are."""
    given, there = values_of(found), values_of(row["answer"])
    return len(given & there), len(given), len(there)


def quoted_once(found: Row | None, text: str) -> Row:
    """The cheap rival: drops a value that is not in the text, or that an earlier field has."""
    quoted = {bare(v): k for k, v in reversed((found or {}).items()) if v and bare(v) in bare(text)}
    return {name: value for value, name in quoted.items()}


async def extracted(graph: Any, text: str) -> Row:
    try:
        return {"parsed": (await graph.ainvoke({"question": text}))["parsed"]}
    except ValueError:  # the object was cut off
        return {"parsed": None}


def f1(counted: np.ndarray) -> np.ndarray:
    right, given, there = np.moveaxis(counted.sum(axis=-2), -1, 0)
    return 200 * right / np.maximum(1, given + there)


def lines(backend: Backend, args: Any) -> Iterator[Row]:
    for shots, is_required in product(args.shots, [True, False][: 1 + args.optional]):
        counted: dict[str, list[tuple[int, int, int]]] = {"GCoT": [], "Greedy": [], "Filtered": []}
        for intent, rows in requests(args.data, for_design=args.design).items():
            settings = GCoTSettings(**settings_for(rows, shots, is_required=is_required))
            scored = rows[EXAMPLES:][: args.limit]
            graphs = create_gcot(backend, settings), create_baseline(backend, "greedy", settings)
            for name, graph in zip(counted, graphs, strict=False):
                file = args.out / Path(args.model).name / f"{intent}-{shots}-{is_required}-{name}"
                jobs = {str(i): partial(extracted, graph, r["text"]) for i, r in enumerate(scored)}
                found = asyncio.run(resumed(file.with_suffix(".jsonl"), jobs, AT_ONCE))
                for one, row in zip(found, scored, strict=True):
                    counted[name].append(counts(one["parsed"], row))
                    if name == "Greedy":
                        kept = quoted_once(one["parsed"], row["text"])
                        counted["Filtered"].append(counts(kept, row))
        ours = np.array(counted.pop("GCoT"))
        line = {"Examples": shots, "Absent is": "null" if is_required else "left out"}
        line |= {"Values: ours, true": f"{ours[:, 1].sum()}, {ours[:, 2].sum()}"}
        line["GCoT"] = f"{f1(ours):.1f}"
        draws = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
        for name, theirs in counted.items():
            gains = f1(ours[draws]) - f1(np.array(theirs)[draws])
            low, high = np.percentile(gains, [2.5, 97.5])
            line[name] = f"{(own := f1(np.array(theirs))):.1f}"
            line[f"Over {name.lower()}"] = f"{f1(ours) - own:+.1f} [{low:+.1f}, {high:+.1f}]"
        yield line


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="absent_fields", data="snips.jsonl")
    parser.add_argument("--shots", nargs="+", type=int, default=(0, EXAMPLES))
    parser.add_argument("--optional", action="store_true", help="Also with optional keys.")
    parser.add_argument("--design", action="store_true", help="Use the design's intent.")
    args = parser.parse_args()
    backend = TransformersBackend(args.model, device="cpu", dtype="int8", cache_bytes=2**29)
    print_table("F1 on Snips", list(lines(backend, args)))


if __name__ == "__main__":
    main()
