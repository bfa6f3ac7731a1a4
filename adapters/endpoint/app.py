"""The endpoint's routes, and the check of the API key."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ...graphs import ReasoningGraph
from .chat import Chat
from .completions import CompletionRequest, Completions
from .errors import ApiError, for_the_client
from .exchange import Exchange
from .kept_items import ItemStore
from .limits import Queue, read_body
from .request import ChatRequest
from .responses import Responses
from .responses_request import ResponsesRequest
from .transport import GraphResponse


def create_app(graphs: Mapping[str, ReasoningGraph[Any]], *, api_key: str | None = None) -> FastAPI:
    """Builds an OpenAI-compatible app, in which a request's `model` names one of `graphs`."""
    queue, items, started = Queue(), ItemStore(), int(time.time())

    async def check_key(request: Request) -> None:
        if api_key is not None:
            _check_bearer(request.headers.get("authorization", ""), api_key)

    def graph_named(name: str) -> ReasoningGraph[Any]:
        if name not in graphs:
            raise ApiError(
                f"There is no model {name!r}. A model is a method: {', '.join(graphs)}.",
                status=404,
                param="model",
                code="model_not_found",
            )
        return graphs[name]

    app = FastAPI(
        openapi_url=None,
        dependencies=[Depends(check_key)],
        exception_handlers=dict.fromkeys([ApiError, HTTPException, ValueError, Exception], _refuse),
    )

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [await describe_model(name) for name in graphs]}

    @app.get("/v1/models/{name}")
    async def describe_model(name: str) -> dict[str, Any]:
        graph_named(name)
        return {"id": name, "object": "model", "created": started, "owned_by": "backtrail"}

    async def answer(request: Request, body: type[Any], route: Any, *more: object) -> Response:
        def read(text: bytes) -> Exchange:
            asked = body.model_validate_json(text)
            try:
                return route(graph_named(asked.model), asked, *more)
            except ValueError as error:
                raise for_the_client(error, route.prompt_field) from None

        # Reading a large request takes long enough to stall the other clients.
        return GraphResponse(await asyncio.to_thread(read, await _json_of(request)), queue)

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        return await answer(request, ChatRequest, Chat)

    @app.post("/v1/responses")
    async def respond(request: Request) -> Response:
        kept = items.of_client(request.headers.get("authorization", ""))
        return await answer(request, ResponsesRequest, Responses, kept)

    @app.post("/v1/completions")
    async def go_on(request: Request) -> Response:
        return await answer(request, CompletionRequest, Completions)

    return app


async def _json_of(request: Request) -> bytes:
    # A web page can send any other type to a local server without asking first.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise ApiError("The Content-Type must be application/json.", status=415)
    try:
        return await read_body(request)
    except ClientDisconnect:
        raise ApiError("The request's body was cut off.") from None


def _check_bearer(header: str, api_key: str) -> None:
    scheme, _, given = header.partition(" ")
    is_right = secrets.compare_digest(given.strip().encode(), api_key.encode())
    if not (is_right and scheme.lower() == "bearer"):
        raise ApiError(
            "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.",
            status=401,
            code="invalid_api_key",
        )


async def _refuse(request: Request, error: Exception) -> Response:
    return for_the_client(error).response()
