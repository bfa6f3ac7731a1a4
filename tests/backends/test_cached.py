import asyncio
import hashlib
import sqlite3
from array import array
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from backtrail.llm_backends import CachedBackend, Request, Token, TransformersBackend
from backtrail.llm_backends.common.grammars import check_grammar
from backtrail.llm_backends.common.token_cache import TokenCache
from backtrail.llm_backends.protocol import Grammar
from support.models import count_passes, run_together, tiny_model, tiny_tokenizer
from support.scripts import Recording, both_ways

QUESTION = {"question": "Who?"}


@both_ways
def test_a_second_run_decodes_nothing_and_gives_the_same(create, call, tmp_path):
    plain = create()
    expected = call(plain, QUESTION)
    assert call(create(CachedBackend(plain.backend, tmp_path / "c")), QUESTION) == expected
    plain.backend.requests.clear()
    assert call(create(CachedBackend(plain.backend, tmp_path / "c")), QUESTION) == expected
    assert plain.backend.requests == []


requests = st.builds(
    Request,
    st.lists(st.integers(1, 2), min_size=1, max_size=2),
    max_new_tokens=st.integers(1, 6),
    temperature=st.sampled_from([0.0, 1.0]),
    seed=st.integers(0, 1),
    ranks=st.lists(st.integers(1, 4), max_size=2),
)


def test_any_order_of_requests_gives_the_backends_own_tokens(backend, tmp_path):
    cached = CachedBackend(backend, tmp_path / "c")

    async def collect(request):
        return [token async for token in cached.astream(request)]

    def ids(tokens):
        return [[one.id for one in (token, *token.alternatives)] for token in tokens]

    @given(requests, st.booleans())
    def check(request, is_async):
        found = asyncio.run(collect(request)) if is_async else list(cached.stream(request))
        expected = list(backend.stream(request))
        assert ids(found) == ids(expected)
        assert [t.prob for t in found] == pytest.approx([t.prob for t in expected], abs=1e-5)

    check()


def test_another_model_never_reads_the_tokens(model, backend, tmp_path):
    request = Request([1, 2], max_new_tokens=3)
    list(CachedBackend(backend, tmp_path / "c").stream(request))
    with torch.no_grad():
        model.lm_head.weight.mul_(-1)
    passes = count_passes(model)
    trained = TransformersBackend.from_model(model, tiny_tokenizer())
    list(CachedBackend(trained, tmp_path / "c").stream(request))
    assert passes


@pytest.mark.parametrize("is_async", [False, True])
def test_a_sample_that_is_drawn_differently_is_not_spliced_on(tmp_path, is_async):
    class Drifting(Recording):
        """Rounding turns its first draw from a to b after the first request."""

        def stream(self, request):
            if self.requests and len(request.context) == 1:
                request = replace(request, context=[ord("!")])
            return super().stream(request)

    backend = Drifting({"?": "a", "!": "b", "a": "a", "b": "b"})
    cached = CachedBackend(backend, tmp_path / "c")

    def sample(count):
        request = Request([ord("?")], max_new_tokens=count, temperature=1.0)
        tokens = run_together(cached, [request])[0] if is_async else cached.stream(request)
        return "".join(chr(token.id) for token in tokens)

    assert [sample(2), sample(5), sample(5)] == ["aa", "aaaaa", "aaaaa"]
    assert len(backend.requests) == 3


def test_the_grammar_and_its_start_are_part_of_the_key(tmp_path):
    backend = Recording({"": {"a": 0.5, "b": 0.3, "c": 0.1}})
    cached, lark = CachedBackend(backend, tmp_path / "c"), "start: /[abc]/ /[bc]/"
    grammars = [None, Grammar(lark, 0), Grammar(lark, 1), Grammar('start: "c"', 1)]
    asked = [
        Request([97], max_new_tokens=n, grammar=g, ranks=[2]) for n in (1, 4) for g in grammars
    ]
    expected = [list(backend.stream(request)) for request in asked]
    for _ in range(2):
        backend.requests.clear()
        assert [list(cached.stream(request)) for request in asked] == expected
    assert backend.requests == []
    with pytest.raises(ValueError, match="missing"):
        check_grammar(cached, "start: missing")


def test_the_released_versions_cache_still_replays(tmp_path):
    with closing(sqlite3.connect(tmp_path / "c")) as file:
        file.executescript((Path(__file__).parents[1] / "samples/token-cache-1.sql").read_text())
    backend = Recording({"?": {"a": 0.6, "b": 0.3}, "a": "c"})
    asked = [Request([63], max_new_tokens=5, ranks=[2], temperature=t) for t in (0.0, 1.0)]
    found = [list(CachedBackend(backend, tmp_path / "c").stream(request)) for request in asked]
    assert backend.requests == []
    assert found == [list(backend.stream(request)) for request in asked]


@pytest.mark.parametrize(
    ("family", "dtype", "is_replayed"),
    [("mamba", "float16", False), ("mamba", "float32", True), ("llama", "float16", True)],
)
def test_only_rows_that_may_lack_a_recurrent_state_are_skipped(
    tmp_path, family, dtype, is_replayed
):
    tiny_model(family).save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    backend = TransformersBackend(tmp_path / "model", device="cpu", dtype=dtype)
    request = Request([5, 6, 7], max_new_tokens=1)
    [right] = backend.stream(request)
    in_layout_1 = (
        repr((1, backend.model_identity(), None)).encode() + array("q", [5, 6, 7]).tobytes()
    )
    stale = Token(right.id + 1, 0.5, 0.1)
    TokenCache(tmp_path / "c").put([(hashlib.sha256(in_layout_1).digest()[:16], stale)], [])
    [found] = CachedBackend(backend, tmp_path / "c").stream(request)
    assert found.id == (stale.id if is_replayed else right.id)
