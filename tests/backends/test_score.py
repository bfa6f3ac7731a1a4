import asyncio
import threading
from contextlib import ExitStack

import pytest
import torch

from backtrail.graphs import GCoTSettings
from backtrail.llm_backends import (
    Backend,
    CachedBackend,
    Request,
    ScriptedBackend,
    ServerBackend,
    TransformersBackend,
)
from backtrail.llm_backends.common.blocking import run_blocking
from backtrail.nodes.decoding.score import token_probs, top_tokens
from backtrail.nodes.runtime.run import Run
from support.models import END, VOCAB_SIZE, count_passes, tiny_model, tiny_tokenizer, wait_until
from support.stand_in_server import StandIn

CONTEXT, IDS = [3, 4, 5], [9, END, 30, 7, 7, END]


class WithoutScore:
    def __init__(self, inner, most_ranks=VOCAB_SIZE):
        self.load_tokenizer, self.astream = inner.load_tokenizer, inner.astream
        self._inner, self._most_ranks = inner, most_ranks

    def stream(self, request):
        if max(request.ranks, default=0) > self._most_ranks:
            raise ValueError("Too many ranks.")
        return self._inner.stream(request)


@pytest.fixture
def serve(backend):
    with ExitStack() as stack:

        def serve(owner, **traits):
            server = stack.enter_context(StandIn(backend, owner))
            vars(server).update(traits)
            remote = ServerBackend(server.url, tokenizer=tiny_tokenizer())
            remote.load_tokenizer()
            server.bodies.clear()
            return remote, server

        yield serve


@pytest.fixture(params=["local", "cached", "cached own", "vllm", "sglang"])
def any_backend(request, backend, serve, tmp_path):
    if request.param in ("vllm", "sglang"):
        return serve(request.param)[0]
    inner = WithoutScore(backend) if request.param == "cached own" else backend
    return backend if request.param == "local" else CachedBackend(inner, tmp_path / "c")


@torch.inference_mode()
def plain_probs(model, context, ids):
    whole = torch.tensor([[*context, *ids]], device=model.device)
    return model(whole, use_cache=False).logits[0, len(context) - 1 :].softmax(-1)


def assert_plain(backend, model, context=CONTEXT, ids=IDS, ranks=(3, 1)):
    tokens, table = backend.score(context, ids, ranks=ranks), plain_probs(model, context, ids)
    assert isinstance(tokens, list)
    assert [token.id for token in tokens] == ids
    for token, row in zip(tokens, table, strict=False):
        probs, order = row.sort(descending=True)
        assert token.prob == pytest.approx(row[token.id].item(), rel=2e-3)
        assert token.gap == pytest.approx((probs[0] - probs[1]).item(), abs=1e-4)
        assert [t.id for t in token.alternatives] == [order[rank - 1].item() for rank in ranks]


def test_scores_are_those_of_plain_transformers(any_backend, model):
    for ranks in [(), (3, 1), (3, 1), (25,)]:
        assert_plain(any_backend, model, ranks=ranks)
    assert any_backend.score(CONTEXT, []) == []


@pytest.mark.parametrize("family", ["llama", "mamba"])
def test_a_text_longer_than_a_pass_or_on_a_recurrent_model(family):
    model = tiny_model(family)
    ids = [n * 7 % 259 for n in range(600 if family == "llama" else 40)]
    assert_plain(TransformersBackend.from_model(model, tiny_tokenizer()), model, ids=ids, ranks=())


def test_a_model_off_the_fast_path(model):
    model.lm_head.forward = model.lm_head.forward
    assert_plain(TransformersBackend.from_model(model, tiny_tokenizer()), model)


def test_bad_input(any_backend):
    for backend in (any_backend, ScriptedBackend({}, context_window=2048)):
        for context, ids, ranks, error, said in [
            ([], [1], (), ValueError, "context is empty"),
            ([], [], (), ValueError, "context is empty"),
            ([-1], [1], (), ValueError, "context holds -1"),
            ([1], [10**7], (), ValueError, "ids holds 10000000"),
            ([1], [1.0], (), ValueError, "ids holds 1.0"),
            ([1], "text", (), TypeError, "ids must be a list of integers, not str"),
            (None, [1], (), TypeError, "context must be"),
            ([1], [1], [0], ValueError, "Ranks run from 1"),
            ([1], [1] * 2048, (), ValueError, "context window"),
        ]:
            with pytest.raises(error, match=said):
                backend.score(context, ids, ranks=ranks)


def test_a_script():
    backend = ScriptedBackend({"?": {"a": 0.6, "b": 0.3}, "b": "c"})
    [end] = backend.load_tokenizer().end_ids
    tokens = backend.score([ord("?")], [*b"bc", end, ord("z")], ranks=[1])
    assert [token.prob for token in tokens] == [0.3, 1.0, 1.0, 0.0]
    assert (tokens[0].gap, tokens[0].alternatives[0].id) == (0.3, ord("a"))


def test_a_backend_may_lack_score_or_list_few_tokens(backend, model):
    assert isinstance(WithoutScore(backend), Backend)
    order = plain_probs(model, CONTEXT, [])[0].argsort(descending=True).tolist()
    limited = WithoutScore(backend, most_ranks=100)
    [listed], [unlisted] = (Backend.score(limited, CONTEXT, [order[n]]) for n in (99, 100))
    assert listed.prob > unlisted.prob == 0


def test_the_cache_scores_only_what_is_new(backend, model, tmp_path):
    asked, score = [], backend.score
    backend.score = lambda context, ids, **more: asked.append(ids) or score(context, ids, **more)
    first = CachedBackend(backend, tmp_path / "c").score(CONTEXT, IDS[:4], ranks=[2])
    cached = CachedBackend(backend, tmp_path / "c")
    assert cached.score(CONTEXT, IDS, ranks=[2])[:4] == first
    assert cached.score([*CONTEXT, IDS[0]], IDS[1:4], ranks=[2]) == first[1:]
    assert asked == [IDS[:4], IDS[4:]]
    request = Request([*CONTEXT, IDS[0]], max_new_tokens=2)
    assert [t.id for t in cached.stream(request)] == [t.id for t in backend.stream(request)]


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
def test_a_server_that_echoes_takes_one_request(serve, model, owner):
    remote, server = serve(owner, max_logprobs=3)
    assert_plain(remote, model)
    assert len(server.bodies) == 1
    server.faults = [503]
    assert_plain(remote, model)
    assert len(server.bodies) == 3


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
@pytest.mark.parametrize("echo", ["refused", "ignored"])
def test_a_server_that_does_not_echo(serve, model, owner, echo):
    assert_plain(serve(owner, echo=echo)[0], model, ids=IDS[:3])


def test_a_text_that_fills_a_servers_window(serve, model):
    remote, _ = serve("vllm", card={"max_model_len": 32})
    assert_plain(remote, model, ids=list(range(29)))


def run_on(backend, **options):
    return Run(backend, backend.load_tokenizer(), GCoTSettings(), None, {}, **options)


def test_nodes_get_the_likeliest_tokens_and_one_step_more(backend, model):
    table = plain_probs(model, CONTEXT, IDS)
    for run in map(run_on, (backend, WithoutScore(backend))):
        steps = run_blocking(top_tokens(run, CONTEXT, IDS))
        assert [[token.id for token in step] for step in steps] == table.topk(20).indices.tolist()
    assert len(run_blocking(top_tokens(run_on(backend), [1] * 2046, IDS))) == 2


def test_concurrent_scores_share_passes(backend, model):
    passes, run = count_passes(model, delay=0.2), run_on(backend, is_async=True)
    asyncio.run(run.gather([token_probs(run, [n], IDS) for n in range(40)]))
    assert len(passes) <= 3


def test_cancelling_a_node_ends_its_job_and_the_loop_runs_meanwhile(backend, model):
    began, go_on = threading.Event(), threading.Event()

    @model.lm_head.register_forward_pre_hook
    def pause(*_):
        began.set()
        go_on.wait(30)

    async def cancel():
        task = asyncio.create_task(token_probs(run_on(backend, is_async=True), CONTEXT, IDS))
        await asyncio.to_thread(began.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    try:
        [job] = backend._engine._jobs
        wait_until(lambda: job.done, seconds=10)
    finally:
        go_on.set()
