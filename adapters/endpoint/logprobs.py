"""Reads the model's log probabilities of a text's tokens."""

import asyncio
import math
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...graphs import ReasoningGraph
from ...llm_backends import Token, Tokenizer
from ...llm_backends.protocol import is_partial
from ...nodes.decoding.transcript import spelt
from ...nodes.runtime.run import Run

UNKNOWN = -9999.0
"""OpenAI's mark for a token that is too unlikely to be reported."""
_LEAST = 1e-45  # where float32 ends
_MAX_TOKENS_AT_ONCE = 256


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """One token of a text, with the likeliest ones at its place."""

    token: str
    logprob: float
    bytes: bytes
    top_logprobs: Sequence["TokenLogprob"] = ()

    def as_json(self) -> dict[str, Any]:
        return {**_alone(self), "top_logprobs": list(map(_alone, self.top_logprobs))}


def _alone(step: TokenLogprob) -> dict[str, Any]:
    return {"token": step.token, "logprob": step.logprob, "bytes": list(step.bytes)}


async def plain_run(graph: ReasoningGraph[Any]) -> Run[Any]:
    """Returns a run of the graph's model that belongs to no node."""
    tokenizer, no_task = await asyncio.to_thread(graph.backend.load_tokenizer), dict[Any, Any]()
    return Run(graph.backend, tokenizer, graph.settings, None, no_task, is_async=True)  # type: ignore[arg-type]


async def read_steps(
    run: Run[Any], context: Sequence[int], ids: Sequence[int], top: int
) -> AsyncGenerator[TokenLogprob, None]:
    """Scores `ids` after `context`, with the `top` likeliest tokens at each."""

    def step(token: Token) -> TokenLogprob:
        others = [step_of(run.tokenizer, one.id, one.prob) for one in token.alternatives]
        return step_of(run.tokenizer, token.id, token.prob or None, others)

    ranks = range(1, min(top, run.tokenizer.vocab_size) + 1)
    for start in range(0, len(ids), _MAX_TOKENS_AT_ONCE):
        part = ids[start : start + _MAX_TOKENS_AT_ONCE]
        tokens = await run.score([*context, *ids[:start]], part, ranks)
        for one in await run.call(list, map(step, tokens)):
            yield one


async def steps_of_reply(
    graph: ReasoningGraph[Any],
    given: Mapping[str, Any],
    state: Mapping[str, Any],
    content: str,
    reasoning: str,
    top: int,
) -> list[TokenLogprob]:
    """Scores a reply's text after its prompt and any thinking, whichever search wrote it."""
    run = await plain_run(graph)
    tokenizer, task = run.tokenizer, state["task"]
    context = given.get("prompt_ids") or task["token_ids"]
    if task["thinking"] and "messages" in given:
        context = context + tokenizer.encode(reasoning + run.chat.closing, verbatim=True)
    own = (
        p["token_ids"] for p in state.get("paths", []) if content in (p["text"], p["text"].strip())
    )
    ids = (next(own, None) or spelt(tokenizer, content)) if content else []
    return [step async for step in read_steps(run, context, ids, top)]


def step_of(
    tokenizer: Tokenizer, id: int, prob: float | None, others: Sequence[TokenLogprob] = ()
) -> TokenLogprob:
    """Describes a token. It may block."""
    # Alone, a token of SentencePiece's would lose its space.
    anchor = tokenizer.encode("a")
    text = tokenizer.decode([*anchor, id]).removeprefix(tokenizer.decode(anchor))
    logprob = UNKNOWN if prob is None else math.log(max(prob, _LEAST))
    spell = getattr(tokenizer, "token_bytes", None) if is_partial(id, tokenizer) else None
    return TokenLogprob(text, logprob, spell(id) if spell else text.encode(), others)


def offsets_in(text: str, steps: Sequence[TokenLogprob]) -> list[int]:
    """Returns the character of `text` in which each token begins.

    A token that the text leaves out, such as a BOS or an end token, takes no room.
    """
    spelt, place, offsets = text.encode(), 0, list[int]()
    characters = [index for index, one in enumerate(text) for _ in one.encode()] + [len(text)]
    for step in steps:
        offsets.append(characters[place])
        # The text may lack a first token's space, or a last one's.
        forms = (step.bytes, step.bytes.lstrip(), step.bytes.rstrip())
        own = next((form for form in forms if spelt.startswith(form, place)), b"")
        place += len(own)
    return offsets
