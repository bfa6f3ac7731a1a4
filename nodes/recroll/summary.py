"""Asking the model for a summary, and making a segment of any feedback."""

from collections.abc import Sequence

from ...llm_backends.protocol import check_token_ids
from ..writing import new_transcript
from .sampling import RecRollRun, sample
from .segments import trace_ids
from .settings import SUMMARY_PLACEHOLDER
from .state import RecRollState, TraceSegment

# After a partial rollback, the request quotes the start of the part that is to be summarised.
_QUOTE_OPENING = '\n\nI look back over the part that begins "'
_QUOTE_CLOSING = '...".'
_QUOTE_TOKENS = 12


async def write_summary(state: RecRollState, run: RecRollRun) -> tuple[str, int]:
    """The model's summary of the segments to be removed, and the tokens that it generated."""
    trace, kept = state["trace"], state["rollback_to"]
    quote = trace_ids(trace[kept:])[:_QUOTE_TOKENS] if kept else []
    while quote and run.tokenizer.decode(quote).endswith("\N{REPLACEMENT CHARACTER}"):
        quote.pop()
    after = trace_ids(trace) + _request(run, quote)
    summary = new_transcript(run, state["task"], after, run.settings.max_summary_tokens)
    await sample(run, summary, state["round"], "summary")
    # Encoded again inside the template, the text can take more tokens than were generated.
    text, room = summary.text.strip(), summary_room(run)
    while len(summary_segment(run, text)["token_ids"]) > room:
        text = text[:-1].rstrip()
    return text, len(summary.tokens)


def summary_segment(run: RecRollRun, feedback: str | Sequence[int]) -> TraceSegment:
    """Text goes into the template, unless it is blank. Token ids go in bare."""
    if isinstance(feedback, str):
        template = run.settings.summary_template if feedback.strip() else ""
        text = template.replace(SUMMARY_PLACEHOLDER, feedback)
        ids = run.tokenizer.encode(text)
    elif isinstance(feedback, list | tuple):
        check_token_ids(feedback, run.tokenizer, "The feedback")
        text, ids = run.tokenizer.decode(feedback), list(feedback)
    else:
        raise ValueError(f"feedback must return text or token ids, not {feedback!r}.")
    return TraceSegment(text=text, is_summary=True, token_ids=ids, probs=[])


def summary_room(run: RecRollRun) -> int:
    """The most tokens in a segment made from the model's summary."""
    around = run.settings.summary_template.split(SUMMARY_PLACEHOLDER)
    return sum(len(run.tokenizer.encode(part)) for part in around) + run.settings.max_summary_tokens


def request_room(run: RecRollRun, *, partial: bool) -> int:
    """The most tokens that `write_summary` adds to the context."""
    quote = [0] * _QUOTE_TOKENS if partial else []
    return len(_request(run, quote)) + run.settings.max_summary_tokens


def _request(run: RecRollRun, quote: list[int]) -> list[int]:
    encode = run.tokenizer.encode
    pointer = [*encode(_QUOTE_OPENING), *quote, *encode(_QUOTE_CLOSING)] if quote else []
    return pointer + encode(run.settings.summary_prompt)
