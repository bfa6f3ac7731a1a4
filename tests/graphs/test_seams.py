"""The chat format, the call record, the selector, and what users wrote before they existed."""

import importlib
import threading
from types import SimpleNamespace

import pytest

from backtrail.graphs import GCoTSettings, RecRollSettings, create_recroll
from backtrail.llm_backends import Token
from backtrail.llm_backends.templates.chat_format import ChatFormat
from backtrail.nodes.gcot.weights import weigh
from backtrail.views import show
from support.scripts import (
    ASKED,
    RETRY,
    RETRY_SETTINGS,
    VALLEY,
    Recording,
    ainvoke,
    both_ways,
    says,
)

QUESTION = {"question": "Who?"}
PUBLIC = {
    "adapters": "ChatReasoner ReasoningMiddleware RollbackMiddleware as_node as_tool",
    "experiments": "Example Results Task evaluate load_results load_task",
    "graphs": "GCoTSettings ReasoningGraph RecRollSettings create_baseline create_gcot "
    "create_recroll",
    "graphs.studio": "gcot recroll recroll_gcot",
    "llm_backends": "Backend CachedBackend Request ScriptedBackend ServerBackend Token Tokenizer "
    "TransformersBackend",
    "nodes": "Attempt BranchOutput BranchState ClusterEvent GCoTNodes GCoTOutput GCoTState "
    "ReasoningInput RecRollNodes RecRollOutput RecRollState RollbackEvent Segment TokenEvent "
    "ValleyEvent Verdict cluster_answers",
    "views": "Page explore show",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_released_names_stay_where_they_were(module):
    assert set(PUBLIC[module].split()) <= set(dir(importlib.import_module(f"backtrail.{module}")))


class OwnBackend:
    """Only what the first protocol asked for."""

    def __init__(self):
        self._inner = Recording({**RETRY, **VALLEY})

    def load_tokenizer(self):
        names = "vocab_size context_window end_ids fingerprint encode encode_prompt decode"
        inner = self._inner.load_tokenizer()
        parts = {name: getattr(inner, name) for name in names.split()}
        return SimpleNamespace(**parts, encode_chat=lambda turns, **options: None)

    def stream(self, request):
        for token in self._inner.stream(request):
            yield Token(token.id, token.prob, token.gap, token.alternatives)

    async def astream(self, request):
        for token in self.stream(request):
            yield token


@both_ways
def test_a_backend_of_the_first_protocol(create, call, monkeypatch):
    labels = OwnBackend()._inner.load_tokenizer().role_labels  # which the scripts expect
    monkeypatch.setattr("backtrail.nodes.text.english.PLAIN_ROLES", labels)
    assert call(create(OwnBackend()), QUESTION) == create(OwnBackend()._inner).invoke(QUESTION)


def test_thinking_markers_are_the_tokenizers():
    backend = Recording({**says("A:", "[THINK]", "\n", "hm"), f"[/THINK]\n\n{ASKED}": " 4"})
    backend.load_tokenizer().chat_format = ChatFormat("[THINK]", "[/THINK]")
    settings = RecRollSettings(**RETRY_SETTINGS, max_rounds=1)
    result = create_recroll(backend, settings).invoke(QUESTION)
    assert (result["reasoning"], result["answer"]) == ("hm", "4")


@both_ways
def test_calls_are_recorded_only_on_request(recroll, call):
    context = {"max_rounds": 2, "criteria": "confident"}
    plain = call(recroll(), QUESTION, context=context)
    graph = recroll()
    result = call(graph, QUESTION, context={**context, "record_calls": True})
    calls = [one for played in result["rounds"] for one in played.pop("calls")]
    assert result["prepared_task"]["context"].pop("record_calls")
    assert result == plain
    assert [one["purpose"] for one in calls] == ["reasoning", "answer", "choice", "summary"] * 2
    assert [one["context"] for one in calls] == [r.context for r in graph.backend.requests]
    assert graph.backend.load_tokenizer().decode(calls[3]["token_ids"]) == " tried abc<end>"
    assert calls[3]["probs"] == [1, 1]


def test_a_fork_names_its_parent_and_position_even_in_an_older_output(gcot):
    result = gcot().invoke(QUESTION)
    page = show(result)._repr_html_()
    marks = [(path.pop("parent"), path.pop("fork_position")) for path in result["paths"]]
    assert marks == [(None, None), (0, 2), (None, None)]
    del result["decoded_by"]
    assert show(result)._repr_html_() == page


def test_the_weights_are_a_function_of_paths():
    paths = [
        {"ranks": [1], "confidence": 0.8, "probs": [0.5, 0.5], "text": "2 + 3"},
        {"ranks": [5], "confidence": 0.5, "probs": [1.0], "text": "2"},
    ]
    weights = weigh(GCoTSettings(prior="likely_early"), {"question": "2 and 3?"}, paths)
    assert weights == pytest.approx([0.8 * 0.5**4, 0.5 / 2**0.5])


def test_no_vote_is_counted_on_the_event_loop(gcot, recroll, monkeypatch):
    threads = set()

    def note(*args, **options):
        threads.add(threading.current_thread())
        return 1

    for name in (
        "gcot.weights.span_align",
        "gcot.weights.sureness",
        "text.equivalence.same_answer",
    ):
        monkeypatch.setattr(f"backtrail.nodes.{name}", note)
    ainvoke(gcot(), QUESTION, context={"scoring": "span_align"})
    ainvoke(recroll(), QUESTION, context={"criteria": "stable"})
    assert threads
    assert threading.main_thread() not in threads
