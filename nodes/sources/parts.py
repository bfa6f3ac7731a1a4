"""Reads a long document in parts, each as if it were the whole, and gives one object for them.

A part that lacks a value may still give one. So the model then reads the places of the parts'
values side by side, and that reading decides.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from ...llm_backends import Token
from ..decoding.generate import stream
from ..decoding.transcript import Transcript, spelt
from ..formats import Start, format_of
from ..formats.json import room_for_an_object, schema_of_reply
from ..formats.schema.faults import as_json
from ..prompt.parts import split, task_of_part
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.settings import changed
from ..runtime.state import Evidence, Parts
from ..text import Span
from .fields import ground
from .index import CONTEXT_LENGTH
from .join import Reading, joined
from .offsets import words_since_name


async def read_in_parts(run: Run[Any], label: Label) -> tuple[Transcript, Evidence]:
    """Returns the joined object and its evidence, or else a part's text that is no valid object."""
    parts, spent = run.task.get("parts"), 0
    assert parts

    async def read(document: str) -> tuple[Transcript, Reading | None]:
        nonlocal spent
        own = await run.call(_run_of_part, run, document)
        form, start = format_of(own.task), Start(is_constrained=True)
        text, evidence = await ground(own, await form.write(own, start, label), start, label)
        spent += len(text.tokens) + text.discarded
        if text.finish_reason != "stop" or await run.call(form.misfit, own, text.text):
            return text, None
        leaves = await run.call(form.leaves, own, text.text)
        return text, await run.call(Reading, text.text, leaves, evidence, document, parts["tail"])

    readings, waiting = list[Reading](), [(text, True) for text in reversed(parts["texts"])]
    while waiting:
        document, may_halve = waiting.pop()
        text, reading = await read(document)
        if reading:
            readings.append(reading)
        elif may_halve:  # to skip it would lose its items unseen
            halves = await run.call(list, split(document, parts["size"] // 2 + 1, run.tokenizer))
            waiting += [(half, False) for half in reversed(halves)]
        else:
            text.discarded = spent - len(text.tokens)
            return text, {}
    excerpts = await run.call(_excerpts, run, parts, readings)
    final = (await read(excerpts))[1] if excerpts else None
    value, evidence = await run.call(joined, readings, final, schema_of_reply(run))
    tokens = [Token(id, 1.0, 1.0) for id in await run.call(spelt, run.tokenizer, as_json(value))]
    text = await run.call(Transcript.finished, run.tokenizer, run.task["token_ids"], tokens)
    text.discarded = max(0, spent - len(tokens))
    stream(run, text, label)
    return text, evidence


def _run_of_part(run: Run[Any], document: str) -> Run[Any]:
    task, settings = task_of_part(run.task, document, run.tokenizer), run.settings
    length = len(task["token_ids"])
    limit = room_for_an_object(length) if task.get("is_open_ended") else settings.token_limit
    limit = max(1, min(limit, run.tokenizer.context_window - length))
    return replace(run.quiet, task=task, settings=changed(settings, {"max_new_tokens": limit}))


def _excerpts(run: Run[Any], parts: Parts, readings: Sequence[Reading]) -> str:
    """Returns the text around each field's best places, as much of it as a part may hold."""
    by_field = defaultdict[str, list[tuple[Any, int, Span]]](list)
    for index, reading in enumerate(readings):
        for pointer, field in reading.fields_outside_lists().items():
            sources, spans = reading.sources, reading.sources.find_all(field["value"])
            if field["source"] and spans:
                gap, span = min((words_since_name(sources, one, pointer), one) for one in spans)
                by_field[pointer].append(((gap, -field["confidence"]), index, span))
    kept, room = defaultdict[int, list[Span]](list), parts["size"]
    for _, index, span in filter(None, chain(*zip_longest(*map(sorted, by_field.values())))):
        sources = readings[index].sources
        words = sources.words_between(span[0] - CONTEXT_LENGTH, span[1] + CONTEXT_LENGTH) or [span]
        start, end = min(words[0][0], span[0]), max(words[-1][1], span[1])
        if not any(first <= span[0] and span[1] <= last for first, last in kept[index]):
            if (room := room - len(spelt(run.tokenizer, f"{sources.text[start:end]}\n\n"))) < 0:
                break
            kept[index].append((start, end))
    places = ((index, span) for index in sorted(kept) for span in _merged(kept[index]))
    return "\n\n".join(readings[index].sources.text[slice(*span)] for index, span in places)


def _merged(spans: Sequence[Span]) -> list[Span]:
    """Sorts the spans, and joins those that overlap."""
    merged = list[Span]()
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged
