"""Writes a round of any kind of answer but a short one, without repeating a rejected answer."""

from dataclasses import replace

from ..answers.answer import Reasoning
from ..answers.formats import Start, format_of
from ..decoding.choices import RANKS, other_choices
from ..decoding.transcript import Transcript
from ..decoding.writing import write
from ..runtime.events import Label
from .state import RecRollState
from .strategies import RecRollRun, temperature_of
from .trace.segments import trace_ids

_FORKS_TRIED = 3


async def write_whole(
    state: RecRollState, run: RecRollRun, label: Label, seed: int
) -> tuple[Transcript, float, int]:
    """Returns the round's text, its probability, and the tokens generated. The first is greedy."""
    task, after = state["task"], trace_ids(state["trace"])
    form = format_of(task)
    rejected = [
        played["answer"]
        for played in state["history"]
        if played["verdict"] and played["verdict"]["score"] < 1
    ]
    starts = await form.starts(run, task, after, is_greedy=False)
    if rejected:  # after a tool's error, a small model would rather make up the result
        starts.sort(key=lambda start: not start.is_constrained)
    options = {"temperature": temperature_of(run.settings) if state["round"] else 0.0, "seed": seed}
    tried: list[tuple[Transcript, Start]] = []
    # Only the text that the round keeps goes to the stream.
    quiet = replace(run, emit=lambda event: None) if rejected else run
    while starts:
        start = starts.pop(0)
        text = await form.write(quiet, task, after, start, label, ranks=RANKS, **options)
        tried.append((text, start))
        answer = form.read(run, Reasoning(text.text, [], text.finish_reason == "length"))
        if not any(form.same(answer, earlier) for earlier in rejected):
            break
        if start.is_constrained and not start.tokens:
            forks = other_choices(text, 0.0)[:_FORKS_TRIED]
            starts[:0] = [replace(start, tokens=[*text.tokens[:i], token]) for i, _, token in forks]
    text, start = tried[-1]
    if rejected:
        await write(replace(run, calls=None), text, label)  # it has ended, so this only streams it
    return text, form.probability(text.probs, start), sum(len(one.tokens) for one, _ in tried)
