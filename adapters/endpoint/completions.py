"""POST /v1/completions: a prompt is continued as it is, with no chat template."""

import json
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from pydantic import Field, StrictInt, field_validator

from ...graphs import ReasoningGraph
from ...nodes.decoding.generate import write
from ...nodes.decoding.transcript import Transcript
from ...nodes.prompt.encode import encode_verbatim, room_after
from ...nodes.runtime.settings import Settings
from ...nodes.runtime.state import Steering
from ..stream_filter import CONTENT
from . import limits
from .errors import ApiError
from .exchange import DONE, Exchange, data
from .logprobs import UNKNOWN, TokenLogprob, offsets_in, plain_run, read_steps, step_of
from .reply import Piece, Progress, Reply, run_graph
from .request import ApiRequest, Ranks

_Prompt = str | list[StrictInt]


class CompletionRequest(ApiRequest):
    """The body of POST /v1/completions."""

    prompt: list[_Prompt] = Field(min_length=1, max_length=limits.MAX_PROMPTS)
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    echo: bool | None = None
    logprobs: Ranks | None = None

    @property
    def ranks(self) -> int | None:
        return self.logprobs

    @field_validator("prompt", mode="before")
    @classmethod
    def _accept_one(cls, prompt: object) -> object:
        match prompt:
            case str() | [int(), *_]:
                return [prompt]
        return prompt


class Completions(Exchange):
    prompt_field = "prompt"

    def __init__(self, graph: ReasoningGraph[Any], asked: CompletionRequest) -> None:
        if asked.max_tokens == 0 and not asked.echo:
            raise ApiError("max_tokens can be 0 only with echo.", param="max_tokens")
        if getattr(asked, "tools", None):
            raise ApiError("Tools need a conversation, and a prompt is none.", param="tools")
        # One path needs no answer to be drawn out of it for a vote.
        is_alone = getattr(graph.settings, "k", None) == 1
        defaults = {"reply": "own", **({"answer_format": "text"} if is_alone else {})}
        tokenizer = graph.backend.load_tokenizer()
        prompts = [
            encode_verbatim("prompt" if isinstance(one, str) else "prompt_ids", one, tokenizer)
            for one in asked.prompt
        ]
        echoed = sum(len(ids) for _, ids in prompts) if asked.echo else 0
        each, steering = asked.applied_to(graph, defaults, prompts=len(prompts), echoed=echoed)
        jobs = [
            partial(_job, graph, asked, *one, settings, steering)
            for one in prompts
            for settings in each
        ]
        super().__init__(asked, jobs, "cmpl-")

    def whole(self, replies: Sequence[Reply]) -> str:
        choices = [
            _choice(index, reply.content, reply) | dict(reply.verdict if index else {})
            for index, reply in enumerate(replies)
        ]
        return self._json(choices, usage=self.usage(replies), **replies[0].verdict)

    def go_on(self, index: int, piece: Piece) -> list[str]:
        return [data(self._json([_choice(index, piece.text)]))]

    def finish(self, index: int, reply: Reply) -> list[str]:
        return [data(self._json([_choice(index, "", reply)], **reply.verdict))]

    def close(self, replies: Sequence[Reply]) -> list[str]:
        return [*[data(self._json([], usage=self.usage(replies)))] * self.asked.wants_usage, DONE]

    def _json(self, choices: list[dict[str, Any]], **fields: object) -> str:
        # The client's own type allows none of the nulls that OpenAI sends here.
        head = {"id": self.id, "created": self.created, "model": self.asked.model}
        return json.dumps({**head, "object": "text_completion", "choices": choices, **fields})


async def _job(
    graph: ReasoningGraph[Any],
    asked: CompletionRequest,
    text: str,
    ids: list[int],
    settings: Settings,
    steering: Steering,
) -> Progress:
    if asked.echo:
        reply = await _echoed(graph, asked, text, ids, settings)
        yield Piece(CONTENT, reply.content)
        yield reply
        return
    options = {"is_streamed": bool(asked.stream), "top_logprobs": asked.logprobs}
    given = {"prompt_ids": ids}
    async with aclosing(run_graph(graph, given, settings, steering, **options)) as progress:
        async for item in progress:
            yield item


async def _echoed(
    graph: ReasoningGraph[Any],
    asked: CompletionRequest,
    text: str,
    ids: list[int],
    settings: Settings,
) -> Reply:
    """Scores a prompt. What follows it is greedy, since its client counts on one token a step."""
    run, steps = await plain_run(graph), None
    if not ids:
        raise ValueError("The prompt is empty.")
    room = room_after(len(ids), run.tokenizer)
    more = Transcript(
        run.tokenizer, ids, max_tokens=min(settings.token_limit, room), stop=settings.stop
    )
    if asked.max_tokens != 0:
        await write(run, more, {"part": "reasoning"})
    if asked.logprobs is not None:
        steps = [await run.call(step_of, run.tokenizer, ids[0], None)]
        whole = [*ids[1:], *(token.id for token in more.received)]
        async with aclosing(read_steps(run, ids[:1], whole, asked.logprobs)) as read:
            async for step in read:
                if step.logprob == UNKNOWN:
                    raise ApiError(
                        "The model's server reports no probability for one of the prompt's tokens.",
                        param="echo",
                    )
                steps.append(step)
    return Reply(
        content=text + more.text,
        finish_reason=more.finish_reason or "length",
        prompt_tokens=len(ids),
        generated_tokens=len(more.received),
        steps=steps,
    )


def _choice(index: int, text: str, reply: Reply | None = None) -> dict[str, Any]:
    steps = _columns(reply.steps, reply.content) if reply and reply.steps is not None else None
    return {
        "index": index,
        "text": text,
        "logprobs": steps,
        "finish_reason": reply and reply.finish_reason,
    }


def _columns(steps: Sequence[TokenLogprob], text: str) -> dict[str, list[Any]]:
    def likeliest(step: TokenLogprob) -> dict[str, float]:
        # Of tokens that read alike, the likeliest comes last and stays.
        return {one.token: one.logprob for one in [step, *reversed(step.top_logprobs)]}

    return {
        "tokens": [step.token for step in steps],
        "token_logprobs": [None if s.logprob == UNKNOWN else s.logprob for s in steps],
        "top_logprobs": [None if s.logprob == UNKNOWN else likeliest(s) for s in steps],
        "text_offset": offsets_in(text, steps),
    }
