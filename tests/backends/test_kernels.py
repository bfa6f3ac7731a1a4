"""Our own kernels against torch, in every build that this processor runs."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.local.attention.groups import Reach
from backtrail.llm_backends.local.native import choice, memory
from backtrail.llm_backends.local.native import library as libraries
from backtrail.llm_backends.local.native.attention import SlotAttention
from backtrail.llm_backends.local.native.logits import rank_logits
from backtrail.llm_backends.local.native.products import Matrix, Product
from backtrail.llm_backends.local.runners.sampler import _sample
from support.kernels import OWN_BUILDS
from support.models import run_together, tiny_tokenizer

pytestmark = pytest.mark.skipif(not OWN_BUILDS, reason="needs x86 Linux and GCC")


@pytest.fixture(scope="module", params=OWN_BUILDS)
def library(request):
    return libraries.load(request.param)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def error(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


def test_a_product_worked_by_hand(library):
    weight = torch.tensor([[1.0, 2.0, 3.0], [-1.0, 0.0, 0.5]]).bfloat16()
    product = Product(Matrix(library, weight).pack(), torch.tensor([10.0, 20.0]), scale=2)
    assert product(torch.tensor([[1.0, 1.0, 2.0]])).tolist() == [[38.0, 40.0]]


@given(st.integers(1, 20), st.integers(1, 200), st.integers(1, 200), st.booleans(), st.booleans())
def test_products_of_any_shape(library, rows, inputs, outputs, is_gated, has_norm):
    weight, bias, scales = noise(outputs, inputs).bfloat16(), noise(outputs), noise(inputs, seed=1)
    given = plain = noise(rows, inputs * (1 + is_gated), seed=2)
    if is_gated:
        plain = torch.nn.functional.silu(given[:, :inputs]) * given[:, inputs:]
    if has_norm:
        plain = torch.nn.functional.rms_norm(plain, [inputs], scales, 0.01)
    expected = 0.5 * (plain.double() @ weight.double().T + bias)
    size = plain.norm(dim=1, keepdim=True) * weight.float().norm(dim=1)
    around = {"norm": (scales, 0.01) if has_norm else None, "is_gated": is_gated, "scale": 0.5}
    for matrix, tolerance in [
        (Matrix(library, weight), 1e-6),
        (Matrix(library, weight).pack(), 1e-6),
        (Matrix(library, weight, is_int8=True), 0.01),
        (Matrix(library, weight.float(), is_int8=True), 0.01),
    ]:
        found = Product(matrix, bias, **around)(given)
        assert ((found - expected).abs() <= tolerance * size + 1e-6).all()


@pytest.mark.parametrize("is_int8", [False, True])
def test_a_row_is_the_same_alone_and_among_many(library, is_int8):
    product = Product(Matrix(library, noise(70, 3000).bfloat16(), is_int8=is_int8).pack())
    rows = noise(300, 3000, seed=1)
    rows[1], rows[2, 7], rows[3, 9] = 0, torch.nan, torch.inf
    together = product(rows)
    assert all(torch.equal(product(rows[n]), together[n]) for n in (0, 4, 150, 299))
    assert not together[1].any()
    assert not together[2:4].isfinite().any()
    assert product(rows[:0]).shape == (0, 70)


def test_int8_survives_an_outlier_and_the_largest_sums(library):
    weight, rows = noise(64, 1024), noise(4, 1024, seed=1)
    rows[0, 5], weight[:, 5] = 100, 0
    weight[0] = rows[1] = torch.arange(1024) % 32 == 0  # all equal and at the limit once turned
    found, expected = Product(Matrix(library, weight, is_int8=True))(rows), rows @ weight.T
    assert error(found[0], expected[0]) < 0.15
    assert found[1, 0] == pytest.approx(32)


def forest(seed):
    """Returns chunks whose paths part anywhere, in shuffled rows, and the number of slots."""
    chance, paths, slots = random.Random(seed), [[]], iter(range(10**6))
    sizes = []
    for _ in range(chance.randint(1, 24)):
        stem, new = chance.choice(paths), chance.choice([1, 1, 1, 3, 40])
        own = [next(slots) for _ in range(new + chance.choice([0, 0, 5, 63, 64, 130]))]
        paths.append(stem[: chance.choice([len(stem), chance.randint(0, len(stem))])] + own)
        sizes.append(new)
    starts = [sum(sizes[:n]) for n in range(len(sizes))]
    spans = [range(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    return list(zip(paths[1:], spans, strict=True)), next(slots)


@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(1, 1, 6), (6, 2, 64), (8, 2, 80), (7, 1, 128), (2, 2, 256)]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    reach=st.sampled_from([None, Reach(5), Reach(100), Reach(48, is_chunked=True)]),
    softcap=st.sampled_from([None, 2.0]),
    has_sinks=st.booleans(),
)
def test_each_row_attends_to_its_own_path(library, seed, shape, dtype, reach, softcap, has_sinks):
    (chunks, slots), (heads, key_heads, size) = forest(seed), shape
    rows, sinks = chunks[-1][1].stop, 3 * noise(heads) if has_sinks else None
    query, pairs = noise(rows, heads, size), noise(rows, 2, key_heads, size, seed=1)
    pool = noise(slots + 1, 2, key_heads, size, seed=2).to(dtype)
    pool[slots] = torch.nan  # never written
    attention = SlotAttention(library, chunks, reach and reach.start)
    mixed = attention(query, pairs, pool, 0.3, softcap, sinks)
    for path, span in chunks:
        assert torch.equal(pool[path[-len(span) :]], pairs[span].to(dtype))
        for row, end in [(span[0], len(path) - len(span) + 1), (span[-1], len(path))]:
            seen = pool[path[max(0, reach.start(end - 1)) if reach else 0 : end]].double()
            keys, values = seen.repeat_interleave(heads // key_heads, 2).permute(1, 2, 0, 3)
            scores = 0.3 * query[row, :, None].double() @ keys.mT
            weights = (softcap * (scores / softcap).tanh() if softcap else scores).exp()
            sunk = sinks.exp().view(-1, 1, 1) if has_sinks else 0
            expected = weights @ values / (weights.sum(-1, keepdim=True) + sunk)
            assert error(mixed[row], expected[:, 0]) < 1e-5


def test_what_would_be_read_out_of_bounds_is_refused(library):
    product = Product(Matrix(library, noise(4, 8).bfloat16()))
    for rows in (noise(2, 7), noise(2, 8).double()):
        with pytest.raises(ValueError, match="A kernel needs"):
            product(rows)
    attention = SlotAttention(library, [([0, 5], range(1))])
    for pool in (noise(5, 2, 1, 8), noise(6, 2, 1, 4), noise(6, 2, 1, 8).half()):
        with pytest.raises(ValueError, match="does not fit"):
            attention(noise(1, 2, 8), noise(1, 2, 1, 8), pool, 1.0)


@given(st.integers(2, 3000), st.integers(1, 30), st.sampled_from([-50, 0, 50]), st.booleans())
def test_ranks_and_probabilities(library, length, count, level, is_masked):
    logits, count = 4 * noise(3, length) + level, min(count, length)
    if is_masked:
        logits[:, : length - 2] = -torch.inf
    ids, totals = rank_logits(library, logits, count)
    assert torch.equal(logits.gather(1, ids), logits.topk(count).values)
    assert all(len(set(row)) == count for row in ids.tolist())
    assert torch.allclose(1 / totals[:, 0].double(), logits.double().softmax(-1).amax(-1), 1e-6)


@pytest.mark.parametrize("build", OWN_BUILDS)
def test_a_seed_draws_the_same_token_as_on_torch(build, use_kernels):
    logits = 2 * noise(5003)
    logits[:40] = -torch.inf
    options = [{}, {"top_k": 5}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.5}]
    requests = [
        Request([1], max_new_tokens=1, temperature=temperature, seed=seed, **option)
        for temperature in (1e-30, 0.3, 1.0, 50.0)
        for option in options
        for seed in range(20)
    ]

    def draws(name):
        use_kernels(name)
        return [int(_sample(request, 3, logits)) for request in requests]

    assert draws(build) == draws("torch")
    assert len(set(draws(build))) > 30


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_request_gives_the_same_bits_alone_and_among_others(dtype, model, tmp_path):
    model.bfloat16().save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    backend = TransformersBackend(tmp_path, device="cpu", dtype=dtype)
    requests = [Request([*range(70), n], max_new_tokens=30) for n in range(9)]
    together = run_together(backend, requests)
    backend.clear_cache()
    assert [(t.id, t.gap) for t in backend.stream(requests[4])] == [
        (t.id, t.gap) for t in together[4]
    ]


def test_a_large_block_is_lent_again_only_when_no_view_of_it_is_left():
    view = memory.short_lived(2**21)[5:]
    place = view.data_ptr() - 20
    assert memory.short_lived(2**21).data_ptr() != place
    del view
    assert memory.short_lived(2**21).data_ptr() == place


def test_a_build_that_is_wrong_or_stale_is_left_out(use_kernels, monkeypatch, caplog):
    use_kernels("")
    monkeypatch.setattr(choice, "rank_logits", lambda _, logits, n: (logits.argsort()[:, :n], 0))
    assert choice.kernels() is None
    assert "differ from torch's" in caplog.text
    monkeypatch.setattr(choice, "load", libraries.load.__wrapped__)
    monkeypatch.setattr(libraries, "_INTERFACE_VERSION", 0)
    use_kernels(OWN_BUILDS[0])
    with pytest.raises(ValueError, match="install backtrail again"):
        choice.kernels()


def test_an_unknown_build_is_named(use_kernels, tiny_folder):
    use_kernels("fast")
    with pytest.raises(ValueError, match=r"BACKTRAIL_KERNELS must be .* not 'fast'"):
        list(TransformersBackend(tiny_folder, device="cpu").stream(Request([1], max_new_tokens=1)))
