"""Requests stay within what a real server takes."""

import httpx
import pytest

from backtrail.llm_backends import Request, ServerBackend, TransformersBackend
from backtrail.llm_backends.protocol import Grammar
from support.models import tiny_model, tiny_tokenizer
from support.stand_in_server import StandIn

WORDS = 3200


@pytest.fixture(scope="module")
def wordy():
    """A backend and its tokenizer, with more tokens than vLLM can be told to choose among."""
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens([f"w{number}" for number in range(WORDS - len(tokenizer))])
    return TransformersBackend.from_model(tiny_model(vocab_size=WORDS), tokenizer), tokenizer


def test_the_stand_in_dies_of_too_many_allowed_tokens(wordy):
    with StandIn(wordy[0], "vllm") as server:
        remote = ServerBackend(server.url, tokenizer=wordy[1], retries=0)
        remote.load_tokenizer()
        body = {**server.bodies[0], "allowed_token_ids": list(range(1025))}
        httpx.post(f"{server.url}/v1/completions", json=body, trust_env=False)
        with pytest.raises(ConnectionError, match="EngineCore"):
            list(remote.stream(Request([1], max_new_tokens=1)))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1024, 1025, 1500, 3000])
@pytest.mark.parametrize("hidden", [0, 30], ids=["likely ones allowed", "only unlikely ones"])
def test_the_best_of_many_allowed_tokens_is_found_in_few_requests(wordy, count, hidden):
    backend, tokenizer = wordy
    [step] = backend.stream(Request([1, 2], max_new_tokens=1, ranks=range(1, WORDS + 1)))
    by_rank = [token.id for token in step.alternatives[hidden:] if token.id != 257]
    # The best one is in the last group.
    allowed = by_rank[next(n for n, id in enumerate(by_rank) if id > 3100) :][:count]
    grammar = Grammar(f"start: <[{','.join(map(str, allowed))}]>", 2)
    with StandIn(backend, "vllm") as server:
        server.max_logprobs = 20
        remote = ServerBackend(server.url, tokenizer=tokenizer, retries=0)
        [token] = remote.stream(Request([1, 2], max_new_tokens=1, ranks=[2, 5], grammar=grammar))
    asked = [len(b["allowed_token_ids"]) for b in server.bodies if "allowed_token_ids" in b]
    assert token.id == allowed[0]
    assert not server.is_dead
    assert len(asked) <= 22
    if count <= WORDS / 2:  # or else it is free text, where only the best is looked for
        assert [other.id for other in token.alternatives] == [allowed[1], allowed[4]]


def test_a_text_can_fill_the_window_of_an_sglang_with_a_small_cache(backend, model):
    model.generation_config.eos_token_id = []
    with StandIn(backend, "sglang") as server:
        server.cache_tokens = 40
        remote = ServerBackend(server.url, tokenizer=tiny_tokenizer(), retries=0)
        window = remote.load_tokenizer().context_window
        for length in (30, window - 1):
            tokens = list(remote.stream(Request([1] * length, max_new_tokens=window - length)))
            assert length + len(tokens) == window == 35
