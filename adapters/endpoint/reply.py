"""Runs a graph for one reply, and reports its text as that becomes certain."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage

from ...graphs import ReasoningGraph
from ...nodes.formats import CutOffError
from ...nodes.recroll.finish import own_text
from ...nodes.runtime.run import steered
from ...nodes.runtime.settings import Settings
from ...nodes.runtime.state import Steering
from ...nodes.shared.output import VERDICT, reply_in
from ...nodes.sources.index import Sources
from ...nodes.voting.candidate import candidates_of, winner_of
from ..stream_filter import CONTENT, REASONING, STREAM_MODES, StreamFilter
from .logprobs import TokenLogprob, steps_of_reply


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A finished reply, in no route's shape yet."""

    content: str
    finish_reason: str
    prompt_tokens: int
    generated_tokens: int
    reasoning: str = ""
    reasoning_tokens: int = 0
    """Those of `reasoning`. Other paths and rounds count only in `generated_tokens`."""
    calls: Sequence[Mapping[str, Any]] = ()
    verdict: Mapping[str, Any] = field(default_factory=dict)
    steps: Sequence[TokenLogprob] | None = None
    """The log probabilities of its tokens, if they were asked for."""


@dataclass(frozen=True)
class Piece:
    """More of a reply's `content` or `reasoning_content`."""

    part: str
    text: str


Progress = AsyncGenerator[Piece | int | Reply, None]
"""Pieces, counts of the characters that have been decoded, and at last the reply."""


async def run_graph(
    graph: ReasoningGraph[Any],
    given: Mapping[str, Any],
    settings: Settings,
    steering: Steering,
    *,
    is_streamed: bool,
    top_logprobs: int | None,
) -> Progress:
    text, message = StreamFilter(graph, settings), None
    run: Any = graph.astream(
        given,
        steered(steering),
        context=settings,
        stream_mode=STREAM_MODES if is_streamed else ["values"],
    )
    try:
        async with aclosing(run):
            async for mode, item in run:
                new = text.add(mode, item)
                if "messages" not in given:
                    new.pop(REASONING, None)
                # Until the input has been read, a failure can still get its HTTP status.
                if mode == "custom" or "task" in text.state:
                    yield Piece(*new.popitem()) if new else text.characters
    except CutOffError as error:
        if (message := error.reply) is None:  # from a completion, or a graph inside this one
            raise
    state = text.state
    if "messages" in given:
        reply = await asyncio.to_thread(_of_message, graph, message or reply_in(state))
    else:
        reply = await asyncio.to_thread(_of_completion, graph, given["prompt_ids"], state)
    if settings.system_prompt or settings.user_prompt or settings.examples:
        reply["verdict"] = await asyncio.to_thread(_for_the_client, reply["verdict"], given)
    for part, rest in text.rest(reply["content"], reply.get("reasoning", "")).items():
        yield Piece(part, rest)
    if top_logprobs is not None and not reply.get("calls"):
        reply["steps"] = await steps_of_reply(
            graph, given, state, reply[CONTENT], reply.get("reasoning", ""), top_logprobs
        )
    yield Reply(**reply)


def _for_the_client(verdict: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps the alternatives and sources that the client sent. Others may hold our own prompt."""
    sent = Sources(tuple(message.text for message in given["messages"]))

    def kept(field: Mapping[str, Any]) -> dict[str, Any]:
        others = [one for one in field["alternatives"] if sent.find(one["value"])]
        source = None if field["message"] is None else field["source"]
        return {**field, "alternatives": others, "source": source}

    return {
        **verdict,
        "fields": {name: kept(one) for name, one in verdict.get("fields", {}).items()},
    }


def _of_message(graph: ReasoningGraph[Any], message: AIMessage) -> dict[str, Any]:
    usage, metadata = message.usage_metadata, message.response_metadata
    assert usage
    reasoning = message.additional_kwargs.get("reasoning_content", "")
    thought = graph.backend.load_tokenizer().encode(reasoning) if reasoning else []
    return {
        "content": str(message.text),
        "reasoning": reasoning,
        # Encoded anew, a text can take more tokens than the model wrote it in.
        "reasoning_tokens": min(len(thought), usage["output_tokens"]),
        "calls": message.tool_calls,
        "finish_reason": metadata["finish_reason"],
        "prompt_tokens": usage["input_tokens"],
        "generated_tokens": usage["output_tokens"],
        "verdict": {key: metadata[key] for key in VERDICT if key in metadata},
    }


def _of_completion(
    graph: ReasoningGraph[Any], prompt: Sequence[int], state: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns all that follows the prompt, thinking included."""
    task, text = state["task"], state["reasoning"]
    winner = winner_of(state).record
    text = own_text(text, winner, candidates_of(state))
    before = graph.backend.load_tokenizer().decode(task["token_ids"][len(prompt) :])
    whole = before + (state["answer"] if "thought" in task else text)
    is_alone = state["answer_format"] == "short" and task["context"].get("reply") == "answer"
    return {
        "content": state["answer"] if is_alone else whole,
        "finish_reason": winner["finish_reason"],
        "prompt_tokens": len(prompt),
        "generated_tokens": state["usage"]["generated_tokens"],
        "verdict": {key: state[key] for key in VERDICT},
    }
