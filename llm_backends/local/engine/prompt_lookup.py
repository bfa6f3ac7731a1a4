"""Drafts tokens for speculative decoding, by finding the text's ending earlier in the text."""

from collections.abc import Sequence

_SHORTEST_MATCH = 2


class PromptLookup:
    """Guesses the next tokens of one sequence, which may only grow."""

    def __init__(self) -> None:
        self._after: dict[tuple[int, ...], int] = {}  # tokens -> where they were last followed
        self._indexed = _SHORTEST_MATCH

    def guess(self, tokens: Sequence[int], limit: int) -> list[int]:
        """Returns the tokens that last followed the current ending; more after a longer match."""
        for end in range(self._indexed, len(tokens)):
            self._after[tuple(tokens[end - _SHORTEST_MATCH : end])] = end
        self._indexed = max(self._indexed, len(tokens))
        start = self._after.get(tuple(tokens[-_SHORTEST_MATCH:]), 0)
        length = 0
        while length < min(limit, start) and tokens[start - length - 1] == tokens[-length - 1]:
            length += 1
        return list(tokens[start : start + length])
