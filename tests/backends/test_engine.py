import asyncio
import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from backtrail.llm_backends import Request, TransformersBackend
from support import plain
from support.models import count_passes, run_together, tiny_model, tiny_tokenizer, wait_until

SLOT_BYTES = 2 * 2 * 2 * 8 * 4  # layers, keys and values, key heads, head size, float32


def random_ids(count, seed=0):
    return random.Random(seed).choices(range(256), k=count)


def run(backend, context, count=8, **options):
    return list(backend.stream(Request(context, max_new_tokens=count, **options)))


def ids(tokens):
    return [token.id for token in tokens]


def wait_until_nothing_is_held(backend):
    engine = backend._engine
    wait_until(lambda: not engine._jobs and not engine._runner._scheduler.tree.held)


def test_ranks_probabilities_and_gap(backend, model):
    context = random_ids(9)
    [token] = run(backend, context, 1, ranks=(89, 1, 5))
    expected = [plain.step(model, context, rank) for rank in (89, 1, 5)]
    assert [(t.id, t.prob, t.gap) for t in token.alternatives] == [
        pytest.approx(step, abs=1e-5) for step in expected
    ]


@pytest.mark.parametrize("budget", [None, 0, 60 * SLOT_BYTES, 130 * SLOT_BYTES])
def test_unequal_prompts_and_suffixes_decode_as_each_alone(model, budget):
    backend = TransformersBackend.from_model(model, tiny_tokenizer(), cache_bytes=budget)
    shared = random_ids(40)
    contexts = [random_ids(2, 1), shared, shared, [*shared, 1], [*shared, 2, 3, 4], shared[:17]]
    for _ in range(2):  # from an empty cache, then from a used one
        results = run_together(backend, [Request(c, max_new_tokens=10) for c in contexts])
        for context, tokens in zip(contexts, results, strict=True):
            plain.assert_greedy(tokens, model, context, 10)


def test_prompts_longer_than_one_pass(backend, model):
    long = random_ids(1200)
    contexts = [long, [*long[:900], 7], random_ids(600, 1), [5]]
    results = run_together(backend, [Request(c, max_new_tokens=3) for c in contexts])
    for context, tokens in zip(contexts, results, strict=True):
        plain.assert_greedy(tokens, model, context, 3)


def test_many_long_paths_from_one_prompt(backend, model):
    prompt = random_ids(60)
    contexts = [prompt + random_ids(150 + index, index + 1) for index in range(12)]
    results = run_together(backend, [Request(c, max_new_tokens=10) for c in contexts])
    for context, tokens in zip(contexts, results, strict=True):
        plain.assert_greedy(tokens, model, context, 10)


def test_threads_share_passes_and_the_prompt(backend, model):
    passes = count_passes(model, delay=0.02)
    prompt = random_ids(50)
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda i: run(backend, [*prompt, i], 20), range(16)))
    generated = sum(map(len, results))
    assert len(passes) < generated / 4
    assert sum(map(len, passes)) == len(prompt) + generated


def test_a_request_joins_and_leaves_while_another_runs(backend, model):
    passes = count_passes(model, delay=0.01)
    long = backend.stream(Request([1, 2], max_new_tokens=1000))
    next(long)
    short = run(backend, [3, 4, 5], 4)
    long.close()
    wait_until_nothing_is_held(backend)
    assert [len(rows) for rows in passes[1:] if len(rows) > 1] == [4, 2, 2, 2]
    plain.assert_greedy(short, model, [3, 4, 5], 4)


def test_a_rollback_computes_only_what_is_new(backend, model):
    prompt = random_ids(30)
    kept = prompt + ids(run(backend, prompt, 20))[:5]
    passes = count_passes(model)
    run(backend, [*kept, 7, 8], 1)
    assert passes == [[7, 8]]


def test_losing_the_cache_in_mid_request_changes_nothing(backend, model):
    passes = count_passes(model, delay=0.01)
    context, tokens = random_ids(20), []
    for token in backend.stream(Request(context, max_new_tokens=12)):
        tokens.append(token)
        backend.clear_cache()
    assert any(len(rows) > len(context) for rows in passes)
    plain.assert_greedy(tokens, model, context, 12)


def test_the_cache_stays_within_its_budget(model):
    backend = TransformersBackend.from_model(model, tiny_tokenizer(), cache_bytes=99 * SLOT_BYTES)

    def cache_bytes():
        return sum(pool.nbytes for pool in backend._engine._runner._batched.pools.tensors.values())

    run_together(backend, [Request(random_ids(25, i), max_new_tokens=8) for i in range(12)])
    assert cache_bytes() == 99 * SLOT_BYTES
    run(backend, random_ids(300))  # larger than the budget, so it runs alone and is then freed
    wait_until(lambda: cache_bytes() == 0)


def test_sampling_depends_on_the_seed_and_not_on_the_batch(backend):
    requests = [Request([9, 9], max_new_tokens=15, temperature=1.0, seed=s) for s in range(6)]
    state = torch.get_rng_state()
    alone = [ids(backend.stream(request)) for request in requests]
    assert [ids(tokens) for tokens in run_together(backend, requests)] == alone
    assert len({tuple(tokens) for tokens in alone}) == 6
    assert torch.equal(torch.get_rng_state(), state)


def test_samples_follow_the_tempered_distribution_and_report_the_plain_one(backend, model):
    probs = plain.next_probs(model, [9, 9])
    requests = [Request([9, 9], max_new_tokens=1, temperature=0.5, seed=s) for s in range(1000)]
    tokens = [token for [token] in run_together(backend, requests)]
    top = probs.argmax().item()
    expected = (probs[top] ** 2 / (probs**2).sum()).item()
    assert ids(tokens).count(top) / 1000 == pytest.approx(expected, abs=0.05)
    assert [t.prob for t in tokens] == pytest.approx(probs[ids(tokens)].tolist(), abs=1e-5)


@pytest.mark.parametrize("limits", [{"top_k": 3}, {"top_p": 0.3}, {"top_k": 9, "top_p": 0.5}])
def test_top_k_and_top_p_leave_what_transformers_leaves(backend, model, limits):
    scores = plain.next_probs(model, [9, 9]).log()[None] / 1.5
    scores = TopKLogitsWarper(limits.get("top_k", 260))(None, scores)
    scores = TopPLogitsWarper(limits.get("top_p", 1.0))(None, scores)
    requests = [
        Request([9, 9], max_new_tokens=1, temperature=1.5, seed=s, **limits) for s in range(400)
    ]
    drawn = {token.id for [token] in run_together(backend, requests)}
    assert drawn == set(scores[0].isfinite().nonzero().flatten().tolist())


def test_the_generation_config_plays_no_part(model):
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    backend = TransformersBackend.from_model(model, tiny_tokenizer())
    plain.assert_greedy(run(backend, [1, 2], 20), model, [1, 2], 20)


@pytest.mark.parametrize("order", [1, -1])
def test_either_end_token_ends_a_request(model, order):
    free = plain.ids_of(plain.greedy(model, [1, 2], 6))
    model.generation_config.eos_token_id = [free[3], 257][::order]
    backend = TransformersBackend.from_model(model, tiny_tokenizer())
    assert ids(run(backend, [1, 2], 6)) == free[: free.index(free[3]) + 1]


def test_a_cancelled_coroutine_frees_its_memory(backend, model):
    passes = count_passes(model, delay=0.01)

    async def cancel_early():
        async def consume():
            return [t async for t in backend.astream(Request([1, 2], max_new_tokens=1000))]

        task = asyncio.create_task(consume())
        await asyncio.to_thread(wait_until, lambda: len(passes) > 2)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_early())
    wait_until_nothing_is_held(backend)
    assert len(passes) < 100
    plain.assert_greedy(run(backend, [1, 2]), model, [1, 2], 8)


def test_a_pass_that_fails_halfway_leaves_the_backend_usable(backend, model):
    def fail(*_):
        raise RuntimeError("a kernel failed")

    hook = model.model.layers[1].register_forward_pre_hook(fail)
    with pytest.raises(RuntimeError, match="a kernel failed"):
        run(backend, random_ids(10))
    hook.remove()
    wait_until_nothing_is_held(backend)
    plain.assert_greedy(run(backend, random_ids(10)), model, random_ids(10), 8)


def test_logits_that_are_not_numbers_are_an_error(backend, model):
    model.lm_head.weight.data[3] = torch.nan
    with pytest.raises(ValueError, match="not finite"):
        run(backend, [1])


@pytest.mark.parametrize(
    ("context", "options", "cause"),
    [
        ([], {}, "empty"),
        ([260], {}, "260.*0 to 259"),
        ([-1], {}, "-1"),
        ([1.0], {}, "1.0"),
        ([1] * 2041, {}, "2041 tokens and 8 new.*2048"),
        ([1], {"count": 0}, "max_new_tokens"),
        ([1], {"ranks": (0,)}, "1 to 260"),
        ([1], {"ranks": (261,)}, "1 to 260"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_k": 0}, "top_k"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"seed": 2**70}, "seed"),
    ],
)
def test_a_bad_request_never_reaches_the_model(backend, model, context, options, cause):
    passes = count_passes(model)
    with pytest.raises(ValueError, match=cause):
        run(backend, context, **options)
    assert passes == []


def test_an_unused_backend_lets_go_of_its_weights():
    model = tiny_model()
    backend = TransformersBackend.from_model(model, tiny_tokenizer())
    run(backend, [1])
    weights = weakref.ref(model.lm_head.weight)
    del model, backend
    wait_until(lambda: gc.collect() >= 0 and weights() is None)


def test_the_real_model(smol, smol_backend):
    model, tokenizer = smol
    contexts = [plain.chat_ids(tokenizer, "Name a colour."), tokenizer.encode("Once upon")]
    results = run_together(smol_backend, [Request(c, max_new_tokens=6) for c in contexts])
    for context, tokens in zip(contexts, results, strict=True):
        plain.assert_greedy(tokens, model, context, 6)
