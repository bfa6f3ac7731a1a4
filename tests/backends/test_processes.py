import copy
import gc
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import pytest

from backtrail.llm_backends import (
    CachedBackend,
    Request,
    ScriptedBackend,
    ServerBackend,
    TransformersBackend,
)
from backtrail.llm_backends.common.identity import model_identity
from backtrail.llm_backends.common.lazy import Lazy
from backtrail.llm_backends.common.secret import without_secrets
from backtrail.llm_backends.protocol import Grammar
from support.models import count_passes, in_a_fork, tiny_model, tiny_tokenizer


def ids(backend, first=1):
    request = Request([first, 2], max_new_tokens=5, grammar=Grammar("start: /[a-z]+/", 2))
    return [token.id for token in backend.stream(request)]


@pytest.mark.parametrize("kind", ["loaded", "borrowed", "scripted", "cached"])
def test_a_used_backend_works_when_pickled_or_forked(kind, tiny_folder, tmp_path):
    backend = {
        "loaded": lambda: TransformersBackend(tiny_folder, device="cpu"),
        "borrowed": lambda: TransformersBackend.from_model(tiny_model().cpu(), tiny_tokenizer()),
        "scripted": lambda: ScriptedBackend({"": "ab"}),
        "cached": lambda: CachedBackend(
            TransformersBackend(tiny_folder, device="cpu"), tmp_path / "c"
        ),
    }[kind]()
    ids(backend)
    twin = pickle.loads(pickle.dumps(backend))
    assert model_identity(twin) == model_identity(backend)
    assert in_a_fork(lambda: ids(backend, 3)) == ids(twin, 3) == ids(backend, 3)


def test_a_fork_while_requests_run(model):
    backend = TransformersBackend.from_model(model.cpu(), tiny_tokenizer())
    expected = ids(backend)
    count_passes(model, delay=0.005)
    running = backend.stream(Request([1, 2], max_new_tokens=2000))
    next(running)

    def in_the_child():
        with pytest.raises(RuntimeError, match="before the process was forked"):
            list(running)
        return ids(backend)

    assert in_a_fork(in_the_child) == expected
    assert ids(backend) == expected
    assert next(running)


def test_a_fork_during_a_load():
    started, finish = threading.Event(), threading.Event()
    value = Lazy(lambda: started.is_set() or started.set() or finish.wait())
    threading.Thread(target=value).start()
    started.wait()
    try:
        assert in_a_fork(value) is True
    finally:
        finish.set()


def after_its_process_ended(make, dumps=pickle.dumps):
    data = dumps(make())
    gc.collect()
    return pickle.loads(data)


@pytest.mark.parametrize(
    "options",
    [
        {"token": "hush"},
        {"use_auth_token": "hush"},
        {"proxies": {"http": "http://me:hush@localhost:1", "https": "me:hush@localhost:1"}},
        {"headers": {"X-Own": "hush"}},
        {"adapter_kwargs": {"token": "hush"}},
        {"own": '{"comet": {"api_key": "hush"}}'},
        {"own": ["https://localhost/?signature=hush"]},
    ],
)
def test_a_pickle_holds_no_secret_option(options):
    assert b"hush" not in pickle.dumps(TransformersBackend("a", **options))


def test_other_options_are_not_taken_for_secrets():
    options = {"token": False, "eos_token": "</s>", "proxies": {"http": "http://localhost:1"}}
    assert without_secrets(options) is options


@pytest.mark.slow
def test_a_copy_without_its_token_works_or_says_what_it_needs(tiny_folder):
    def loaded(name):
        return after_its_process_ended(lambda: TransformersBackend(name, token="hush"))

    assert ids(loaded(tiny_folder)) == ids(TransformersBackend(tiny_folder))
    with pytest.raises(ValueError, match="needs HF_TOKEN"):
        loaded(tiny_folder / "private").load_tokenizer()


@pytest.mark.slow
def test_which_key_each_copy_sends(monkeypatch):
    from backtrail.llm_backends.server.connection import Connection

    def refuse(connection, path, body=None):
        raise PermissionError(f"<{connection._api_key.get_secret_value()}>")

    def make(key="hush"):
        return ServerBackend("http://localhost:1", tokenizer=tiny_tokenizer(), api_key=key)

    monkeypatch.setattr(Connection, "_reply", refuse)
    monkeypatch.setenv("BACKTRAIL_API_KEY", "other")
    original = make()
    assert b"hush" not in pickle.dumps(original)
    for twin, sent in [
        (copy.deepcopy(make()), "<hush>$"),
        (pickle.loads(pickle.dumps(original)), "<hush>$"),
        (after_its_process_ended(make, ForkingPickler.dumps), "<hush>$"),
        (after_its_process_ended(make), "<other> .* needs BACKTRAIL_API_KEY"),
        (after_its_process_ended(lambda: make(None)), "<>$"),
    ]:
        with pytest.raises(PermissionError, match=sent):
            twin.load_tokenizer()
