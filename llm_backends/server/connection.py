"""Sends requests to one server, with time-outs, retries, and errors that hide the API key."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx
import tenacity
from pydantic import SecretStr

T = TypeVar("T")

_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_LACKS_A_ROUTE = (
    " backtrail needs vLLM, SGLang or llama.cpp's server. Ollama, TGI and mlx-lm lack its routes."
    " A model that Ollama has installed loads without a server: give its name as the model."
)
_IS_LM_STUDIO = (
    "is LM Studio, which gives no token ids. Load the model's GGUF file instead, without a server: "
    'TransformersBackend("path/to/model.gguf"), or --model path/to/model.gguf. LM Studio keeps '
    "its files under ~/.lmstudio/models."
)
_CONNECT_SECONDS = 10.0
_MAX_WAIT_SECONDS = 30.0
_QUOTED_CHARACTERS = 300
_backoff = tenacity.wait_exponential(0.5, _MAX_WAIT_SECONDS) + tenacity.wait_random(0, 0.2)


class TransientError(Exception):
    """A failure that may be gone on the next try."""

    def __init__(self, cause: str, kind: type[OSError] = ConnectionError, wait: float = 0) -> None:
        super().__init__(cause)
        self.kind = kind
        self.wait = wait


class BadRequest(ValueError):
    """An error for a request that reached the right route and was refused."""


class Connection:
    def __init__(self, url: str, api_key: SecretStr, timeout: float, retries: int) -> None:
        self.url = url
        self._api_key = api_key
        self._timeout = timeout
        self._retries = retries
        self._tls = httpx.create_ssl_context()

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        retry = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=_seconds_to_wait,
            reraise=True,
        )

        async def run() -> T:  # tenacity awaits only what is declared async
            return await attempt()

        try:
            return await retry(run)
        except TransientError as fault:
            tries = f"Gave up after {self._retries} retries."
            raise fault.kind(f"The server at {self.url} {fault}. {tries}") from None

    async def fetch(self, path: str, body: object = None) -> Any:
        async def attempt() -> Any:
            async with self._reply(path, body) as reply:
                return self._parse((await reply.aread()).decode(errors="replace"))

        return await self.retrying(attempt)

    async def events(self, path: str, body: object) -> AsyncGenerator[Any]:
        """Posts `body`, and yields the data of each server-sent event."""
        async with self._reply(path, body) as reply:
            unfinished = bytearray()
            # Not `aiter_lines`, which also splits at the U+2028 in a model's text.
            async for received in reply.aiter_bytes():
                unfinished += received
                if b"\n" not in received:
                    continue
                *lines, unfinished = unfinished.split(b"\n")
                for line in lines:
                    field, _, data = line.decode(errors="replace").partition(":")
                    if field == "data" and data.strip() != "[DONE]":
                        yield self._parse(data)

    @asynccontextmanager
    async def _reply(self, path: str, body: object) -> AsyncGenerator[httpx.Response]:
        key = self._api_key.get_secret_value()
        # A connection per request, since closing it is what cancels the request on the server.
        client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(self._timeout, connect=min(self._timeout, _CONNECT_SECONDS)),
            verify=self._tls,
        )
        method = "GET" if body is None else "POST"
        try:
            async with client, client.stream(method, self.url + path, json=body) as reply:
                if not reply.is_success:
                    text = (await reply.aread()).decode(errors="replace")
                    wait = reply.headers.get("Retry-After", "")
                    raise self._refusal(reply.status_code, f"{path}: {text}", wait)
                yield reply
        except httpx.TimeoutException:
            raise TransientError(
                f"did not answer within {self._timeout:g} s", TimeoutError
            ) from None
        except httpx.RequestError as error:
            cause = self._quote(str(error) or type(error).__name__)
            raise TransientError(f"cannot be reached, or went away ({cause})") from None

    def _parse(self, text: str) -> Any:
        try:
            data = json.loads(text)
        except ValueError:
            raise ValueError(f"{self.url} did not reply with JSON: {self._quote(text)}") from None
        # Once a stream has begun, an error can only come as an event.
        if isinstance(data, dict) and (error := data.get("error")):
            # It answers a route that it lacks with status 200, and this text.
            if str(error).startswith("Unexpected endpoint or method"):
                raise ValueError(f"The server at {self.url} {_IS_LM_STUDIO}")
            code = error.get("code") if isinstance(error, dict) else None
            raise self._refusal(code if isinstance(code, int) else 400, text)
        return data

    def _refusal(self, status: int, text: str, wait: str = "") -> Exception:
        said = f"answered {status} ({self._quote(text)})"
        if status in _TRANSIENT_STATUSES:
            return TransientError(said, wait=float(wait) if wait.isdecimal() else 0)
        if status in (401, 403):
            return PermissionError(f"The server at {self.url} wants another API key: it {said}.")
        if status in (404, 405, 501):
            return ValueError(f"The server at {self.url} {said}.{_LACKS_A_ROUTE}")
        return BadRequest(f"The server at {self.url} {said}.")

    def _quote(self, text: str) -> str:
        """Returns a server's message without the API key, which servers and proxies may echo."""
        if key := self._api_key.get_secret_value():
            text = text.replace(key, "***").replace(json.dumps(key)[1:-1], "***")
        return ascii(" ".join(text.split())[:_QUOTED_CHARACTERS])[1:-1]


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "wait", 0)
    return max(min(asked, _MAX_WAIT_SECONDS), _backoff(state))
