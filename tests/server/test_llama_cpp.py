"""The real `llama-server`, against the local backend on the same weights."""

import copy
import json
import shutil

import pytest
from typer.testing import CliRunner

from backtrail.cli.main import app
from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import Request, ServerBackend
from backtrail.llm_backends.protocol import Grammar
from support.gguf_file import write_gguf
from support.models import SMOL, tiny_tokenizer
from support.processes import LocalServer
from support.scripts import thread

PROGRAM = shutil.which("llama-server")
KEY = "sk-loopback-only"
QUESTION = {"question": "What is the capital of France?"}
SHORT = {"max_new_tokens": 16, "max_answer_tokens": 6}
ROUNDS = RecRollSettings.paper(**SHORT, max_rounds=3, max_summary_tokens=12, temperature=0)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PROGRAM, reason="llama-server is not on PATH; see docs/backends.md"),
]


@pytest.fixture(scope="module")
def server(smol, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "smol.gguf"
    write_gguf(*smol, path)
    options = ["--api-key", KEY, "-np", "4", "-c", "4096", "-ctk", "f32", "-ctv", "f32"]
    with LocalServer([PROGRAM, "-m", path, *options, "-fa", "off"], "/health") as server:
        yield server


@pytest.fixture
def remote(server):
    return ServerBackend(server.url, tokenizer=SMOL, api_key=KEY, retries=1)


def test_gcot_agrees_on_the_leading_paths(remote, smol_backend):
    settings = GCoTSettings.paper(**SHORT)
    theirs, ours = (create_gcot(b, settings).invoke(QUESTION) for b in (remote, smol_backend))
    assert theirs["paths"][-1]["ranks"][0] == 89
    for their, our in zip(theirs["paths"][:5], ours["paths"], strict=False):
        assert (their["token_ids"], their["answer"]) == (our["token_ids"], our["answer"])
        assert their["confidence"] == pytest.approx(our["confidence"], abs=0.02)
    assert theirs["answer"] == ours["answer"]


def test_characters_that_span_tokens(remote, smol_backend):
    context = remote.load_tokenizer().encode("猫😀猫😀猫😀猫😀")
    request = Request(context, max_new_tokens=9, ranks=[2])
    theirs, ours = (list(backend.stream(request)) for backend in (remote, smol_backend))
    assert [token.id for token in theirs] == [token.id for token in ours]
    assert [token.gap for token in theirs] == pytest.approx([t.gap for t in ours], abs=0.02)
    nearly_greedy = remote.stream(Request(context, max_new_tokens=9, temperature=0.001))
    assert [token.id for token in nearly_greedy] == [token.id for token in ours]


def test_sampling_draws_partial_characters_as_often_as_the_model_does(remote, smol_backend):
    context = remote.load_tokenizer().encode("a 猫 a b a 猫 a b a 猫 a 猫 a b a b")

    def share(backend):
        requests = (
            Request(context, max_new_tokens=2, temperature=0.7, seed=s) for s in range(0, 600, 4)
        )
        lasts = [list(backend.stream(request))[-1].id for request in requests]
        return sum("\ufffd" in remote.load_tokenizer().decode([last]) for last in lasts) / 150

    expected = share(smol_backend)
    assert 0.25 < expected < 0.75
    assert share(remote) == pytest.approx(expected, abs=0.13)


def test_a_grammar_agrees_with_the_local_backend(remote, smol_backend):
    properties = {"city": {"type": "string"}, "mood": {"enum": ["zany", "猫", "quux"]}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    schema |= {"additionalProperties": False, "x-guidance": {"whitespace_flexible": False}}
    lark = f"start: %json {json.dumps(schema)}"
    tokenizer = remote.load_tokenizer()
    context = tokenizer.encode_chat([{"role": "user", "content": QUESTION["question"]}])
    request = Request(context, max_new_tokens=40, grammar=Grammar(lark, len(context)))
    theirs, ours = (list(backend.stream(request)) for backend in (remote, smol_backend))
    assert [token.id for token in theirs] == [token.id for token in ours]
    assert [token.prob for token in theirs] == pytest.approx([t.prob for t in ours], abs=0.05)
    assert list(json.loads(tokenizer.decode([t.id for t in theirs[:-1]]))) == ["city", "mood"]
    assert "on a server @[bytes" in remote.model_identity()


def test_scores_agree_with_the_local_backend(remote, smol_backend):
    tokenizer = remote.load_tokenizer()
    context = tokenizer.encode("The capital of France is")
    ids = [*tokenizer.encode(" Paris, 猫 zebra"), *tokenizer.end_ids, 5000]
    theirs, ours = (backend.score(context, ids) for backend in (remote, smol_backend))
    assert [token.id for token in theirs] == ids
    assert [token.prob for token in theirs] == pytest.approx([t.prob for t in ours], rel=0.2)


def test_a_run_outlives_its_server(server, remote, smol_backend, saver):
    graph = create_recroll(remote, ROUNDS, checkpointer=saver)

    def kill_in_round_two():
        for event in graph.stream(QUESTION, thread(), stream_mode="custom"):
            if event.get("round") == 2:
                server.kill()

    with pytest.raises(ConnectionError, match=f"{server.url} cannot be reached") as failure:
        kill_in_round_two()
    server.start()
    assert len(graph.get_state(thread()).values["history"]) == 1
    results = graph.invoke(None, thread()), create_recroll(smol_backend, ROUNDS).invoke(QUESTION)
    served, local = (
        [p for one in result["rounds"] for p in one.pop("probs") + one.pop("answer_probs")]
        for result in results
    )
    assert results[0] == results[1]
    assert served == pytest.approx(local, abs=0.02)
    assert KEY not in "".join([str(failure.value), *saver.conn.iterdump()])


def test_an_end_token_that_only_the_server_knows(server, remote, smol):
    tokenizer = copy.deepcopy(smol[1])
    tokenizer.eos_token, tokenizer.chat_template = "<|endoftext|>", None
    unaware = ServerBackend(server.url, tokenizer=tokenizer, api_key=KEY)
    context = remote.load_tokenizer().encode_chat([{"role": "user", "content": "Say hello."}])
    request = Request(context, max_new_tokens=40)
    *words, end = (token.id for token in remote.stream(request))
    assert end == smol[1].eos_token_id
    assert [token.id for token in unaware.stream(request)] == [*words, tokenizer.eos_token_id]


def test_a_context_that_is_divided_among_slots_is_explained(remote):
    with pytest.raises(ValueError, match=r"window holds 1024.*-kvu"):
        create_gcot(remote, GCoTSettings(max_new_tokens=1024)).invoke(QUESTION)


def test_the_wrong_key_or_tokenizer(server, tmp_path):
    with pytest.raises(PermissionError, match="another API key"):
        ServerBackend(server.url, tokenizer=SMOL, api_key="other").load_tokenizer()
    with pytest.raises(ValueError, match="another vocabulary"):
        ServerBackend(server.url, tokenizer=tiny_tokenizer(), api_key=KEY).load_tokenizer()


def test_the_command(server):
    flags = ["--server", f"{server.url}/v1", "--model", SMOL, "--method", "recroll", "--json"]
    flags += ["--set", "max_rounds=1", "--set", "max_new_tokens=16"]
    done = CliRunner().invoke(
        app, ["ask", QUESTION["question"], *flags], env={"BACKTRAIL_API_KEY": KEY}
    )
    assert "Paris" in json.loads(done.stdout)["answer"]
