"""A real vLLM, against the local backend on the same weights. See docs/backends.md."""

import os

import pytest

from backtrail.graphs import GCoTSettings, create_gcot, create_recroll
from backtrail.llm_backends import Request, ServerBackend
from support.models import SMOL, tiny_tokenizer
from support.processes import LocalServer

PROGRAM = os.environ.get("BACKTRAIL_TEST_VLLM")
QUESTION = {"question": "What is the capital of France?"}
SHORT = {"max_new_tokens": 16, "max_answer_tokens": 6}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not PROGRAM, reason="BACKTRAIL_TEST_VLLM names no vllm program"),
]


@pytest.fixture(scope="module")
def server():
    options = ["--dtype", "float32", "--max-model-len", "1024", "--max-logprobs", "100"]
    command = [PROGRAM, "serve", SMOL, *options, "--enforce-eager"]
    variables = {**os.environ, "VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_NO_USAGE_STATS": "1"}
    with LocalServer(command, "/health", patience=600, env=variables) as server:
        yield server


@pytest.fixture
def remote(server):
    return ServerBackend(server.url, retries=1)


def test_gcot_agrees_on_the_leading_paths(remote, smol_backend):
    settings = GCoTSettings.paper(**SHORT)
    theirs, ours = (create_gcot(b, settings).invoke(QUESTION) for b in (remote, smol_backend))
    assert theirs["paths"][-1]["ranks"][0] == 89
    for their, our in zip(theirs["paths"][:5], ours["paths"], strict=False):
        assert (their["token_ids"], their["answer"]) == (our["token_ids"], our["answer"])
        assert their["confidence"] == pytest.approx(our["confidence"], abs=0.02)


def test_split_characters_and_the_end_token(remote, smol_backend):
    tokenizer = remote.load_tokenizer()
    greeting = tokenizer.encode_chat([{"role": "user", "content": "Say hello."}])
    for context in (tokenizer.encode("猫😀猫😀猫😀猫😀"), greeting):
        request = Request(context, max_new_tokens=30, ranks=[2])
        theirs, ours = (list(backend.stream(request)) for backend in (remote, smol_backend))
        assert [token.id for token in theirs] == [token.id for token in ours]
        assert [token.gap for token in theirs] == pytest.approx([t.gap for t in ours], abs=0.02)
    assert theirs[-1].id in tokenizer.end_ids


def test_a_sample_has_plain_probabilities_and_its_seed_repeats_it(remote, smol_backend):
    context = remote.load_tokenizer().encode("Once upon a")
    request = Request(context, max_new_tokens=8, temperature=1.5, top_k=20, seed=2**62)
    tokens = list(remote.stream(request))
    ids = [token.id for token in tokens]
    assert [token.id for token in remote.stream(request)] == ids
    ours = smol_backend.score(context, ids)
    assert [token.prob for token in tokens] == pytest.approx([t.prob for t in ours], abs=0.01)
    echoed = remote.score(context, ids)
    assert [token.prob for token in echoed] == pytest.approx([t.prob for t in ours], abs=0.01)


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_grammar_agrees_with_the_local_backend(remote, smol_backend, create):
    properties = {"city": {"type": "string"}, "mood": {"enum": ["zany", "猫", "quux"]}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    context = {"response_schema": schema, "max_new_tokens": 40, "grounding": "off"}
    theirs, ours = (create(b).invoke(QUESTION, context=context) for b in (remote, smol_backend))
    assert theirs["parsed"] == ours["parsed"]


def test_the_window_and_the_vocabulary_are_the_servers(server, remote):
    with pytest.raises(ValueError, match="window holds 1024"):
        create_gcot(remote, GCoTSettings(max_new_tokens=1024)).invoke(QUESTION)
    with pytest.raises(ValueError, match="another vocabulary"):
        ServerBackend(server.url, tokenizer=tiny_tokenizer()).load_tokenizer()
    with pytest.raises(ValueError, match="--max-logprobs"):
        list(remote.stream(Request([5], max_new_tokens=1, ranks=[150])))
