"""Chooses the examples that a prompt shows: all of a few, or those nearest to the question."""

from langchain_core.embeddings import Embeddings

from ...llm_backends.auxiliary.embeddings import kept_vectors, unit_vectors
from ..runtime.settings import Settings, Shot


def nearest_examples(
    question: str, settings: Settings, embeddings: Embeddings | None
) -> tuple[Shot, ...]:
    """Returns up to `max_examples`. A choice among more ends with the nearest. It may block."""
    if len(settings.examples) <= settings.max_examples:
        return settings.examples
    if not settings.max_examples:
        return ()
    known = kept_vectors([example.question for example in settings.examples], embeddings)
    order = (known @ -unit_vectors([question], embeddings)[0]).argsort(kind="stable")
    nearest = dict[Shot, None]()  # an example that is given twice takes one place
    for index in order:
        nearest[settings.examples[index]] = None
        if len(nearest) == settings.max_examples:
            break
    return tuple(reversed(nearest))
