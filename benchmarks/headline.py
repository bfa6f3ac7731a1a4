"""Prints the headline table: what the engine and full GCoT cost, beside their peers.

Run it on an otherwise idle machine. Each run's time goes to stderr.
Each part has a model of its own, which `--model` replaces.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import llama_cpp
import starting
import torch
from bare_products import BareProducts
from common import (
    GRANITE,
    SMOL_3B,
    SMOL_360M,
    options,
    table_line,
)
from contenders import Backtrail, Setup, Stock, peak_bytes_from_loading_on, started
from meter import Cost
from random_model import SHAPES, write_model
from speed import SHORT, sums

from backtrail.llm_backends.local.native.choice import kernels

TOKENS = 64

Row = tuple[str, str]  # the measure and its figure


def in_turns(
    args: argparse.Namespace,
    sides: dict[str, tuple[Callable[..., Cost], str]],
    tokens: int = TOKENS,
) -> dict[str, list[Cost]]:
    """Gives each side each question in turn, so that a slow spell of the machine hits all."""
    costs = {name: list[Cost]() for name in sides}
    for question in SHORT[: args.limit]:
        for name, (measure, job) in sides.items():
            costs[name].append(measure(job, question, tokens))
            print(f"  {name}: {costs[name][-1]}", file=sys.stderr, flush=True)
    return costs


def ratio(ours: list[Cost], theirs: list[Cost]) -> str:
    each = [a.seconds / b.seconds for a, b in zip(ours, theirs, strict=True)]
    return f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})"


def against_generate(args: argparse.Namespace, setup: Setup) -> dict[str, list[Cost]]:
    with started(Stock, setup) as stock, started(Backtrail, setup) as ours:
        return in_turns(args, {"generate": (stock, "one"), "GCoT": (ours, "gcot")})


def random_setup(family: str, folder: Path) -> Setup:
    write_model(family, folder / family)
    return Setup(str(folder / family / "model"), embedder=str(folder / family / "embedder"))


def granite(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    exact = Setup(args.model or GRANITE)
    with ExitStack() as stack:
        sides = {"generate": (stack.enter_context(started(Stock, exact)), "one")}
        for dtype in ("float32", "int8"):
            sides[dtype] = (
                stack.enter_context(started(Backtrail, replace(exact, dtype=dtype))),
                "gcot",
            )
        costs = in_turns(args, sides)
    for dtype in ("float32", "int8"):
        figure = ratio(costs[dtype], costs["generate"])
        yield f"{Path(exact.model).name} in {dtype} ÷ `generate` in float32", figure


def precisions(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    model = args.model or SMOL_360M
    with ExitStack() as stack:
        sides = {
            f"generate {dtype}": (stack.enter_context(started(Stock, Setup(model, dtype))), "one")
            for dtype in ("float32", "bfloat16")
        }
        for dtype in ("float32", "bfloat16", "int8"):
            sides[dtype] = stack.enter_context(started(Backtrail, Setup(model, dtype))), "gcot"
        costs = in_turns(args, sides)
        stock = min(list(sides)[:2], key=lambda name: sum(cost.seconds for cost in costs[name]))
        longer = in_turns(args, {name: sides[name] for name in (stock, "int8")}, 256)
    fastest = f"`generate` in its fastest ({stock.split()[1]})"
    for dtype in ("int8", "bfloat16", "float32"):
        yield f"{Path(model).name} in {dtype} ÷ {fastest}", ratio(costs[dtype], costs[stock])
    yield (
        f"{Path(model).name} in int8 ÷ {fastest}, at 256 tokens",
        ratio(longer["int8"], longer[stock]),
    )
    yield "Time by part, one question in int8", shares(costs["int8"])
    yield "Time by part, one question in int8 at 256 tokens", shares(longer["int8"])


def limit(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    model = args.model or SMOL_360M
    ours, theirs, bare = list[Cost](), list[Cost](), None
    with started(Backtrail, Setup(model, "int8")) as measure:
        for first in (0, 12, 24)[: args.limit]:
            ours.append(measure("many", sums(36)[first : first + 12], TOKENS))
            bare = bare or BareProducts(model, ours[0])
            theirs.append(bare.multiply_as_much(ours[-1]))
            print(f"  {ours[-1]}; {bare.name}: {theirs[-1].seconds}", file=sys.stderr, flush=True)
    yield "Twelve questions in int8: speed ÷ that of torch's bare products", ratio(theirs, ours)
    yield "Time by part, twelve questions in int8", shares(ours)


def shares(costs: list[Cost]) -> str:
    total = sum(cost.seconds for cost in costs)
    parts = {part: sum(cost.parts[part] for cost in costs) / total for part in costs[0].parts}
    listed = ", ".join(f"{part} {share:.0%}" for part, share in parts.items())
    return listed or "Not counted on torch's kernels"


def peer(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    model = args.model or SMOL_360M
    if not llama_cpp.IS_INSTALLED:
        yield "llama.cpp", "Not run: `llama-batched-bench` is not on PATH"
        return
    llama = llama_cpp.LlamaCpp(model, folder)
    kind = "Q8_0" if llama.uses_avx2() else "Q8_0, in a build without AVX2"
    jobs = {"Reading 1,000 tokens": ("read", 1000), "Decoding 16 rows": ("rows", 16, TOKENS)}
    with started(Backtrail, Setup(model, "int8")) as measure:
        for label, (job, *sizes) in jobs.items():
            ours, theirs = list[Cost](), list[Cost]()
            for _ in range(args.limit):
                measure("read", 64)  # llama.cpp's time for decoding leaves the prompt out too
                ours.append(measure(job, *sizes))
                theirs.append(getattr(llama, job)(*sizes))
                print(f"  {ours[-1]}; llama.cpp: {theirs[-1].seconds}", file=sys.stderr, flush=True)
            yield f"{label} in int8 ÷ llama.cpp in {kind}", ratio(ours, theirs)


def start(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    model = args.model or GRANITE
    starting.ask(model)  # downloads, and fills the disk's cache
    pairs = [(starting.ask(model), starting.stock_pipeline(model)) for _ in range(args.limit)]
    ours, theirs = map(list, zip(*pairs, strict=True))
    figure = f"{ratio(ours, theirs)}; {statistics.median(cost.seconds for cost in ours):.0f} s"
    yield "Starting `backtrail ask` ÷ one token from transformers' `pipeline`", figure


def families(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    for family in list(SHAPES)[1:]:
        costs = against_generate(args, random_setup(family, folder))
        name = family.removesuffix("_text")
        yield f"Random-weight `{name}` ÷ `generate`", ratio(costs["GCoT"], costs["generate"])


def memory(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    for dtype in ("float32", "int8"):
        setup = Setup(args.model or SMOL_3B, dtype)
        peak = peak_bytes_from_loading_on(setup, SHORT[0], TOKENS)
        name = Path(setup.model).name
        yield f"Peak memory with {name} in {dtype}, loading included", f"{peak / 1e9:.1f} GB"


def gpu(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    measure = "GPU, 8B shape: a pass; {} ÷ `generate`"
    if not torch.cuda.is_available():
        yield measure.format("GCoT"), "Not run: there is no GPU"
        return
    setup = replace(random_setup("llama", folder), dtype="bfloat16", device="cuda")
    setups = {"GCoT": setup, "GCoT with CUDA graphs": replace(setup, cuda_graphs=True)}
    with ExitStack() as stack:
        sides = {"generate": (stack.enter_context(started(Stock, setup)), "one")}
        for name, one in setups.items():
            sides[name] = stack.enter_context(started(Backtrail, one)), "gcot"
        costs = in_turns(args, sides)
    # A replayed pass runs no hook, so the passes are counted without graphs.
    passes = sum(cost.passes for cost in costs["GCoT"])
    for name in setups:
        each = 1000 * sum(cost.seconds for cost in costs[name]) / passes
        yield measure.format(name), f"{each:.0f} ms; {ratio(costs[name], costs['generate'])}"


PARTS = {
    part.__name__: part for part in (limit, precisions, granite, peer, start, families, memory, gpu)
}


def main() -> None:
    parser = options(__doc__, model=None, out=None, limit=len(SHORT))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    cpu, library = torch.cpu.get_capabilities()["cpu_name"], kernels()
    build = library.name if library else "torch"
    print(f"{cpu}, {torch.get_num_threads()} threads, {build} kernels\n")
    print("| Measure | Figure |\n|---|---|", flush=True)
    for name in args.parts:
        with TemporaryDirectory() as folder:
            for row in PARTS[name](args, Path(folder)):
                print(table_line(row), flush=True)


if __name__ == "__main__":
    main()
