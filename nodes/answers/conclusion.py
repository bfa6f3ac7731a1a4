"""Builds the output that every method ends with."""

import uuid
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from ..runtime.run import Run
from ..runtime.settings import Settings
from ..runtime.state import PreparedTask, Update, Usage
from .formats import CutOffError, format_of

_METADATA = ("answer", "confidence", "probability", "abstained", "answer_format")


def conclude(
    run: Run[Any],
    task: PreparedTask,
    *,
    decoded_by: str,
    algorithm: str,
    answer: str,
    confidence: float,
    probability: float | None,
    written: str,
    is_cut_off: bool,
    generated_tokens: int,
) -> Update:
    """Builds the output that all methods share, with a reply if the input was messages.

    `written` is the text that gave the answer. It raises if a call or an object is not whole.
    """
    form, thought = format_of(task), task.get("thought", [])
    if form.is_missing(answer, written, is_cut_off):
        raise CutOffError(
            f"The model did not finish its answer within max_new_tokens="
            f"{run.settings.max_new_tokens}. Raise that, or bound the schema's strings, numbers "
            f"and arrays. It began {written[:200]!r}."
        )
    usage = Usage(
        prompt_tokens=len(task["token_ids"]) - len(thought),
        generated_tokens=generated_tokens + len(thought),
    )
    thinking, reply = run.tokenizer.decode(thought) if thought else "", written
    reasoning = thinking or written
    if task["thinking"]:
        thinking, _, reply = written.partition(run.chat.close_thinking)
        reply = run.chat.without_thinking_tags(reply)
        answer = run.chat.after_thinking(answer).strip()  # without an answer, it is the whole text
    output = {
        "answer": answer,
        "confidence": confidence,
        "probability": probability,
        "abstained": abstains(run.settings, probability),
        "reasoning": reasoning,
        **form.outputs(run, task, answer, written),
        "answer_format": form.name,
        "usage": usage,
        "decoded_by": decoded_by,
        "algorithm": algorithm,
    }
    if not task["from_messages"]:
        return output
    text, reasoning = form.render(run, answer, reply)
    hidden = "\n\n".join(filter(None, [thinking.strip(), reasoning.strip()]))
    reason = "length" if is_cut_off and not form.follows_reasoning else "stop"
    return {**output, "messages": [_reply(text, hidden, reason, output)]}


def abstains(settings: Settings, probability: float | None) -> bool:
    return probability is not None and probability < (settings.min_probability or 0)


def _reply(text: str, reasoning: str, finish_reason: str, output: Mapping[str, Any]) -> AIMessage:
    usage, calls = output["usage"], output["tool_calls"]
    return AIMessage(
        text,
        # The messages stream tells by the id that a parent passing the reply on is no new message.
        id=str(uuid.uuid4()),
        tool_calls=calls,
        # LangChain shows this as a reasoning block, and `content` stays a string.
        additional_kwargs={"reasoning_content": reasoning} if reasoning else {},
        response_metadata={
            **{key: output[key] for key in _METADATA},
            "finish_reason": "tool_calls" if calls else finish_reason,
        },
        usage_metadata={
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["generated_tokens"],
            "total_tokens": usage["prompt_tokens"] + usage["generated_tokens"],
        },
    )
