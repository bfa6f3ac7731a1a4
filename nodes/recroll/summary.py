"""Asks for a summary, fits it to its room, and makes a segment of it."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from langchain_core.language_models import BaseChatModel

from ...llm_backends.templates.chat_format import USUAL_FORMAT
from ..decoding import thinking
from ..decoding.generate import derive_seed, new_transcript, write
from ..runtime.events import Label
from ..text import english
from .settings import SUMMARY_PLACEHOLDER
from .state import RecRollState, TraceSegment, trace_ids, trace_text
from .strategies import RecRollRun, temperature_of

# After a partial rollback, the request quotes the start of the part that is to be summarised.
_MAX_QUOTE_TOKENS = 12
_SENTENCE_END = re.compile(r".*(?:[.!?](?=\s)|[\u3002\uff01\uff1f]|\S(?=\s*\n))", re.DOTALL)


async def write_summary(
    state: RecRollState, run: RecRollRun, keep: int, message: str, *, of_progress: bool = False
) -> tuple[str, int]:
    """Has the model summarise the segments after the first `keep`, and counts what it generated.

    A summary of progress is written inside the thought: outside, the model begins a whole reply.
    """
    trace = state["trace"]
    written, settings = trace_ids(trace), run.settings
    quote = opening_words(run, trace[keep:]) if keep else ""
    request = _request(run, run.tokenizer.encode(quote), run.tokenizer.encode(message))
    summary = new_transcript(
        run,
        written + ([] if of_progress else thinking.closing(run, written)) + request,
        settings.max_summary_tokens,
        stop=[run.chat.open_thinking, run.chat.close_thinking] if run.task["thinking"] else [],
    )
    label: Label = {"round": state["round"], "part": "summary"}
    seed = derive_seed(settings.seed, state["round"], "feedback")
    temperature = temperature_of(settings, is_greedy=of_progress)
    await write(run, summary, label, temperature=temperature, seed=seed)
    text = _whole_sentences(summary.text) if summary.finish_reason == "length" else summary.text
    return text.strip(), len(summary.tokens)


async def ask_for_summary(
    state: RecRollState, run: RecRollRun, keep: int, chat_model: BaseChatModel, message: str
) -> str:
    trace = state["trace"]
    prompt = english.SUMMARY_REQUEST.format(
        question=run.task["question"],
        kept=trace_text(trace[:keep]).strip() or "(none)",
        removed=trace_text(trace[keep:]).strip() or "(none)",
        checked=english.SUMMARY_CHECK.format(message) if message else "",
        words=max(1, run.settings.max_summary_tokens // 2),
    )
    return USUAL_FORMAT.after_thinking((await run.invoke(chat_model, prompt)).text).strip()


def removed_text(state: RecRollState, keep: int) -> str:
    """Returns the text after the first `keep` segments, with summaries out of their template."""
    summaries = {frame["position"]: frame["text"] + "\n" for frame in state["stack"]}
    texts = [summaries.get(index, segment["text"]) for index, segment in enumerate(state["trace"])]
    return "".join(texts[keep:]).strip()


def fit(run: RecRollRun, text: str, *, keep_end: bool = False) -> str:
    """Cuts `text` down to a summary's room, in whole sentences where there are any."""

    def part(length: int) -> str:
        return text[len(text) - length :] if keep_end else text[:length]

    def is_too_long(text: str) -> bool:
        return len(summary_segment(run, text)["token_ids"]) > room

    room = summary_room(run)
    if not is_too_long(text):
        return text
    length = bisect_left(range(len(text)), True, key=lambda length: is_too_long(part(length)))
    text = part(length - 1)
    if keep_end:
        text = re.sub(r"^.*?(?:[.!?]\s|\n)(?=\s*\S)", "", text, count=1).strip()
    else:
        text = _whole_sentences(text).strip()
    while is_too_long(text):  # a shorter text can take more tokens
        text = part(len(text) - 1).strip()
    return text


def summary_segment(run: RecRollRun, summary: str) -> TraceSegment:
    """Puts a summary in its template, as a segment. A blank one leaves the segment empty."""
    if run.task["thinking"]:
        summary = run.chat.without_thinking_tags(summary)
    template = run.settings.summary_template if summary.strip() else ""
    text = template.replace(SUMMARY_PLACEHOLDER, summary)
    return TraceSegment(text=text, is_summary=True, token_ids=run.tokenizer.encode(text), probs=[])


def opening_words(run: RecRollRun, segments: Sequence[TraceSegment]) -> str:
    text = run.tokenizer.decode(trace_ids(segments)[:_MAX_QUOTE_TOKENS])
    text = run.chat.without_thinking_tags(text).replace("\ufffd", "")
    return " ".join(text.split())


def summary_room(run: RecRollRun) -> int:
    """Counts the most tokens in a segment that a built-in strategy makes."""
    around = run.settings.summary_template.split(SUMMARY_PLACEHOLDER)
    return sum(len(run.tokenizer.encode(part)) for part in around) + run.settings.max_summary_tokens


def request_room(run: RecRollRun, *, partial: bool, informed: bool) -> int:
    """Counts the most tokens that the request and the summary add to the context."""
    limit = run.settings.max_summary_tokens
    return len(_request(run, [0] * _MAX_QUOTE_TOKENS * partial, [0] * limit * informed)) + limit


def _request(run: RecRollRun, quote: Sequence[int], message: Sequence[int]) -> list[int]:
    """Encodes the request for a summary part by part, so that its longest length is known."""
    encode, ids = run.tokenizer.encode, list[int]()
    for frame, filling, limit in (
        (english.SUMMARY_CHECK, message, run.settings.max_summary_tokens),
        (english.SUMMARY_POINTER, quote, _MAX_QUOTE_TOKENS),
    ):
        if filling:
            before, after = frame.split("{}")
            ids += [*encode(before), *filling[:limit], *encode(after)]
    return ids + encode(run.settings.summary_prompt)


def _whole_sentences(text: str) -> str:
    """Drops a last sentence that was cut off, unless no word precedes it."""
    match = _SENTENCE_END.match(text.lstrip() + " " * (not re.search(r"\d\.$", text)))
    return match[0] if match and any(map(str.isalpha, match[0])) else text
