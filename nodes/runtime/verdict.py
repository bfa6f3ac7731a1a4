"""What a user's verifier returns."""

from traceback import format_exception
from typing import Any, NamedTuple


class Verdict(NamedTuple):
    """A verifier's result: a score from 0 to 1, where 1 is satisfied.

    A verifier may also return a bare score, a plain tuple, or the exception that it caught.
    """

    score: float
    message: str = ""
    segment: int | None = None
    """The index of the first segment at fault."""


def read_verdict(result: Any) -> Verdict:
    try:
        if isinstance(result, Exception):
            score, message, segment = Verdict(0, described(result))
        elif isinstance(result, dict):
            score, message, segment = Verdict(**result)
        else:
            score, message, segment = Verdict(*result if isinstance(result, tuple) else [result])
        message = described(message) if isinstance(message, Exception) else message
        if 0 <= score <= 1 and isinstance(message or "", str):
            return Verdict(float(score), message or "", None if segment is None else int(segment))
    except (TypeError, ValueError):
        pass
    raise ValueError(
        "verifier must return a score from 0 to 1, or (score, message, segment), or an exception, "
        f"not {result!r}."
    )


def described(error: BaseException) -> str:
    """Spells an error as Python prints it, from below the frame that caught it."""
    below = error.__traceback__ and error.__traceback__.tb_next
    return "".join(format_exception(type(error), error, below, chain=False)).strip()
