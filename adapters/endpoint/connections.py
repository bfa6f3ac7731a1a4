"""Sets uvicorn up so that a client who stalls holds nothing for long."""

import asyncio

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from . import limits


def server_config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(app, http=_ImpatientProtocol, ws="none", lifespan="off")


class _Deadline:
    """Drops a connection that has been waited for too long at a stretch."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        # Not `close`, which would wait for the client to read what is left.
        self._timer = self._timer or asyncio.get_running_loop().call_later(
            limits.MAX_STALL_SECONDS, self._transport.abort
        )

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None


class _ImpatientProtocol(H11Protocol):
    """Limits the time to send a request and to read a reply, which uvicorn does not."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # so that the last bytes of a reply are timed too
        self._upload, self._download = _Deadline(transport), _Deadline(transport)
        self._upload.start()

    def handle_events(self) -> None:
        super().handle_events()
        if self.conn.their_state in (h11.IDLE, h11.SEND_BODY):
            self._upload.start()
        else:
            self._upload.stop()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._download.start()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._download.stop()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._upload.stop()
        self._download.stop()
