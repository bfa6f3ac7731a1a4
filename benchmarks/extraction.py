"""Scores the field search on labelled documents beside greedy decoding, and times it.

The folder holds `receipts.jsonl`. The design used the first 122 documents of receipts and
deliveries, and no tenancy. A stopped run resumes.
"""

import argparse
import json
import resource
import time
from typing import Any

from common import (
    GRANITE,
    options,
    print_table,
    score_rows,
    spread,
)
from documents import DESCRIPTIONS, documents

from backtrail.experiments import evaluate, fit_selector, load_task
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import TransformersBackend

FOR_DESIGN = 122


def schema_of(kind: str) -> dict[str, Any]:
    properties = {name: {"type": "string"} for name in DESCRIPTIONS[kind]}
    return {"type": "object", "properties": properties, "required": list(properties)}


def score_fields(args: argparse.Namespace, backend: Any) -> None:
    """Greedy also runs with a worked example, the one prompt that ever beat the plain one."""
    for kind in args.kinds:
        rows = documents(kind, args.data)
        plain = GCoTSettings(response_schema=schema_of(kind), max_new_tokens=200)
        example = (rows[1][0], json.dumps(rows[1][1], ensure_ascii=False))
        shown = GCoTSettings(**plain.model_dump(exclude_unset=True), examples=[example])
        graphs = {
            "greedy": create_baseline(backend, "greedy", plain),
            "greedy with an example": create_baseline(backend, "greedy", shown),
            "gcot": create_gcot(backend, plain),
            "gcot with an example": create_gcot(backend, shown),
        }
        labelled = [{"text": text, **fields} for text, fields in rows[FOR_DESIGN:]]
        task = load_task(labelled, limit=args.limit)
        chosen = {name: graphs[name] for name in args.methods or graphs}
        results = evaluate(chosen, task, out=args.out / kind, concurrency=4)
        rows = score_rows(results.to_pandas(), baseline=next(iter(chosen)))
        print_table(f"Fields right in {len(task)} {kind}", rows)
        print_table("By field", results.by_field().mul(100))
        for name in chosen:
            print(f"\nA selector for {name}\n\n```\n{fit_selector(results, name)}\n```")


def seconds(backend: Any, settings: GCoTSettings, text: str) -> tuple[float, float, Any]:
    """Times greedy and then the search, each from an empty cache."""
    taken, result = [], None
    for graph in (create_baseline(backend, "greedy", settings), create_gcot(backend, settings)):
        backend.clear_cache()
        start = time.perf_counter()
        result = graph.invoke({"question": text})
        taken.append(time.perf_counter() - start)
    return taken[0], taken[1], result


def time_documents(args: argparse.Namespace, backend: Any) -> None:
    rows = []
    for kind in args.kinds:
        settings = GCoTSettings(response_schema=schema_of(kind), max_new_tokens=200)
        texts = [text for text, _ in documents(kind, args.data)[FOR_DESIGN:][: min(7, args.limit)]]
        pairs = [seconds(backend, settings, text)[:2] for text in texts][1:]  # one warms up
        rows.append({"Documents": kind, **spread([ours / greedy for greedy, ours in pairs])})
    print_table("The search's time ÷ greedy's", rows)


def time_sizes(args: argparse.Namespace, backend: Any) -> None:
    """The peak only rises, so the small sizes come first."""
    receipts = [text for text, _ in documents("receipts", args.data)[FOR_DESIGN:]]
    item = {"name": {"type": "string"}, "price": {"type": "number"}}
    item = {"type": "object", "properties": item, "required": list(item)}
    goods = [f"{a} {b}" for a in ("Oak", "Steel", "Linen", "Glass", "Cork") for b in _GOODS]
    rows = []
    for size in (1, 1, min(10, args.limit)):
        count = 4 * size
        order = "\n".join(
            f"{name} {3 + 7 * i % 40}.{i % 9}5" for i, name in enumerate(goods[:count])
        )
        items = {"type": "array", "items": item, "minItems": count, "maxItems": count}
        work = {
            "document": ("\n\n".join(receipts[:size]), schema_of("receipts")),
            "list": (f"List every item of this order.\n\n{order}", items),
        }
        for name, (text, schema) in work.items():
            settings = GCoTSettings(response_schema=schema, max_new_tokens=1200)
            greedy, ours, result = seconds(backend, settings, text)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            row = {
                "Input": f"{name}, size {size}",
                **result["usage"],
                "Fields": len(result["fields"]),
            }
            rows.append(row | {"Greedy, s": greedy, "The search, s": ours, "Peak, GiB": peak})
    print_table("Larger inputs", rows[len(work) :])  # the first size only warms up


def time_pages(args: argparse.Namespace, backend: Any) -> None:
    """A rent letter in the middle of `--limit` pages of other documents."""
    others = "\n\n".join(text for text, _ in documents("deliveries", args.data))
    size, (letter, right) = args.limit * _PAGE // 2, documents("tenancies", args.data)[0]
    half = (others * (1 + size // len(others)))[:size]
    graph = create_gcot(backend, GCoTSettings(response_schema=schema_of("tenancies")))
    start = time.perf_counter()
    result = graph.invoke({"question": f"{half}\n\n{letter}\n\n{half}"})
    row = {"Pages": args.limit, "Seconds": time.perf_counter() - start, **result["usage"]}
    row["Fields right"] = sum(result["parsed"][name] == right[name] for name in right)
    row["Peak, GiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print_table("A long document", [row])


_PAGE = 2000  # characters
_GOODS = ("shelf", "tray", "lamp", "stool", "frame", "basket", "hook", "bowl")
PARTS = {"scores": score_fields, "speed": time_documents, "sizes": time_sizes, "pages": time_pages}


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="extraction", limit=100, data="receipts.jsonl")
    parser.add_argument("--kinds", nargs="+", choices=DESCRIPTIONS, default=DESCRIPTIONS)
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--dtype", default="float32")
    args = parser.parse_args()
    backend = TransformersBackend(args.model, device="cpu", dtype=args.dtype, cache_bytes=2**30)
    for part in args.parts:
        PARTS[part](args, backend)


if __name__ == "__main__":
    main()
