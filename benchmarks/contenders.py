"""Stock transformers and backtrail doing the same jobs. Each job returns its generated tokens."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from common import (
    new_process,
)
from langchain_huggingface import HuggingFaceEmbeddings
from meter import Cost, Meter, peak_resident_bytes
from pass_parts import timing_parts
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.auxiliary.embeddings import DEFAULT_EMBEDDING_MODEL

K = 10
GCOT = GCoTSettings.paper(k=K, max_answer_tokens=16)
RECROLL = RecRollSettings.paper(max_new_tokens=64, max_answer_tokens=16, max_summary_tokens=32)
WARM_UP = "What is heavier, a litre of water or a litre of oil?"


@dataclass(frozen=True)
class Setup:
    model: str
    dtype: str = "float32"
    device: str = "cpu"
    embedder: str = DEFAULT_EMBEDDING_MODEL
    cuda_graphs: bool = False


class Stock:
    def __init__(self, setup: Setup) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(setup.model)
        self.model: Any = AutoModelForCausalLM.from_pretrained(setup.model, dtype=setup.dtype)
        self.model.to(setup.device)
        torch.backends.cuda.enable_cudnn_sdp(False)  # as in our engine: it compiles for each length
        self.one(WARM_UP, 16)

    def one(self, question: str, count: int) -> int:
        return self._exactly([self._prompt(question)], count)

    def ten(self, question: str, count: int) -> int:
        return K + sum(self._exactly([start], count - 1) for start in self._starts(question))

    def batched(self, question: str, count: int) -> int:
        return K + self._exactly(self._starts(question), count - 1)

    def recroll(self, question: str) -> int:
        """Algorithm 2 as one would write it with `generate`."""
        torch.manual_seed(0)
        sampled = {"do_sample": True, "temperature": RECROLL.temperature, "top_k": 0}
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        prompt, notes, total = self._prompt(question), [], 0
        for _ in range(RECROLL.max_rounds):
            [text] = self._generate([prompt + notes], RECROLL.max_new_tokens, **sampled)
            trace = prompt + notes + [t for t in text if t != self.tokenizer.eos_token_id]
            asked = trace + encode(RECROLL.answer_template)
            [answer] = self._generate([asked], RECROLL.max_answer_tokens, do_sample=False)
            asked = trace + encode(RECROLL.summary_prompt)
            [summary] = self._generate([asked], RECROLL.max_summary_tokens, **sampled)
            words = self.tokenizer.decode(summary, skip_special_tokens=True).strip()
            notes = encode(RECROLL.summary_template.format(summary=words))
            total += len(text) + len(answer) + len(summary)
        return total

    def _prompt(self, question: str) -> list[int]:
        turns = [{"role": "user", "content": question}]
        return self.tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]

    @torch.inference_mode()
    def _starts(self, question: str) -> list[list[int]]:
        prompt = self._prompt(question)
        output = self.model(torch.tensor([prompt], device=self.model.device), logits_to_keep=1)
        return [[*prompt, first] for first in output.logits[0, -1].topk(K).indices.tolist()]

    def _exactly(self, contexts: list[list[int]], count: int) -> int:
        return sum(map(len, self._generate(contexts, count, min_new_tokens=count, do_sample=False)))

    def _generate(self, contexts: list[list[int]], count: int, **options: Any) -> list[list[int]]:
        ids = torch.tensor(contexts, device=self.model.device)
        mask = torch.ones_like(ids)
        output = self.model.generate(ids, attention_mask=mask, max_new_tokens=count, **options)
        return output[:, ids.shape[1] :].tolist()


class Backtrail:
    """Every job starts from an empty cache."""

    def __init__(self, setup: Setup) -> None:
        self.backend = TransformersBackend(
            setup.model, device=setup.device, dtype=setup.dtype, cuda_graphs=setup.cuda_graphs
        )
        embeddings = HuggingFaceEmbeddings(model_name=setup.embedder)
        self._gcot = create_gcot(self.backend, GCOT, embeddings=embeddings)
        self._recroll = create_recroll(self.backend, RECROLL)
        self.gcot(WARM_UP, 16)
        runner: Any = self.backend._engine._runner
        self.model = runner._batched.model

    def gcot(self, question: str, count: int) -> int:
        return self.many([question], count)

    def many(self, questions: list[str], count: int) -> int:
        self.backend.clear_cache()
        inputs = [{"question": question} for question in questions]
        at_once: Any = {"max_concurrency": len(inputs) * 2 * K}
        results = self._gcot.batch(inputs, at_once, context={"max_new_tokens": count})
        return sum(result["usage"]["generated_tokens"] for result in results)

    def read(self, length: int) -> int:
        """Gives the first token after a prompt of that length."""
        self.backend.clear_cache()
        return self.rows(1, 1, length)

    def rows(self, rows: int, count: int, length: int = 64) -> int:
        """Decodes rows that share a prompt, which stays cached, past any end token."""
        prompt = range(1000, 1000 + length - 1)
        requests = [Request([*prompt, 100 + row], max_new_tokens=count) for row in range(rows)]

        async def decode(request: Request) -> int:
            return len([token async for token in self.backend.astream(request)])

        async def decode_all() -> int:
            return sum(await asyncio.gather(*map(decode, requests)))

        with patch.object(self.backend.load_tokenizer(), "end_ids", frozenset()):
            return asyncio.run(decode_all())

    def recroll(self, questions: list[str], rounds: int = RECROLL.max_rounds) -> int:
        self.backend.clear_cache()
        inputs = [{"question": question} for question in questions]
        results = self._recroll.batch(inputs, context={"max_rounds": rounds})
        return sum(result["usage"]["generated_tokens"] for result in results)


def peak_bytes_from_loading_on(setup: Setup, question: str, count: int) -> int:
    """Loads the model and runs GCoT once, in a new process."""
    with new_process() as process:
        return process.submit(_load_and_run, setup, question, count).result()


def _load_and_run(setup: Setup, question: str, count: int) -> int:
    Backtrail(setup).gcot(question, count)
    return peak_resident_bytes()


@cache
def _load(kind: type[Stock | Backtrail], setup: Setup) -> tuple[Any, Meter]:
    contender = kind(setup)
    return contender, Meter(contender.model)


def _measure(kind: type[Stock | Backtrail], setup: Setup, job: str, *args: Any) -> Cost:
    (contender, meter), parts = _load(kind, setup), dict[str, float]()
    with timing_parts(parts) if kind is Backtrail else nullcontext():
        cost = meter.measure(partial(getattr(contender, job), *args))
    return replace(cost, parts=parts)


@contextmanager
def started(kind: type[Stock | Backtrail], setup: Setup) -> Generator[Callable[..., Cost]]:
    """Gives a function that measures a contender's job. Its process, and so memory, is its own."""
    with new_process() as process:
        yield lambda *job: process.submit(_measure, kind, setup, *job).result()
