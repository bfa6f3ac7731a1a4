"""Turns any failure into an error of OpenAI's shape."""

import logging
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from ...nodes.prompt.encode import PromptTooLongError
from ...nodes.runtime.checks import first_problem
from ...nodes.runtime.own_node import NodeError

_logger = logging.getLogger(__name__)


class ApiError(Exception):
    """An error for the client. `param` names the field of the request that caused it."""

    def __init__(
        self, message: str, *, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        details = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": details}

    def response(self) -> JSONResponse:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
        return JSONResponse(self.body(), self.status, headers.get(self.status))


def for_the_client(error: Exception) -> ApiError:
    """Turns an exception into an API error. The cause of a server fault is only logged."""
    match error:
        case ApiError():
            return error
        case HTTPException():
            routes = (
                "The routes are POST /v1/chat/completions, /v1/responses and /v1/completions, "
                "and GET /v1/models. No response is stored."
            )
            return ApiError(f"{error.detail}. {routes}", status=error.status_code)
        case ValidationError():
            place, reason = first_problem(error)
            param = ".".join(map(str, place)) or None
            return ApiError(f"{param or 'The request'}: {reason}", param=param)
        case PromptTooLongError():
            return ApiError(str(error), param="messages", code="context_length_exceeded")
        case ValueError() if not isinstance(error, NodeError):
            return ApiError(str(error))
    _logger.error("A request failed.", exc_info=error)
    return ApiError(f"The server failed with {type(error).__name__}; see its log.", status=500)
