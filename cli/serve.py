"""Loads the models, and serves every method over HTTP until Ctrl-C."""

import ipaddress
import os
import re
import signal
import socket
import threading
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from rich.console import Console

from ..graphs.methods import METHODS
from ..llm_backends import Backend, Request
from ..llm_backends.auxiliary.embeddings import default_embeddings
from ..views.terminal import literal
from .console import exit_as_interrupted, exit_on_interrupt, hide_weight_loading_bars, print_error
from .methods import create_graphs


def serve_methods(
    backend: Backend,
    assignments: Sequence[str],
    selector: Path | None = None,
    *,
    host: str,
    port: int,
    api_key: str | None,
) -> None:
    try:
        import uvicorn

        from ..adapters.endpoint.app import create_app
        from ..adapters.endpoint.connections import server_config
        from ..adapters.endpoint.limits import MAX_SHUTDOWN_SECONDS
    except ModuleNotFoundError as error:
        raise ValueError(f"Serving needs {error.name}: install backtrail[serve].") from error

    class Server(uvicorn.Server):
        """A uvicorn server that exits at once on Ctrl-C, and gives requests a while on SIGTERM."""

        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            if sig == signal.SIGINT:
                exit_as_interrupted()
            # Unlike uvicorn's own time limit, this waits for no thread and no busy event loop.
            deadline = threading.Timer(MAX_SHUTDOWN_SECONDS, os._exit, [128 + sig])
            deadline.daemon = True
            deadline.start()
            super().handle_exit(sig, frame)

    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise ValueError("The API key must be ASCII without spaces, and must not be empty.")
    names = [name for name, method in METHODS.items() if not method.needs_gold]
    graphs = create_graphs(names, backend, assignments, None, selector)
    app = create_app(graphs, api_key=api_key)
    with _listen(host, port) as listener, exit_on_interrupt(lambda: None):
        _load_models(backend)
        _announce(listener, has_key=api_key is not None)
        Server(server_config(app)).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    """Opens the socket before the model loads, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ValueError(f"Cannot listen on port {port} of {host}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # chunks are small
    return listener


def _load_models(backend: Backend) -> None:
    """Loads what would load on first use, so that no request causes a download."""
    hide_weight_loading_bars()
    list(backend.stream(Request(backend.load_tokenizer().encode("Hi"), max_new_tokens=1)))
    default_embeddings()


def _announce(listener: socket.socket, *, has_key: bool) -> None:
    host, port, *_ = listener.getsockname()
    url = f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"
    line = f"Serving at {url}, {'with' if has_key else 'without'} an API key."
    Console(stderr=True).print(literal(line), soft_wrap=True)
    if not (has_key or ipaddress.ip_address(host).is_loopback):
        print_error("Warning: anyone who can reach this machine can use the model. See --api-key.")
