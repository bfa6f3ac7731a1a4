"""Writing a default out changes nothing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from support.scripts import RETRY, VALLEY, Recording, Vectors

CODE = {"A:": {"min": 0.6, "max": 0.3, "sum": 0.1}}
INPUTS = [{"question": "Who?"}, {"messages": ["Who?"]}]


def gcot(backend, settings):
    return create_gcot(backend, settings, embeddings=Vectors())


def top_k(backend, settings):
    return create_baseline(backend, "top_k", settings)


def nested(backend, settings):
    outer = RecRollSettings(max_rounds=2, max_new_tokens=300, answer_format="short")
    return create_recroll(backend, outer, generate=gcot(backend, settings))


def repairing(backend, settings):
    return create_recroll(backend, settings, verifier=lambda attempt: attempt.answer == "sum")


CASES = {
    "gcot": (gcot, GCoTSettings, VALLEY, {"k": 3}),
    "code": (gcot, GCoTSettings, CODE, {"k": 3, "answer_format": "code"}),
    "top_k": (top_k, GCoTSettings, VALLEY, {}),
    "nested": (nested, GCoTSettings, VALLEY, {"k": 2}),
    "recroll": (create_recroll, RecRollSettings, RETRY, {"max_rounds": 3}),
    "repairs": (repairing, RecRollSettings, CODE, {"answer_format": "code"}),
}


@pytest.mark.parametrize("name", CASES)
@given(data=st.data())
def test_writing_out_defaults_changes_nothing(name, data):
    create, kind, script, chosen = CASES[name]
    defaults = kind().model_dump()
    left_out = data.draw(st.sets(st.sampled_from(sorted(defaults))))
    written = {key: value for key, value in defaults.items() if key not in left_out}
    question = data.draw(st.sampled_from(INPUTS))

    def outcome(values):
        graph = create(backend := Recording(script), kind(**values))
        result = graph.invoke(question)
        replies = [message.text for message in result.pop("messages", [])]
        return result, replies, graph.settings.model_dump(), sorted(backend.contexts)

    assert outcome(written | chosen) == outcome(chosen)


def test_the_published_rounds_all_run_on_a_model_that_was_trained_for_fewer(monkeypatch):
    monkeypatch.setattr(
        "backtrail.nodes.recroll.nodes.trained_settings", lambda _: {"max_rounds": 3}
    )
    assert create_recroll(Recording(RETRY)).settings.max_rounds == 3
    assert create_recroll(Recording(RETRY), RecRollSettings.paper()).settings.max_rounds == 8
