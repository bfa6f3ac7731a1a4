"""Scripted models, and stand-ins that the graph tests share."""

import asyncio
import zlib

import pytest
from langchain_core.embeddings import Embeddings

from backtrail.llm_backends import ScriptedBackend

END = ScriptedBackend.END
ASKED = " So the answer is:"

# Rank 1 has a valley at " plays", so " Miller" is also replaced by " Trier". Rank 2 has none.
VALLEY = {
    "A:": {" Von": 0.6, " No": 0.3, " Maybe": 0.1},
    " Von": {" Miller": 0.5, " Trier": 0.4},
    " Miller": {" plays": 0.15, " is": 0.1},
    " plays": {" hockey": 0.7, " ball": 0.1},
    " Trier": " directs",
    f" hockey{ASKED}": {" yes": 0.7, " no": 0.2},
    f" directs{ASKED}": {" no": 0.6, " yes": 0.2},
    f" No{ASKED}": {" no": 0.9, " yes": 0.1},
}

# Round 1 answers 4. Every round that follows a summary answers 5.
SUM_UP = "|sum:"
RETRY = {
    "A:": " a\n\n",
    " a\n\n": "b\n\n",
    "b\n\n": "c",
    f"c{ASKED}": " 4",
    f"c{SUM_UP}": " tried abc",
    "]": "d\n\n",
    "d\n\n": "e",
    f"e{ASKED}": " 5",
    f"e{SUM_UP}": " tried de",
}
RETRY_SETTINGS = {"summary_prompt": SUM_UP, "summary_template": "[{summary}]", "traceback": "start"}


class Recording(ScriptedBackend):
    """Keeps each request, and the text of its context."""

    def __init__(self, script, **options):
        super().__init__(script, **options)
        self.requests = []

    def stream(self, request):
        self.requests.append(request)
        return super().stream(request)

    @property
    def contexts(self):
        return [self.load_tokenizer().decode(request.context) for request in self.requests]


class Vectors(Embeddings):
    """The given vectors. Any other text is all but orthogonal to the rest."""

    def __init__(self, vectors=None):
        self.vectors = vectors or {}

    def embed_query(self, text):
        bits = zlib.crc32(text.encode())
        return self.vectors.get(text) or [1.0 if bits >> i & 1 else -1.0 for i in range(32)]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def invoke(graph, *args, **options):
    return graph.invoke(*args, **options)


def ainvoke(graph, *args, **options):
    return asyncio.run(graph.ainvoke(*args, **options))


both_ways = pytest.mark.parametrize("call", [invoke, ainvoke])


def decoded(result):
    """A result without the record of how it was asked for."""
    return {key: value for key, value in result.items() if key != "prepared_task"}


def thread(name="one"):
    return {"configurable": {"thread_id": name}}


def says(ending, *tokens):
    """A script in which `tokens` follow `ending`, each with certainty."""
    return {ending + "".join(tokens[:index]): token for index, token in enumerate(tokens)}
