"""Matches a schema's regular expressions in bounded time and memory.

A client may send any pattern, and Python's own engines can be made to run for ever. The one in
jsonschema-rs cannot, and it also reads JavaScript's syntax, in which schemas are written.
"""

from collections.abc import Callable
from functools import lru_cache

import jsonschema_rs
import regex

MAX_PATTERNS = 500
MAX_PATTERN_CHARACTERS = 10_000

_LOOKAROUND = regex.compile(
    r"""(?(DEFINE)(?<atom>\\.|\[(?:\\.|[^\]\\])*+\]?)(?<rest>(?:(?&atom)|[^()]|\((?&rest))*+\)?))
    \\[bB] | \(\?<?[=!](?&rest) | (?<kept>(?&atom))""",
    regex.VERBOSE | regex.DOTALL,
)


@lru_cache(maxsize=2 * MAX_PATTERNS)
def matcher(pattern: str) -> Callable[[str], bool]:
    """Returns a test of whether a text holds a match. Raises ValueError for a bad pattern."""
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise ValueError(f"it has more than {MAX_PATTERN_CHARACTERS} characters")
    try:
        return jsonschema_rs.Draft202012Validator({"pattern": pattern}).is_valid
    except ValueError:
        raise ValueError("it is not a regular expression, or is too complex") from None


def without_lookarounds(pattern: str) -> str:
    """Leaves out the parts of a pattern that a grammar cannot hold. The rest matches no less."""
    return _LOOKAROUND.sub(lambda found: found["kept"] or "", pattern)
