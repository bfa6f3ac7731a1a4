"""Beam search, with the scoring and stopping that transformers uses by default."""

import math
from dataclasses import dataclass

from ....llm_backends import Token
from ...decoding.generate import peek
from ...runtime.state import Update
from ..stems import make_stem
from ..strategies import GCoTRun
from .base import Search


class BeamSearch(Search):
    name = "beam"
    stays_greedy = False

    def suits(self) -> bool:
        return self.paths_start == "beam"

    async def start(self, ranks: list[int]) -> Update:
        """Runs the whole search, and returns the best sequence as the only stem."""
        tokens, generated = await _beam_search(self.run)
        stem = make_stem(self.run, ranks, tokens)
        return {"wave": [stem], "search_tokens": generated - len(tokens)}


@dataclass(frozen=True)
class _Beam:
    tokens: tuple[Token, ...] = ()
    log_prob: float = 0.0

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]

    @property
    def score(self) -> float:
        return self.log_prob / len(self.tokens)


async def _beam_search(run: GCoTRun) -> tuple[tuple[Token, ...], int]:
    """Returns the best sequence, and how many tokens all beams generated."""
    width, tokenizer = run.settings.k, run.tokenizer
    # Enough that `width` candidates go on, however many of them are end tokens.
    depth = min(width * max(2, 1 + len(tokenizer.end_ids)), tokenizer.vocab_size)
    # In a thought, the user's stop strings wait for the reply. The path's transcript applies them.
    stops = [*run.task["stop"], *(() if run.task["thinking"] else run.settings.stop)]

    def has_ended(beam: _Beam) -> bool:
        text = tokenizer.decode(beam.ids) if stops else ""
        return (
            beam.tokens[-1].id in tokenizer.end_ids
            or len(beam.tokens) == run.settings.token_limit
            or any(stop in text for stop in stops)
        )

    running, finished, generated = [_Beam()], list[_Beam](), 0
    while running and (len(finished) < width or running[0].score > finished[-1].score):
        ranks = range(1, depth + 1)
        peeks = [peek(run, run.task["token_ids"] + beam.ids, ranks) for beam in running]
        candidates = [
            _Beam((*beam.tokens, token), beam.log_prob + math.log(token.prob))
            for beam, tokens in zip(running, await run.gather(peeks), strict=True)
            for token in tokens
            if token.prob
        ]
        generated += len(running)
        candidates = sorted(candidates, key=lambda beam: -beam.log_prob)[:depth]
        finished += filter(has_ended, candidates[:width])
        finished = sorted(finished, key=lambda beam: -beam.score)[:width]
        running = [beam for beam in candidates if not has_ended(beam)][:width]
    return finished[0].tokens, generated
