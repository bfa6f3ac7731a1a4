"""Of many `examples`, the prompt shows the nearest few."""

import math

import pytest
from pydantic import ValidationError

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends.auxiliary.embeddings import unit_vectors
from backtrail.nodes.runtime.settings import MAX_EXAMPLES
from support.scripts import Recording, Vectors, both_ways

SCRIPT = {"A:": {" 1": 1.0}, " 1": Recording.END}
SHOTS = [(f"q{n}", f"a{n}") for n in range(30)]
methods = pytest.mark.parametrize("create", [create_gcot, create_recroll])


class Dial(Vectors):
    """Puts "q7" and "near 7" at the same angle, and notes what it is asked."""

    def __init__(self):
        self.asked = []

    def embed_query(self, text):
        self.asked.append(text)
        angle = float(text.strip("qnear x")) / 10
        return [3 * math.cos(angle), 3 * math.sin(angle)]


def shown(backend):
    lines = backend.contexts[0].splitlines()
    return [line.split()[1] for line in lines if line.startswith("A: a")]


def context(**settings):
    return {"examples": SHOTS, "answer_format": "text", **settings}


@both_ways
@methods
@pytest.mark.parametrize(
    "kind",
    [{"answer_format": kind} for kind in ("text", "short", "code")]
    + [{"response_schema": {"type": "integer"}}],
)
def test_the_nearest_are_shown_and_the_very_nearest_last(call, create, kind):
    graph = create(backend := Recording(SCRIPT), embeddings=Dial())
    call(graph, {"question": "near 12.2"}, context=context(max_examples=3, **kind))
    assert shown(backend) == ["a11", "a13", "a12"]


@methods
def test_a_handful_is_shown_as_given_without_the_embedder(create):
    graph = create(backend := Recording(SCRIPT), embeddings=(dial := Dial()))
    graph.invoke({"question": "near 2"}, context=context(examples=SHOTS[:8]))
    assert (shown(backend), dial.asked) == ([answer for _, answer in SHOTS[:8]], [])


@pytest.mark.parametrize("settings", [GCoTSettings, RecRollSettings])
def test_the_papers_show_every_example(settings):
    assert settings.paper().max_examples == MAX_EXAMPLES


def test_each_example_is_embedded_once_and_shown_once():
    graph = create_gcot(backend := Recording(SCRIPT), embeddings=(dial := Dial()))
    twice = context(examples=SHOTS * 2, max_examples=2)
    graph.batch([{"question": "near 4.1"}] * 3, context=twice)
    graph.invoke({"question": "near 9"}, context=context(examples=[*SHOTS, ("q31", "a31")]))
    assert shown(backend) == ["a5", "a4"]
    assert sum(text.startswith("q") for text in dial.asked) == 31


def test_the_farthest_give_way_when_the_window_is_full():
    long = [(question + " x" * 40, answer) for question, answer in SHOTS]
    backend = Recording(SCRIPT, context_window=300)
    graph = create_gcot(backend, GCoTSettings(max_new_tokens=8), embeddings=Dial())
    graph.invoke({"question": "near 12.2"}, context=context(examples=long))
    assert shown(backend) == ["a13", "a12"]
    with pytest.raises(ValueError, match="too long"):
        graph.invoke({"question": "near 12.2"}, context=context(examples=long[:8]))


def test_too_many_examples_and_a_broken_embedder_are_refused():
    with pytest.raises(ValidationError, match="at most 10000"):
        GCoTSettings(examples=[("q", "a")] * (MAX_EXAMPLES + 1))
    graph = create_gcot(Recording(SCRIPT), embeddings=Vectors({"q1": [math.nan] * 32}))
    with pytest.raises(ValueError, match="finite numbers"):
        graph.invoke({"question": "near 1"}, context=context())


@pytest.mark.slow
def test_a_question_after_a_long_schema_still_decides():
    schema = "CREATE TABLE singer (id INT, name TEXT, age INT);\n" * 200
    asked = ["How many singers are there?", "Count the singers.", "Who is the oldest?"]
    question, *others = unit_vectors([schema + text for text in asked], None)
    assert question @ others[0] > question @ others[1]
