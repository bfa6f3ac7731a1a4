import logging
import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import Request, ServerBackend
from backtrail.llm_backends.common.identity import same_model
from backtrail.llm_backends.protocol import Grammar
from backtrail.llm_backends.templates.chat_format import ChatFormat
from support import plain
from support.models import END, count_passes, in_a_fork, tiny_tokenizer, wait_until
from support.processes import free_port
from support.scripts import Vectors, both_ways
from support.stand_in_server import StandIn

KEY = "sk-stand-in"
QUESTION = {"question": "Who?"}
SHORT = {"max_new_tokens": 6, "max_answer_tokens": 3}

both_dialects = pytest.mark.parametrize("server", ["vllm", "sglang"], indirect=True)


@pytest.fixture
def server(request, backend):
    with StandIn(backend, getattr(request, "param", "vllm")) as server:
        yield server


def connect(server, **options):
    remote = ServerBackend(server.url, **{"tokenizer": tiny_tokenizer(), "api_key": KEY, **options})
    remote.load_tokenizer()
    server.bodies.clear()
    return remote


def run(remote, count=6, **options):
    return list(remote.stream(Request([1, 2], max_new_tokens=count, **options)))


@both_dialects
@both_ways
def test_both_methods_give_what_the_local_backend_gives(server, backend, call):
    def texts(backend):
        gcot = create_gcot(backend, GCoTSettings.paper(**SHORT), embeddings=Vectors())
        settings = RecRollSettings(**SHORT, max_rounds=2, max_summary_tokens=4, temperature=0)
        paths = call(gcot, QUESTION)["paths"]
        rounds = call(create_recroll(backend, settings), QUESTION)["rounds"]
        probs = [p for one in rounds for p in one.pop("probs") + one.pop("answer_probs")]
        probs += [path["confidence"] for path in paths]
        return [(p["token_ids"], p["answer"]) for p in paths], rounds, probs

    (*served, served_probs), (*local, local_probs) = texts(connect(server)), texts(backend)
    assert served == local
    assert served_probs == pytest.approx(local_probs, abs=1e-4)


@pytest.mark.parametrize("server", ["sglang"], indirect=True)
def test_incremental_streaming(server, model):
    server.is_incremental = True
    plain.assert_greedy(run(connect(server)), model, [1, 2], 6)


@both_dialects
def test_sampling_follows_the_seed(server):
    remote = connect(server)
    drawn = [[t.id for t in run(remote, temperature=1.0, seed=seed)] for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_many_requests_are_in_flight(server):
    remote = connect(server)
    server.on_request = threading.Barrier(40, timeout=60).wait
    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(lambda _: len(run(remote, 1)), range(40))) == [1] * 40


def test_closing_a_stream_ends_it_on_the_server(server, model):
    passes = count_passes(model, delay=0.01)
    stream = connect(server).stream(Request([1, 2], max_new_tokens=1000))
    next(stream)
    stream.close()
    wait_until(lambda: not server.open_streams)
    assert len(passes) < 100


def test_closing_a_graphs_stream_does_not_wait_for_a_stalled_server(server):
    graph, answering = create_gcot(connect(server), GCoTSettings(**SHORT)), threading.Event()
    server.on_request = lambda: server.bodies[-1]["max_tokens"] > 1 and answering.wait(120)
    stream = graph.stream(QUESTION, stream_mode="custom")
    next(stream)
    wait_until(lambda: server.bodies[-1]["max_tokens"] > 1)
    closing = threading.Thread(target=stream.close)
    closing.start()
    closing.join(60)
    is_stuck = closing.is_alive()
    answering.set()
    assert not is_stuck


def test_callers_who_waited_for_a_failed_handshake_do_not_each_repeat_it(server):
    remote = ServerBackend(server.url, tokenizer=tiny_tokenizer(), retries=1)
    server.faults = [503] * 2
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(remote.load_tokenizer) for _ in range(8)]
    assert [type(call.exception()) for call in calls] == [ConnectionError] * 8
    assert len(run(remote)) == 6


@both_dialects
def test_passing_faults_lose_and_repeat_no_token(server, model):
    remote = connect(server, retries=1)
    server.faults = [503, "drop", 429, "drop"]
    plain.assert_greedy(run(remote), model, [1, 2], 6)
    assert [len(b.get("prompt") or b["input_ids"]) for b in server.bodies] == [2, 2, 4, 4, 6]


@pytest.mark.parametrize(
    ("fault", "kind", "cause", "tries"),
    [
        (429, ConnectionError, "answered 429.*after 1 retries", 2),
        ("hang", TimeoutError, "within 2 s", 2),
        (404, ValueError, "Ollama, TGI and mlx-lm lack its routes", 1),
        (401, PermissionError, "another API key", 1),
        (400, ValueError, r"answered 400.*No: Bearer \*\*\*", 1),
    ],
)
def test_lasting_faults_never_show_the_key(server, caplog, fault, kind, cause, tries):
    caplog.set_level(logging.DEBUG)
    remote = connect(server, retries=1, timeout=2 if fault == "hang" else 60)
    server.faults = [fault] * 2
    with pytest.raises(kind, match=cause) as failure:
        run(remote)
    assert len(server.bodies) == tries
    shown = [*traceback.format_exception(failure.value), caplog.text, repr(remote), vars(remote)]
    assert KEY not in str(shown)


@both_dialects
@pytest.mark.parametrize(
    ("flaw", "advice"),
    [
        ({"most_returned": 20}, "89 likeliest.*returns 20.*lower k"),
        ({"gives_logprobs": False}, "no probabilities"),
        ({"names": ["a", "b"]}, r"server has: \['a', 'b'\]"),
    ],
)
def test_a_server_that_cannot_serve_says_what_to_change(server, flaw, advice):
    vars(server).update(flaw)
    with pytest.raises(ValueError, match=advice):
        run(connect(server), ranks=[89])


@pytest.mark.parametrize(("server", "limit"), [("vllm", 20), ("sglang", None)], indirect=["server"])
def test_a_grammar_gives_what_the_local_backend_gives(server, backend, limit):
    server.max_logprobs = limit
    remote = connect(server)
    lark = 'start: "n=" /[0-9]/ <[259]> /[^"]{2}/ ("yes" | "no") "!"?'
    whole = [1, 2, *(t.id for t in run(backend, 30, grammar=Grammar(lark, 2)))]
    for written in (2, 5, len(whole) - 1):
        request = Request(whole[:written], max_new_tokens=30, grammar=Grammar(lark, 2))
        theirs, ours = list(remote.stream(request)), list(backend.stream(request))
        assert [token.id for token in theirs] == whole[written:]
        assert [t.prob for t in theirs] == pytest.approx([t.prob for t in ours], abs=0.03)
        assert [t.prob == 1 for t in theirs[:2]] == [t.prob == 1 for t in ours[:2]]


def test_text_that_the_grammar_allows_takes_one_request(server, backend):
    remote, free = connect(server), [token.id for token in run(backend)]
    grammar = Grammar("start: " + " ".join(f"<[{token}]>" for token in free), 2)
    tokens = run(remote, 9, grammar=grammar)
    assert [token.id for token in tokens] == [*free, END]
    assert [t.allowed for t in tokens[:6]] == pytest.approx(
        [t.prob for t in run(backend)], abs=1e-4
    )
    assert len(server.bodies) == 1


def test_samples_under_a_grammar_follow_the_renormalised_distribution(server, backend):
    [step] = run(backend, 1, ranks=[1, 2])
    first, second = step.alternatives
    remote, grammar = connect(server), Grammar(f"start: <[{first.id}]> | <[{second.id}]>", 2)
    drawn = [run(remote, 1, grammar=grammar, temperature=1.0, seed=s)[0].id for s in range(60)]
    assert set(drawn) == {first.id, second.id}
    assert drawn.count(first.id) / 60 == pytest.approx(
        first.prob / (first.prob + second.prob), abs=0.15
    )


@pytest.mark.parametrize("server", ["sglang"], indirect=True)
def test_a_server_that_hides_all_allowed_tokens_is_refused_by_name(server, backend):
    server.most_returned = 20
    [step] = run(backend, 1, ranks=[200, 201])
    lark = "start: " + " | ".join(f"<[{token.id}]>" for token in step.alternatives)
    with pytest.raises(ValueError, match="ServerBackend cannot follow the grammar"):
        run(connect(server), grammar=Grammar(lark, 2))


@both_dialects
def test_the_identity_has_what_the_server_tells(server):
    names = []
    for server.card in ({"root": "a"}, {"root": "b"}, {"root": "b", "parent": "base"}):
        remote = connect(server)
        names.append(remote.model_identity())
    assert sum(same_model(one, other) for one in names for other in names) == 3
    assert all(same_model("tiny on a server", name) for name in names)
    run(remote)
    assert server.bodies[0].get("lora_path") == {"vllm": None, "sglang": "tiny"}[server.owner]


@pytest.mark.parametrize("server", ["sglang"], indirect=True)
def test_an_adapter_has_the_window_and_the_tokenizer_of_its_base(server, tiny_folder, tmp_path):
    server.names = [base := str(tiny_folder), "tuned"]
    server.cards = {"tuned": {"root": str(tmp_path), "parent": base, "max_model_len": None}}
    assert connect(server, tokenizer=None, model="tuned").load_tokenizer().context_window == 1500


@both_dialects
def test_an_end_token_that_only_the_server_knows_ends_the_text(server, backend):
    remote, free = connect(server), run(backend)
    server.end_ids = {free[2].id}
    tokens = run(remote, ranks=[1])
    assert [token.id for token in tokens] == [free[0].id, free[1].id, END]
    assert (tokens[2].prob, tokens[2].alternatives[0].id) == (
        pytest.approx(free[2].prob, 1e-3),
        END,
    )
    assert len(server.bodies) == 1


def test_a_server_that_stops_after_the_thought_is_asked_for_the_reply(server, backend):
    remote, free = connect(server), [token.id for token in run(backend)]
    tokenizer = remote.load_tokenizer()
    last = next(id for id in free if tokenizer.encode(tokenizer.decode([id])) == [id])
    tokenizer.chat_format, server.end_ids = ChatFormat("(", tokenizer.decode([last])), {last}
    assert [token.id for token in run(remote)] == free


@pytest.mark.parametrize(
    ("owner", "names"),
    [("library", ["qwen3:8b", "gemma3:4b"]), ("library", []), ("org/tgi", ["a"]), (None, ["a"])],
    ids=["Ollama", "Ollama without models", "TGI", "mlx-lm"],
)
def test_a_server_without_the_routes_is_named_before_anything_is_asked_for(server, owner, names):
    server.owner, server.names, server.has_routes = owner, names, False
    with pytest.raises(ValueError, match="Ollama, TGI and mlx-lm lack its routes"):
        connect(server, tokenizer=None)


@pytest.mark.parametrize("names", [["granite", "an-embedder"], []])
def test_lm_studio_is_refused_by_name_with_the_way_to_its_file(server, names):
    server.owner, server.names = "organization_owner", names
    with pytest.raises(ValueError, match=r"is LM Studio.*--model path/to/model\.gguf"):
        connect(server, tokenizer=None)


@pytest.mark.parametrize("server", ["a gateway"], indirect=True)
def test_a_gateway_under_another_name_is_spoken_to_as_vllm(server, model):
    plain.assert_greedy(run(connect(server)), model, [1, 2], 6)


def test_a_pickled_copy_and_a_forked_process_work(server):
    remote = connect(server)
    expected = [token.id for token in run(remote)]
    assert [token.id for token in run(pickle.loads(pickle.dumps(remote)))] == expected
    assert in_a_fork(lambda: [token.id for token in run(remote)]) == expected


def test_vllms_cap_on_alternatives(server):
    server.max_logprobs = 20
    with pytest.raises(ValueError, match="--max-logprobs 89"):
        run(connect(server), ranks=[89])


@pytest.mark.parametrize("server", ["sglang"], indirect=True)
def test_tempered_probabilities_are_not_taken_for_plain_ones(server):
    server.tempers = True
    remote = connect(server)
    assert len(run(remote)) == 6
    with pytest.raises(ValueError, match="SGLANG_RETURN_ORIGINAL_LOGPROB=1"):
        run(remote, temperature=0.6)


@both_dialects
def test_another_vocabulary(server, smol):
    with pytest.raises(ValueError, match="another vocabulary"):
        connect(server, tokenizer=smol[1])


def test_the_server_names_the_tokenizer_and_the_window(server, tiny_folder):
    server.names = ["other", str(tiny_folder)]
    remote = connect(server, tokenizer=None, model=str(tiny_folder))
    with pytest.raises(ValueError, match="window of 1500"):
        run(remote, 1499)
    server.names = ["/models/tiny.gguf"]
    with pytest.raises(ValueError, match="tokenizer= in Python"):
        connect(server, tokenizer=None)


def test_nothing_is_contacted_until_first_use():
    remote = ServerBackend(f"http://127.0.0.1:{free_port()}/v1/", retries=0)
    with pytest.raises(ConnectionError, match=r":\d+ cannot be reached"):
        remote.load_tokenizer()


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("localhost:8000", {}, "must look like"),
        (f"http://me:{KEY}@localhost", {}, "no password"),
        ("http://localhost", {"api_key": f"{KEY}\nx"}, "one line"),
        ("http://localhost", {"timeout": 0}, "timeout"),
        ("http://localhost", {"retries": -1}, "retries"),
    ],
)
def test_bad_arguments(url, options, cause):
    with pytest.raises(ValueError, match=cause) as failure:
        ServerBackend(url, **options)
    assert KEY not in str(failure.value)
