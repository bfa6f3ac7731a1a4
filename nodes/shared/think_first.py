"""Has a thinking model think once, before any answer but a short one is searched."""

from dataclasses import replace
from typing import Any

from ..decoding.early_exit import exits_early, think_until_sure
from ..decoding.generate import new_transcript, record, write
from ..decoding.thinking import closing
from ..decoding.transcript import Transcript
from ..formats import format_of
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import PreparedTask


async def think_first(run: Run[Any]) -> PreparedTask:
    """Returns a task whose prompt ends after a greedy thought, which stops at a sure answer."""
    form, label = format_of(run.task), Label(path=[1], part="thinking")
    thought = new_transcript(run, [], run.settings.token_limit, stop=[run.chat.close_thinking])

    async def is_sure() -> bool:
        closed = replace(run.quiet.unrecorded, task=_after(run, thought))
        [start, *_] = await form.starts(closed, is_greedy=True)
        chance, tokens = await form.trial(closed, start, run.settings.early_exit)
        thought.discarded += tokens
        return chance >= run.settings.early_exit

    if exits_early(run) and form.must_be_whole:
        await think_until_sure(run, thought, label, is_sure)
        record(run, "thinking", thought.context, thought.tokens)
    else:
        await write(run, thought, label)
    task = _after(run, thought)
    return {**task, "discarded_tokens": thought.discarded} if thought.discarded else task


def _after(run: Run[Any], thought: Transcript) -> PreparedTask:
    ids = thought.token_ids[: thought.boundaries[-1]]
    # The closing has its own line break.
    while ids and run.chat.spacing[1] and run.tokenizer.decode(ids[-1:]).isspace():
        ids.pop()
    prompt = run.task["token_ids"] + ids + closing(run, [])
    return {**run.task, "thinking": False, "thought": ids, "token_ids": prompt}
