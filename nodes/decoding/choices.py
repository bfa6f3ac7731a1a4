"""Finds the places where the model might have written something else."""

from dataclasses import replace
from typing import Any

from ...llm_backends import Token
from ..runtime.run import Run
from ..runtime.state import PreparedTask
from .transcript import Transcript
from .writing import new_transcript, write

RANKS = (1, 2, 3)
"""The ranks that a request must report for `other_choices`."""


def other_choices(path: Transcript, floor: float) -> list[tuple[int, int, Token]]:
    """Lists the index, rank and token of each road not taken, likeliest first."""
    found, so_far = list[tuple[float, int, int, Token]](), 1.0
    for index, taken in enumerate(path.received):
        for rank, token in enumerate(taken.alternatives, start=1):
            if token.id != taken.id and so_far * token.prob > floor:
                found.append((so_far * token.prob, index, rank, token))
        so_far *= taken.prob
    return [choice[1:] for choice in sorted(found, key=lambda choice: -choice[0])]


async def up_to_a_choice(run: Run[Any], task: PreparedTask, least: float) -> list[Token]:
    """Returns the greedy tokens before the first whose runner-up has probability `least`.

    If the thought or the budget ends without one, the closest call so far counts.
    """

    def runner_up(token: Token) -> float:
        return round(token.prob - token.gap, 6)

    stop = [run.chat.close_thinking] if task["thinking"] else []
    text = new_transcript(run, task, [], run.settings.max_new_tokens, stop=stop)
    quiet = replace(run, emit=lambda event: None)  # each path streams these tokens as its own
    await write(quiet, text, {"part": "trunk"}, pause=lambda: runner_up(text.tokens[-1]) >= least)
    return text.tokens[: text.tokens.index(max(text.tokens, key=runner_up))] if text.tokens else []
