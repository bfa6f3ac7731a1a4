"""Measures whether the model is about to call a tool or to reply in words."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...llm_backends import Token
from ..decoding.forks import WIDE_RANKS
from ..decoding.generate import new_transcript, peek, replayed, write
from ..decoding.score import read_along
from ..runtime.run import Run

_TAG_OF_A_CALL = re.compile(r"[<\[].*(tool|function).*[>\]]", re.IGNORECASE)


async def call_or_words(
    run: Run[Any], grammar: str, names: Sequence[str]
) -> tuple[float, Sequence[Token], bool]:
    """Returns the chance of a call, the tokens that words would begin with, and if greedy calls."""
    if run.chat.reply_header:
        return await _by_the_header(run)
    first_tokens = partial(peek, run, run.task["token_ids"], WIDE_RANKS)
    free, openers = await run.gather([first_tokens(), first_tokens(grammar)])
    chance = min(1.0, openers[0].allowed)
    opening = {token.id for token in openers if token.prob}
    if not run.chat.tool_calls:  # the model may know a format that its template does not show
        own = [t for t in free if _TAG_OF_A_CALL.fullmatch(run.tokenizer.decode([t.id]))]
        chance = min(1.0, chance + sum(token.prob for token in own if token.id not in opening))
        if free[0] in own:
            return chance, [], True
        opening |= {token.id for token in own}
    # A call may begin as JSON or a list does, so only the tokens after the first can tell.
    if free[0].id in opening and (begun := await _begun_words(run, free[0], names)):
        return chance * (1 - begun[-1].prob), begun, False
    word = next((token for token in free if token.prob and token.id not in opening), None)
    return chance, [word] if word else [], free[0].id in opening


async def _begun_words(run: Run[Any], first: Token, names: Sequence[str]) -> list[Token]:
    """Returns the greedy reply up to the token that shows it to be no call; nothing for a call."""
    text = replayed(new_transcript(run, [], run.settings.max_new_tokens), [first])

    def is_a_call() -> bool | None:
        return run.chat.calls.is_a_call(text.text, names)

    if is_a_call() is None:
        quiet = run.quiet.unrecorded
        await write(quiet, text, {"part": "trunk"}, pause=lambda: is_a_call() is not None)
    return text.tokens if is_a_call() is False else []


async def _by_the_header(run: Run[Any]) -> tuple[float, Sequence[Token], bool]:
    """Takes anything but the header for a call, which a model may begin in more than one way."""
    ids = run.tokenizer.encode(run.chat.reply_header, verbatim=True)
    steps = await read_along(run, run.task["token_ids"], ids)
    chance = 1 - math.prod(prob or 0.0 for prob, _ in steps[: len(ids)])
    return chance, [Token(id, 1.0, 1.0) for id in ids], chance > 0.5
