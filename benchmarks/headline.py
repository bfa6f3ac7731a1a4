"""Prints the headline table: what full GCoT costs at 64 new tokens, beside its peers.

Run it on an otherwise idle machine. Each run's time goes to stderr.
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
import torch
from contenders import Backtrail, Setup, Stock, peak_bytes_from_loading_on, started
from meter import Cost
from random_model import SHAPES, write_model
from speed import SHORT, sums

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TOKENS = 64

Row = tuple[str, str]  # the measure and its figure


def in_turns(sides: dict[str, tuple[Callable[..., Cost], str]]) -> dict[str, list[Cost]]:
    """Gives each side each question in turn, so that a slow spell of the machine hits all."""
    costs = {name: list[Cost]() for name in sides}
    for question in SHORT:
        for name, (measure, job) in sides.items():
            costs[name].append(measure(job, question, TOKENS))
            print(f"  {name}: {costs[name][-1]}", file=sys.stderr, flush=True)
    return costs


def ratio(ours: list[Cost], theirs: list[Cost]) -> str:
    each = [a.seconds / b.seconds for a, b in zip(ours, theirs, strict=True)]
    return f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})"


def against_generate(setup: Setup) -> dict[str, list[Cost]]:
    with (
        started(Stock, replace(setup, cuda_graphs=False)) as stock,
        started(Backtrail, setup) as ours,
    ):
        return in_turns({"generate": (stock, "one"), "GCoT": (ours, "gcot")})


def random_setup(family: str, folder: Path) -> Setup:
    write_model(family, folder / family)
    return Setup(str(folder / family / "model"), embedder=str(folder / family / "embedder"))


def granite(folder: Path) -> Iterator[Row]:
    exact = Setup("ibm-granite/granite-4.0-350m")
    with ExitStack() as stack:
        sides = {"generate": (stack.enter_context(started(Stock, exact)), "one")}
        for dtype in ("float32", "int8"):
            sides[dtype] = (
                stack.enter_context(started(Backtrail, replace(exact, dtype=dtype))),
                "gcot",
            )
        costs = in_turns(sides)
    for dtype in ("float32", "int8"):
        figure = ratio(costs[dtype], costs["generate"])
        yield f"granite-4.0-350m in {dtype} ÷ `generate` in float32", figure


def precisions(folder: Path) -> Iterator[Row]:
    peer = llama_cpp.LlamaCpp(SMOL, folder) if llama_cpp.IS_INSTALLED else None
    with ExitStack() as stack:
        sides = {
            f"generate {dtype}": (stack.enter_context(started(Stock, Setup(SMOL, dtype))), "one")
            for dtype in ("float32", "bfloat16")
        }
        for dtype in ("float32", "bfloat16", "int8"):
            sides[dtype] = stack.enter_context(started(Backtrail, Setup(SMOL, dtype))), "gcot"
        if peer:
            sides["server"] = stack.enter_context(peer.serving()), "gcot"
        costs = in_turns(sides)
    stock = min(list(sides)[:2], key=lambda name: sum(cost.seconds for cost in costs[name]))
    fastest = f"`generate` in its fastest ({stock.split()[1]})"
    for dtype in ("int8", "bfloat16", "float32"):
        yield f"SmolLM2-360M in {dtype} ÷ {fastest}", ratio(costs[dtype], costs[stock])
    if stock != "generate float32":
        same = ratio(costs["float32"], costs["generate float32"])
        yield "SmolLM2-360M in float32 ÷ `generate` in float32", same
    if not peer:
        yield "llama.cpp", "Not run: `llama-server` is not on PATH"
        return
    kind = "Q8_0" if peer.uses_avx2() else "Q8_0, in a build without AVX2"
    served = ratio(costs["int8"], costs["server"])
    yield f"SmolLM2-360M in int8 ÷ the same graph on `llama-server`, {kind}", served
    bare = ratio(costs["int8"], [peer.decode_as_much(cost) for cost in costs["int8"]])
    yield f"SmolLM2-360M in int8 ÷ llama.cpp's bare decoding of as many tokens, {kind}", bare


def throughput(folder: Path) -> Iterator[Row]:
    rates = {}
    for dtype in ("float32", "int8"):
        with started(Backtrail, Setup(SMOL, dtype)) as ours:
            cost = ours("many", sums(16), TOKENS)
        print(f"  {dtype}: {cost}", file=sys.stderr, flush=True)
        rates[dtype] = 16 / cost.seconds
    figure = f"{rates['int8'] / rates['float32']:.2f} ({rates['int8']:.2f} a second)"
    yield "Questions a second with 16 at once, int8 ÷ float32", figure


def families(folder: Path) -> Iterator[Row]:
    for family in list(SHAPES)[1:]:
        costs = against_generate(random_setup(family, folder))
        name = family.removesuffix("_text")
        yield f"Random-weight `{name}` ÷ `generate`", ratio(costs["GCoT"], costs["generate"])


def memory(folder: Path) -> Iterator[Row]:
    for dtype in ("float32", "int8"):
        setup = Setup("HuggingFaceTB/SmolLM3-3B", dtype)
        peak = peak_bytes_from_loading_on(setup, SHORT[0], TOKENS)
        yield f"Peak memory with SmolLM3-3B in {dtype}, loading included", f"{peak / 1e9:.1f} GB"


def gpu(folder: Path) -> Iterator[Row]:
    measure = "GPU, 8B shape: a pass; GCoT ÷ `generate`"
    if not torch.cuda.is_available():
        yield measure, "Not run: there is no GPU"
        return
    setup = replace(random_setup("llama", folder), dtype="bfloat16", device="cuda")
    eager, graphed = (against_generate(replace(setup, cuda_graphs=on)) for on in (False, True))
    # A replayed pass runs no hook, so the passes are counted without graphs.
    passes = sum(cost.passes for cost in eager["GCoT"])
    for label, costs in {"": eager, ", with CUDA graphs": graphed}.items():
        each = 1000 * sum(cost.seconds for cost in costs["GCoT"]) / passes
        yield measure + label, f"{each:.0f} ms; {ratio(costs['GCoT'], costs['generate'])}"


PARTS = {part.__name__: part for part in (granite, precisions, throughput, families, memory, gpu)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    names = parser.parse_args().parts
    print("| Measure | Figure |\n|---|---|", flush=True)
    for name in names:
        with TemporaryDirectory() as folder:
            for row in PARTS[name](Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
