"""Times full GCoT beside stock `generate` calls on the same model, in float32.

Run it on an otherwise idle machine, and compare ratios within one run only.
"""

import argparse
import platform
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import TransformersBackend

K = 10
ANSWER_TOKENS = 16
WARM_UP = "What is heavier, a litre of water or a litre of oil?"
QUESTIONS = [
    "A library has 5 shelves with 32 books on each. It lends out 47. How many books are left?",
    "Mia saves 12 dollars a week for 7 weeks and then spends 35. How much does she have?",
    "Four friends share 3 pizzas, each cut into 8 slices. How many slices does each get?",
]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_stock(name: str, device: str, new_tokens: int) -> list[tuple[float, float]]:
    """Per question: one greedy call, and ten calls that start from the ten likeliest tokens."""
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)

    def encode(question: str) -> torch.Tensor:
        turns = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        return inputs["input_ids"].to(device)

    def generate(ids: torch.Tensor, count: int) -> None:
        # Like GCoT's paths, these may stop early at an end token.
        mask = torch.ones_like(ids)
        model.generate(ids, attention_mask=mask, max_new_tokens=count, do_sample=False).tolist()

    @torch.inference_mode()
    def ten_calls(ids: torch.Tensor) -> None:
        for first in model(ids).logits[0, -1].topk(K).indices:
            generate(torch.cat([ids, first.view(1, 1)], dim=1), new_tokens - 1)

    generate(encode(WARM_UP), new_tokens)
    return [
        (seconds(partial(generate, ids, new_tokens)), seconds(partial(ten_calls, ids)))
        for ids in map(encode, QUESTIONS)
    ]


def time_gcot(name: str, device: str, new_tokens: int) -> list[tuple[float, int]]:
    """Per question: the time through the graph, from an empty cache, and the number of paths."""
    backend = TransformersBackend(name, device=device, dtype="float32")
    settings = GCoTSettings.paper(k=K, max_new_tokens=new_tokens, max_answer_tokens=ANSWER_TOKENS)
    graph = create_gcot(backend, settings)
    graph.invoke({"question": WARM_UP})
    rows = []
    for question in QUESTIONS:
        backend.clear_cache()
        start = time.perf_counter()
        result = graph.invoke({"question": question})
        rows.append((time.perf_counter() - start, len(result["paths"])))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--new-tokens", type=int, default=64)
    args = parser.parse_args()

    stock = time_stock(args.model, args.device, args.new_tokens)
    ours = time_gcot(args.model, args.device, args.new_tokens)
    print(f"{args.model}, {args.device}, {platform.machine()}, {torch.get_num_threads()} threads")
    print("question  one generate  ten generates    GCoT  paths  ten/GCoT  GCoT/one")
    speedups, costs = [], []
    for number, ((one, ten), (gcot, paths)) in enumerate(zip(stock, ours, strict=True), start=1):
        speedups.append(ten / gcot)
        costs.append(gcot / one)
        print(
            f"{number:8}  {one:11.1f}s  {ten:12.1f}s  {gcot:5.1f}s  {paths:5}  "
            f"{speedups[-1]:8.2f}  {costs[-1]:8.2f}"
        )
    print(f"{'median':52}  {statistics.median(speedups):8.2f}  {statistics.median(costs):8.2f}")


if __name__ == "__main__":
    main()
