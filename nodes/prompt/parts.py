"""Splits a document that is too long for the window into parts, which share one prompt.

The request may stand before the document or after it, so every part keeps the document's first
and last paragraph.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from ...llm_backends import Tokenizer
from ...llm_backends.templates.chat_format import Turn
from ..decoding import thinking
from ..decoding.forks import shared_length
from ..decoding.transcript import spelt
from ..runtime.run import Run
from ..runtime.state import Parts, PreparedTask
from .encode import MAX_CHARACTERS, PromptTooLongError, encode_input

MAX_PARTS = 512
# A small model overlooks more in a longer text, and attention costs more.
_MIN_PART_TOKENS, _MAX_PART_TOKENS = 64, 2048
# The ends of a paragraph or page, a line, a sentence and a word, in the order of preference.
_BOUNDARIES = tuple(
    map(re.compile, (r"(?:\n[^\S\n]*\n|\f)\s*", r"\n", r"[.!?:]\s+|[\u3002\uff01\uff1f]", r"\s+"))
)


def encode_in_parts(
    state: Mapping[str, Any], run: Run[Any], passages: list[str] | None, is_question: bool
) -> PreparedTask | None:
    """Returns a task whose prompt lacks the middle of its longest turn, which is in `parts`.

    Returns None if the rest of the prompt is what fills the window. The model does not think
    first, since it would have to for every part. It may block.
    """
    tokenizer, limit, cut = run.tokenizer, run.settings.max_new_tokens, list[str]()
    arguments = {**run.settings.template_args, "enable_thinking": False}
    run = replace(run, settings=run.settings.model_copy(update={"template_args": arguments}))

    def encoded(stand_in: str) -> PreparedTask:
        def shortened(turns: list[Turn]) -> list[Turn]:
            told = (turn for turn in turns if turn["role"] != "assistant")
            longest = max(told, key=lambda turn: len(turn["content"]))
            if (length := len(longest["content"])) > MAX_CHARACTERS:
                raise PromptTooLongError(
                    f"The document is too long: it has {length} characters, and the limit is "
                    f"{MAX_CHARACTERS}."
                )
            cut[:] = _ends_apart(longest["content"], tokenizer)
            longest["content"] = cut[0] + stand_in + cut[2]
            return turns

        task, _ = encode_input(state, run, passages, is_question, shortened)
        task["token_ids"] += thinking.skipping(run, task["token_ids"])
        return task

    # The parts go where two prompts differ.
    task, other = encoded("0"), encoded("1")["token_ids"]
    ids, (head, middle, tail) = task["token_ids"], cut
    gap = [shared_length(ids, other), len(ids) - shared_length(ids[::-1], other[::-1])]
    free = tokenizer.context_window - len(ids)
    # As JSON, a list may take three times the tokens of its text.
    size = min(_MAX_PART_TOKENS, free // 4 if limit is None else free - limit)
    if size < _MIN_PART_TOKENS:
        return None
    texts = list(islice(split(middle, size, tokenizer), MAX_PARTS + 1))
    if len(texts) > MAX_PARTS:
        raise PromptTooLongError(
            f"The document is too long: it needs more than {MAX_PARTS} parts of {size} tokens. "
            f"The model's context window holds {tokenizer.context_window}."
        )
    if len(texts) * size < len(ids):
        return None
    whole = head + middle + tail
    others = [one for one in task.get("sources", []) if one not in whole]
    tokens = sum(len(ids) + len(spelt(tokenizer, text)) for text in texts)
    parts = Parts(
        head=head, texts=texts, tail=tail, others=others, gap=gap, size=size, tokens=tokens
    )
    return {**task, "thinking": False, "parts": parts}


def task_of_part(task: PreparedTask, text: str, tokenizer: Tokenizer) -> PreparedTask:
    """Returns the task of reading `text` in place of the document's middle. It may block."""
    own: Any = {key: value for key, value in task.items() if key not in ("passages", "origins")}
    parts, ids = own.pop("parts"), task["token_ids"]
    (start, end), ends = parts["gap"], parts["head"] + parts["tail"]
    own["token_ids"] = [*ids[:start], *spelt(tokenizer, text), *ids[end:]]
    if "before_schema" in own:
        own["before_schema"] += len(own["token_ids"]) - len(ids)
    sources = [parts["head"] + text + parts["tail"], *parts["others"]]
    question = task["question"] if task["question"] in parts["others"] else ends
    return own | {"question": question, "sources": sources}


def split(text: str, size: int, tokenizer: Tokenizer) -> Iterator[str]:
    """Yields pieces of at most `size` tokens that add up to the text, cut where it best breaks."""
    start = 0
    while start < len(text):
        piece = text[start : start + 8 * size]
        while len(piece) > 1 and (count := len(spelt(tokenizer, piece))) > size:
            piece = piece[: max(1, len(piece) * size // count)]
        if start + len(piece) < len(text):
            ends = ([found.end() for found in kind.finditer(piece)] for kind in _BOUNDARIES)
            late = (places[-1] for places in ends if places and places[-1] > len(piece) // 2)
            piece = piece[: next(late, None)]
        start += len(piece)
        yield piece


def _ends_apart(text: str, tokenizer: Tokenizer) -> tuple[str, str, str]:
    """Splits off the first and the last paragraph, or else line or sentence, if they are short."""
    text = text.strip()
    most = min(_MAX_PART_TOKENS // 2, tokenizer.context_window // 8, len(text) // 3)  # characters
    firsts = (kind.search(text, 0, most) for kind in _BOUNDARIES[:-1])
    start = next((found.end() for found in firsts if found), 0)
    lasts = ([*kind.finditer(text, len(text) - most, len(text) - 1)] for kind in _BOUNDARIES[:-1])
    end = next((found[-1].start() for found in lasts if found), len(text))
    return text[:start], text[start:end], text[end:]
