"""Clients that stop sending or reading."""

import asyncio
import json
import socket
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import pytest
import uvicorn

from backtrail.adapters.endpoint import limits
from backtrail.adapters.endpoint.app import create_app
from backtrail.adapters.endpoint.connections import server_config
from backtrail.graphs import create_baseline, create_gcot
from backtrail.llm_backends import ScriptedBackend
from support.endpoint import assistant, user
from support.models import wait_until

pytestmark = pytest.mark.slow

POST = b"POST /v1/chat/completions HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\n"
MODELS = b"GET /v1/models HTTP/1.1\r\nHost: test\r\n\r\n"
LONG_REPLY = {"model": "it", "messages": user("Go"), "answer_format": "text", "max_tokens": 200}
PATIENCE = 0.5


@contextmanager
def serving(graph, monkeypatch, patience=PATIENCE):
    """Yields a server with the command's settings, small buffers and little patience."""
    monkeypatch.setattr(limits, "MAX_STALL_SECONDS", patience)
    monkeypatch.setattr(limits, "MAX_RUNNING", 1)
    monkeypatch.setattr(uvicorn.Config, "configure_logging", lambda _: None)
    server = uvicorn.Server(server_config(create_app({"it": graph})))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2048)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield listener.getsockname(), server.server_state
        finally:
            server.should_exit = True
            thread.join(60)


def ask(address, **fields):
    url, body = "http://{}:{}/v1/chat/completions".format(*address), {"model": "it", **fields}
    return httpx.post(url, json={"messages": user("Thanks!"), **body}, timeout=60, trust_env=False)


@pytest.mark.parametrize("trickles", [False, True])
@pytest.mark.parametrize(
    "start",
    [
        b"",
        POST + b"X-Long: ",
        POST + b"Content-Length: 100000\r\n\r\n{",
        POST + b"Transfer-Encoding: chunked\r\n\r\nffff\r\n{",
        POST + b"Content-Length: 100000000\r\n\r\n{",
        MODELS + POST,
    ],
    ids=["nothing", "headers", "body", "chunks", "a refused body", "a second request"],
)
def test_an_unfinished_request_is_dropped(monkeypatch, caplog, start, trickles):
    with (
        serving(create_gcot(assistant()), monkeypatch) as (address, state),
        socket.create_connection(address) as client,
    ):

        def is_dropped():
            with suppress(OSError):
                client.sendall(b"a" * trickles)
            return not (state.connections or state.tasks)

        client.sendall(start)
        wait_until(lambda: state.connections)
        wait_until(is_dropped)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@contextmanager
def serving_a_client_that_never_reads(monkeypatch, stream, patience=PATIENCE):
    graph = create_baseline(ScriptedBackend({"": "word" * 50}), "greedy")
    body = json.dumps({**LONG_REPLY, "stream": stream}).encode()
    with serving(graph, monkeypatch, patience) as (address, state), socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        client.connect(address)
        client.sendall(POST + b"Connection: close\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
        wait_until(lambda: is_stalled(state))
        yield address, state


def is_stalled(state):
    return any(connection.flow.write_paused for connection in list(state.connections))


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_never_reads_loses_its_place(monkeypatch, stream):
    monkeypatch.setattr(limits, "MAX_WAITING", 0)
    with serving_a_client_that_never_reads(monkeypatch, stream) as (address, state):
        wait_until(lambda: not (state.connections or state.tasks))
        assert ask(address, **LONG_REPLY).text.count("word") >= 200 * 50


def test_others_are_served_before_such_a_client_is_dropped(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TURN_SECONDS", 0.1)
    with serving_a_client_that_never_reads(monkeypatch, True, patience=600) as (address, state):
        assert ask(address, **LONG_REPLY).text.count("word") >= 200 * 50
        assert is_stalled(state)


async def test_a_request_that_outlasts_its_turn_lets_only_one_other_start(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RUNNING", 1)
    monkeypatch.setattr(limits, "MAX_TURN_SECONDS", 0)
    queue = limits.Queue()
    async with asyncio.timeout(60), queue.turn(), queue.turn():
        pass
    async with queue.turn():
        assert queue._running.locked()


def test_the_servers_own_slowness_is_not_held_against_a_client(monkeypatch):
    graph = create_gcot(assistant(), verifier=lambda *_: time.sleep(3 * PATIENCE) or True)
    with serving(graph, monkeypatch) as (address, _):
        assert "You are welcome." in ask(address, k=1).text
