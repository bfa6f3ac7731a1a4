"""What a route gives the server for one request: the work to do, and how to word its results."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .errors import ApiError
from .reply import Piece, Progress, Reply
from .request import ApiRequest


class Exchange(ABC):
    """A request's `jobs`, one for each reply, and its response, whole or as server-sent events."""

    prompt_field: ClassVar[str]
    """The field of the request that is blamed for a prompt that is too long."""

    def __init__(
        self, asked: ApiRequest, jobs: Sequence[Callable[[], Progress]], prefix: str
    ) -> None:
        self.asked, self.jobs = asked, jobs
        self.id, self.created = f"{prefix}{uuid.uuid4().hex}", int(time.time())

    @abstractmethod
    def whole(self, replies: Sequence[Reply]) -> str: ...

    def begin(self, index: int) -> list[str]:
        """Returns the events that open the reply at `index`. Replies are streamed in turn."""
        return []

    @abstractmethod
    def go_on(self, index: int, piece: Piece) -> list[str]: ...

    @abstractmethod
    def finish(self, index: int, reply: Reply) -> list[str]: ...

    @abstractmethod
    def close(self, replies: Sequence[Reply]) -> list[str]: ...

    def fail(self, error: ApiError) -> list[str]:
        return [data(json.dumps(error.body())), DONE]

    def usage(self, replies: Sequence[Reply]) -> dict[str, Any]:
        """Counts each prompt once, however many replies it has."""
        read = sum(reply.prompt_tokens for reply in replies[:: self.asked.n or 1])
        written = sum(reply.generated_tokens for reply in replies)
        thought = sum(reply.reasoning_tokens for reply in replies)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "completion_tokens_details": {"reasoning_tokens": thought},
            "total_tokens": read + written,
        }


def data(text: str) -> str:
    return f"data: {text}\n\n"


DONE = data("[DONE]")
