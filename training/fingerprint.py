"""Notices when the verifier, a reward or the metric is not the one that a training began with."""

import re
from collections.abc import Mapping

from ..llm_backends.common.identity import digest_of
from .function_parts import Parts, parts_of

Digests = dict[str, dict[str, str | None]]
"""For each function, a digest of each part by a digest of its path, so that no secret shows.
A part that changes while training runs, such as a count of calls, is state and has None."""

_USERS_NAME = re.compile(r"(?!(func|args|keywords)$)[^\W\d_]\w*")  # not a part of a partial


class Watched:
    """The user's functions, as they were when this call began."""

    def __init__(self, functions: Mapping[str, object]) -> None:
        self._functions = functions
        self._at_first = {name: parts_of(function) for name, function in functions.items()}

    def difference(self, stored: Digests) -> str | None:
        """Names the first function that differs from the stored one, and where."""
        for name, parts in self._at_first.items():
            before = stored.get(name, {})
            for path, digest in _digests(parts, parts, before).items():
                if digest and before.get(digest_of(path), digest) != digest:
                    where = [key for key in path if _USERS_NAME.fullmatch(key)]
                    return f"another {name}" + (f" (see its {where[0]})" if where else "")
        return None

    def digests(self, stored: Digests) -> Digests:
        """Returns what to store, with all that has changed since the call began as state."""
        found: Digests = {}
        for name, function in self._functions.items():
            digests = _digests(self._at_first[name], parts_of(function), stored.get(name, {}))
            found[name] = {digest_of(path): digest for path, digest in digests.items()}
        return found


def _digests(
    at_first: Parts, now: Parts, stored: Mapping[str, str | None]
) -> dict[tuple[str, ...], str | None]:
    state = {
        path
        for path, text in at_first.items()
        if now.get(path) != text or stored.get(digest_of(path), "") is None
    }
    return {
        path: None if path in state else digest_of(text)
        for path, text in at_first.items()
        if not any(path[:length] in state for length in range(len(path)))
    }
