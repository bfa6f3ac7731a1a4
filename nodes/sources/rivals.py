"""Says which spans may compete with the model's own value. It needs no model."""

from typing import Any

from ..runtime.run import Run
from ..text.extraction import Span
from ..text.unicode import BROKEN
from ..text.words import DATE, WORD
from .index import Sources, sources_of

_WORDS_OF_PROSE = 3


def spans_from(run: Run[Any]) -> Sources:
    """Returns the sources to take spans from. The settings' prompts are instructions, or secret."""
    prompts = (run.settings.system_prompt, run.settings.user_prompt)
    texts = run.task.get("sources") or [run.task["question"]]
    return sources_of({"sources": [text for text in texts if text not in prompts] or [""]})


def is_whole(span: Span, sources: Sources) -> bool:
    """Refuses a span that has a part of a number, or that is not as it would be typed."""
    return not (sources.splits_a_number(span) or BROKEN.search(sources.text, *span))


def is_of_its_kind(value: object, own: object) -> bool:
    """Tells whether a value could replace the model's `own`. A sentence of the request cannot."""
    text, own_text = str(value), str(own)
    if value is None or text == own_text:
        return True
    if DATE.fullmatch(own_text):
        return bool(DATE.search(text))
    added = [w for w in WORD.findall(text) if w.isalpha() and w.islower() and w not in own_text]
    # A name in an address's place would hide that the address is made up.
    return len(added) < _WORDS_OF_PROSE and ("@" in text or "@" not in own_text)
