"""Programs that serve HTTP on loopback."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress

import httpx

from support.models import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class LocalServer:
    """Runs `command` with --host and --port, until `health_path` answers."""

    def __init__(self, command, health_path, patience=60, **options):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        self._health_path, self._patience = health_path, patience
        self._options = {**options, "stderr": subprocess.STDOUT, "start_new_session": True}

    def start(self):
        with tempfile.TemporaryFile("a+") as log:
            self._process = subprocess.Popen(self._command, stdout=log, **self._options)

            def is_ready():
                if self._process.poll() is not None:
                    log.seek(0)
                    raise AssertionError(f"The server has exited:\n{log.read()}")
                with suppress(httpx.TransportError):
                    return httpx.get(self.url + self._health_path).is_success

            try:
                wait_until(is_ready, self._patience)
            except BaseException:
                self.kill()
                raise

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
