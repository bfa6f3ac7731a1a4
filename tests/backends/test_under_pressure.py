import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from itertools import islice

import pytest
import torch

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.local.runners import tree
from support import plain
from support.models import DEVICE, count_passes, tiny_model, tiny_tokenizer

CPU_ERROR = RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 1 TB")


def requests(count):
    """Greedy and sampled, from so few tokens that prefixes are shared and guesses made."""
    rng = random.Random(0)
    return [
        Request(
            rng.choices(range(3), k=rng.randint(1, 40)),
            max_new_tokens=rng.randint(4, 16),
            temperature=rng.choice([0.0, 0.8]),
            seed=seed,
        )
        for seed in range(count)
    ]


def ids(tokens):
    return [token.id for token in tokens]


def test_64_callers_some_cancelled_get_what_they_get_alone(backend, tiny_folder):
    shared = TransformersBackend(tiny_folder, device=DEVICE, dtype="float32", cache_bytes=100_000)
    wanted = [(request, 2 if request.seed % 3 == 0 else None) for request in requests(64)]

    async def from_a_coroutine(request, cancel_at):
        got = []

        async def consume():
            async for token in shared.astream(request):
                got.append(token.id)
                if len(got) == cancel_at:
                    task.cancel()

        task = asyncio.create_task(consume())
        await asyncio.wait([task])
        return got[:cancel_at]

    def call(request, cancel_at):
        if request.seed % 2:
            return asyncio.run(from_a_coroutine(request, cancel_at))
        return ids(islice(shared.stream(request), cancel_at))

    with ThreadPoolExecutor(64) as pool:
        together = list(pool.map(call, *zip(*wanted, strict=True)))
    assert together == [ids(backend.stream(request))[:cancel_at] for request, cancel_at in wanted]


def fail_above(model, most_rows, error):
    def check(module, args):
        if args[0].shape[1] > most_rows:
            raise error

    return model.model.layers[1].register_forward_pre_hook(check)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), CPU_ERROR, MemoryError()])
def test_out_of_memory_shrinks_the_batch_and_loses_nothing(backend, model, error):
    expected = [ids(backend.stream(request)) for request in requests(12)]
    backend.clear_cache()
    fail_above(model, 5, error)
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda r: ids(backend.stream(r)), requests(12))) == expected


def test_it_fails_only_once_nothing_smaller_is_left(backend, model):
    passes, hook = count_passes(model), fail_above(model, 0, CPU_ERROR)
    request = Request(list(range(200)), max_new_tokens=2)
    with pytest.raises(RuntimeError, match="can't allocate"):
        list(backend.stream(request))
    hook.remove()
    tokens = list(backend.stream(request))
    assert [len(rows) for rows in passes] == [200, 100, 50, 25, 12, 6, 3, 1, 200, 1]
    plain.assert_greedy(tokens, model, request.context, 2)


def test_a_prompt_whose_cache_never_fits_fails_in_the_end(backend, model, monkeypatch):
    def refuse_late_positions(module, args, options):
        if options["position_ids"].max() > 40:
            raise CPU_ERROR

    monkeypatch.setattr(tree, "_STEPS_TO_RECOVER", 10)
    model.register_forward_pre_hook(refuse_late_positions, with_kwargs=True)
    with pytest.raises(RuntimeError, match="can't allocate"):
        list(backend.stream(Request([1] * 60, max_new_tokens=1)))


def test_the_limits_recover():
    bounds = tree.Limits(1000)
    bounds.shrink(rows=100, slots=600)
    assert (bounds.rows, bounds.slots) == (50, 300)
    for _ in range(1000):
        bounds.note_success()
    assert (bounds.rows, bounds.slots) == (512, 1000)


BREAKS, SPOILS = 200, 201


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", ["llama", "bloom"])
async def test_failing_and_cancelled_requests_leave_the_healthy_ones_alone(family, seed):
    """One token makes its pass raise, and another fills the keys and values with NaN."""
    model, rng = tiny_model(family), random.Random(seed)

    def sabotage(module, args, output):
        if (args[0] == BREAKS).any():
            raise RuntimeError("a kernel failed")
        return output.masked_fill((args[0] == SPOILS)[..., None], torch.nan)

    model.get_input_embeddings().register_forward_hook(sabotage)
    backend = TransformersBackend.from_model(
        model, tiny_tokenizer(), cache_bytes=40_000 << 3 * seed
    )

    async def outcome(request, cancel_at):
        got = []
        try:
            async with aclosing(backend.astream(request)) as tokens:
                async for token in tokens:
                    got.append(token.id)
                    if len(got) == cancel_at:
                        break
        except (RuntimeError, ValueError) as error:
            got.append(str(error))
        return got

    calls = [
        (
            replace(
                r, context=[*r.context, rng.choice([BREAKS, SPOILS, 1, 1, 1]), 2], max_new_tokens=5
            ),
            rng.choice([2, None]),
        )
        for r in requests(16)
    ]
    together = await asyncio.gather(*(outcome(*call) for call in calls))
    assert together == [await outcome(*call) for call in calls]
    assert {type(got[-1]) for got in together} == {int, str}
