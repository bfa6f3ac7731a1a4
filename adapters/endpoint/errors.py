"""Turns any failure into an error of OpenAI's shape."""

import logging
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from ...nodes.prompt.encode import PromptTooLongError
from ...nodes.runtime.checks import first_problem
from ...nodes.runtime.own_node import NodeError

M = TypeVar("M", bound=BaseModel)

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


def checked(kind: type[M], given: object, *place: str, renamed: Mapping[str, str] = {}) -> M:
    """Validates the part of a request at `place`, so that an error says where in it the fault is.

    `renamed` has the client's own name for each field that it knows by another.
    """
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise _placed(error, place, renamed) from None


def _placed(error: ValidationError, outer: tuple[str, ...], renamed: Mapping[str, str]) -> ApiError:
    inner, reason = first_problem(error)
    param = ".".join(map(str, [*outer, *inner]))
    if ours := next((name for name in renamed if param.startswith(name)), None):
        param = renamed[ours] + param.removeprefix(ours)
    return ApiError(f"{param or 'The request'}: {reason}", param=param or None)


def for_the_client(error: Exception, prompt_field: str | None = None) -> ApiError:
    """Turns an exception into an API error. The cause of a server fault is only logged."""
    match error:
        case ApiError():
            return error
        case HTTPException():
            routes = (
                "The routes are POST /v1/chat/completions, /v1/responses and /v1/completions, "
                "and GET /v1/models. No response can be fetched again."
            )
            return ApiError(f"{error.detail}. {routes}", status=error.status_code)
        case ValidationError():
            return _placed(error, (), {})
        case PromptTooLongError():
            return ApiError(str(error), param=prompt_field, code="context_length_exceeded")
        case ValueError() if not isinstance(error, NodeError):
            return ApiError(str(error))
    _logger.error("A request failed.", exc_info=error)
    return ApiError(f"The server failed with {type(error).__name__}; see its log.", status=500)
