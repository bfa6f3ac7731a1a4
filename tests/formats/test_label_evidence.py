"""Labels are weighed by the model's corrected choice, by association, and by the embedder."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import ValidationError

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import Token, TransformersBackend
from backtrail.nodes.labels.similarity import Similarity, labelled_examples, ridge
from backtrail.nodes.labels.trust import fit_trust
from support.scripts import Recording, Vectors, both_ways

ASK = "Answer with exactly one of these labels:"
COLOURS = ["red", "green", "blue", "grey"]
methods = pytest.mark.parametrize("create", [create_gcot, create_recroll])


@pytest.fixture(autouse=True)
def four_labels_are_many(monkeypatch):
    monkeypatch.setattr("backtrail.nodes.labels.evidence._MAX_LABELS_UNAIDED", 2)


def choices(labels, text, listed, reversed_list=None):
    """A script for one text: the labels' probabilities with their list in each order."""
    endings = (
        f"Q: {text}\n\n{ASK} {', '.join(labels)}\nA:",
        f"{ASK} {', '.join(labels[::-1])}\n\n{text}\nA:",
    )
    return {
        ending: {f" {label}": prob for label, prob in zip(labels, probs, strict=True)}
        for ending, probs in zip(endings, [listed, reversed_list or listed], strict=True)
    }


def chooser(labels, *texts, blank=None, kind=Recording, **options):
    script = choices(labels, "N/A", blank or [1 / len(labels)] * len(labels))
    for text in texts:
        script |= choices(labels, *text)
    return kind(script, **options)


class Axes(Vectors):
    """Puts a text on the axis of the first of `words` that it holds, and notes what it is asked."""

    def __init__(self, words=COLOURS, shared=0.0):
        self.words, self.shared, self.asked = [*words, "poem", "cups", "Python", ""], shared, []

    def embed_query(self, text):
        self.asked.append(text)
        axis = next(word for word in self.words if word in text)
        return [self.shared, *(float(word == axis) for word in self.words)]


def shares(result):
    return {cluster["answer"]: cluster["confidence"] for cluster in result["clusters"]}


def ask(graph, text, labels=COLOURS, **settings):
    return graph.invoke({"question": text}, context={"labels": labels, **settings})


@both_ways
@methods
def test_a_label_that_the_model_likes_whatever_the_text_is_marked_down(call, create):
    backend = chooser(["yes", "no"], ("Hm", [0.5, 0.5]), blank=[0.9, 0.1])
    graph = create(backend, embeddings=(axes := Axes()))
    result = call(graph, {"question": "Hm"}, context={"labels": ["yes", "no"]})
    # The two orders agree half the time, so half of the bias is taken off.
    odds = ((0.9 + 0.5) / (0.1 + 0.5)) ** (0.5 * 0.4) / math.exp(0.15)
    assert (result["answer"], result["vote_share"]) == ("no", pytest.approx(odds / (1 + odds)))
    assert not axes.asked  # between two labels, the model has the last word


def test_a_label_that_both_orders_choose_stands_though_the_text_names_another():
    mostly_red = [0.9, 0.002, 0.096, 0.002]
    backend = chooser(COLOURS, ("not blue", mostly_red), blank=[0.997, 0.001, 0.001, 0.001])
    embeddings = Axes()
    embeddings.embed_query = lambda text: Axes().embed_query(text) if text != "not blue" else near
    near = [0, 0, 0, 0.3, 0, 0, 0, 0, 0.95]
    assert ask(create_gcot(backend, embeddings=embeddings), "not blue")["answer"] == "red"


def test_a_label_that_is_right_for_no_content_can_still_win():
    labels = ["good", "neutral", "bad"]
    backend = chooser(labels, ("Room 4", [0.05, 0.9, 0.05]), blank=[1e-6, 1 - 2e-6, 1e-6])
    assert (
        ask(create_gcot(backend, embeddings=Axes(labels)), "Room 4", labels)["answer"] == "neutral"
    )


def test_the_first_place_in_the_list_gives_no_advantage():
    backend = chooser(["yes", "no"], ("Hm", [0.6, 0.4], [0.1, 0.9]))
    assert ask(create_gcot(backend), "Hm", ["yes", "no"])["answer"] == "no"
    assert ask(create_baseline(backend, "greedy"), "Hm", ["yes", "no"])["answer"] == "yes"


TORN = [0.97, 0.01, 0.01, 0.01], [0.01, 0.01, 0.01, 0.97]
SURE = [0.001, 0.997, 0.001, 0.001]


@methods
@pytest.mark.parametrize("shared", [0, 3], ids=["wide cosines", "narrow cosines"])
def test_the_embedder_decides_only_where_the_model_contradicts_itself(create, shared):
    backend = chooser(COLOURS, ("blue sky", *TORN), ("not blue", SURE))
    graph = create(backend, embeddings=Axes(shared=shared))
    doubt = (1 - (2 / 4) ** 2) * (1 - 2 * 0.97 * 0.01 - 2 * 0.01**2)
    first_or_last, blue = 97 ** (0.2 * (1 - doubt)), math.exp(15 * doubt)
    result, total = ask(graph, "blue sky"), blue + (1 + math.exp(0.15)) * first_or_last + 1
    assert result["answer"] == "blue"
    assert result["vote_share"] == pytest.approx(blue / total, abs=1e-5)
    assert ask(graph, "not blue")["answer"] == "green"
    assert ask(graph, "blue sky", grounding="off")["answer"] == "red"


def test_among_a_few_labels_or_any_letters_the_model_has_the_last_word(monkeypatch):
    letters = ["A", "B", "C", "D"]
    graph = create_gcot(chooser(letters, ("C it is", *TORN)), embeddings=Axes(letters))
    assert ask(graph, "C it is", letters)["answer"] == "A"
    monkeypatch.undo()
    graph = create_gcot(chooser(COLOURS, ("blue sky", *TORN)), embeddings=Axes())
    assert ask(graph, "blue sky")["answer"] == "red"


def test_one_path_and_an_inner_graph_have_the_evidence_too():
    backend = chooser(COLOURS, ("blue sky", *TORN))
    assert list(shares(ask(create_gcot(backend, embeddings=Axes()), "blue sky", k=1))) == ["blue"]
    nested = create_recroll(backend, generate=create_gcot(backend), embeddings=Axes())
    assert ask(nested, "blue sky")["answer"] == "blue"


def test_a_rejected_label_gives_way_to_the_next_by_the_evidence():
    embeddings = Vectors(
        {"sky": [0, 0, 3, 2], **dict(zip(COLOURS, np.eye(4).tolist(), strict=True))}
    )
    embeddings.embed_query = lambda text: embeddings.vectors.get(text, [1, 1, 1, 1])
    backend = chooser(COLOURS, ("sky", *TORN))
    graph = create_recroll(backend, embeddings=embeddings, verifier=lambda a: a.answer == "grey")
    assert [played["answer"] for played in ask(graph, "sky")["rounds"]] == ["blue", "grey"]


def test_a_label_that_makes_the_text_likelier_gains():
    class Scoring(Recording):
        def score(self, context, ids, *, ranks=()):
            is_apt = "Which?\nAnswer: green" in self.load_tokenizer().decode(context)
            return [Token(id, 0.9 if is_apt else 0.01, 0.0) for id in ids]

    backend = chooser(COLOURS, ("grass", *TORN), kind=Scoring)
    graph = create_gcot(backend, embeddings=Axes())
    assert ask(graph, "grass", system_prompt="Which?")["answer"] == "green"


def test_descriptions_are_shown_and_embedded():
    labels = {"A": "red\nthings", "B": "green things", "C": "blue things", "D": ""}
    backend = Recording({"A:": dict.fromkeys("ABCD", 0.25)})
    graph = create_gcot(backend, embeddings=Axes())
    assert ask(graph, "blue sky", labels)["answer"] == "C"
    shown = f"blue sky\n\n{ASK}\nA: red things\nB: green things\nC: blue things\nD\nA:"
    assert any(context.endswith(shown) for context in backend.contexts)


EVEN = {"A:": {f" {label}": 0.25 for label in COLOURS}}


def test_passages_and_a_tools_result_are_the_text():
    graph = create_gcot(Recording(EVEN), GCoTSettings(labels=COLOURS), embeddings=Axes())
    call = {"name": "look", "args": {}, "id": "1"}
    said = [
        HumanMessage("Look"),
        AIMessage("", tool_calls=[call]),
        ToolMessage("blue", tool_call_id="1"),
    ]
    assert graph.invoke({"messages": said})["answer"] == "blue"
    assert graph.invoke({"question": "Name its colour.", "passages": ["grey"]})["answer"] == "grey"


PETS = ["cat", "dog"]


def pet_examples(cat, dog):
    return [(f"{word} {n}", pet) for n in range(6) for word, pet in ((cat, "cat"), (dog, "dog"))]


def test_examples_show_that_the_embedder_is_right_and_the_model_is_not():
    backend = Recording({"A:": {" cat": 0.9, " dog": 0.1}})
    graph = create_gcot(backend, embeddings=Axes(["purr", "bark"]))
    result = ask(graph, "bark", PETS, examples=pet_examples("purr", "bark"))
    assert (result["answer"], result["confidence"] > 0.8) == ("dog", True)


def test_examples_show_that_the_model_is_right_and_the_embedder_is_blind():
    examples = [(f"{topic} {n}", PETS[n % 2]) for topic in ("food", "vet") for n in range(6)]
    texts = [(text, [0.8, 0.2] if pet == "cat" else [0.2, 0.8]) for text, pet in examples]
    backend = chooser(PETS, *texts, ("cat food", [0.2, 0.8]))
    graph = create_gcot(backend, embeddings=Axes([*PETS, "food", "vet"]))
    alone, taught = ask(graph, "cat food", PETS), ask(graph, "cat food", PETS, examples=examples)
    assert (alone["answer"], taught["answer"]) == ("dog", "dog")
    assert taught["vote_share"] > alone["vote_share"] + 0.03


def test_a_batch_learns_once_and_no_example_sees_its_own_answer():
    examples = pet_examples("purr", "bark")
    backend = Recording({"A:": {" cat": 0.5, " dog": 0.5}})
    settings = GCoTSettings(labels=PETS, examples=examples)
    graph = create_gcot(backend, settings, embeddings=Axes(["purr", "bark"]))
    graph.batch([{"question": "bark"}] * 4)
    for text, _ in examples:
        (trial,) = [c for c in backend.contexts if c.endswith(f"{text}\n\n{ASK} cat, dog\nA:")]
        assert trial.count(text) == 1
    swapped = graph.invoke({"question": "bark"}, context={"examples": pet_examples("bark", "purr")})
    assert swapped["answer"] == "cat"


def test_trials_end_at_their_budget_and_a_runs_examples_stay_out_of_its_state():
    examples = [(f"purr {n} " + "x" * 200, PETS[n % 2]) for n in range(500)]
    graph = create_gcot(backend := Recording({"A:": {" cat": 0.5, " dog": 0.5}}), embeddings=Axes())
    context = {"labels": PETS, "examples": examples}
    update = next(graph.stream({"question": "bark"}, context=context))
    assert sum(len(request.context) for request in backend.requests) < 20_000  # of 2 million
    assert "examples" not in update["prepare"]["task"]["context"]


def test_only_examples_whose_answer_is_a_label_count_and_each_once():
    examples = [("a", " Dog "), ("a", "dog"), ("b", "It purrs, so cat"), ("c", "CAT"), ("d", "cat")]
    settings = GCoTSettings(labels=["cat", "dog", "CAT"], examples=examples)
    assert labelled_examples(settings) == [("a", 1), ("c", 2), ("d", 0)]


def test_a_label_without_examples_is_still_found_by_its_name():
    examples = [(f"{colour} {n}", colour) for colour in COLOURS[:2] for n in range(50)]
    similarity = Similarity(GCoTSettings(labels=COLOURS, examples=examples), Axes())
    assert similarity.scores("blue sky")[2] == pytest.approx(similarity.scores("red hat")[0])


@given(st.integers(0, 1000))
def test_held_out_scores_are_those_of_a_fit_without_that_row(seed):
    vectors, indices = np.random.default_rng(seed).normal(size=(6, 4)), np.array([0, 1, 2] * 2)
    rest, targets = vectors[1:], np.eye(3)[indices[1:]] - 1 / 3
    refitted = np.linalg.solve(rest.T @ rest + 0.7 * np.eye(4), rest.T @ targets)
    assert ridge(vectors, indices, 0.7)[1][0] == pytest.approx(vectors[0] @ refitted)


def test_trust_rises_for_a_right_source_falls_to_zero_for_a_wrong_one_and_stays_for_a_mute_one():
    right, wrong, mute = fit_trust(np.array([[[1.0, 0], [0, 3], [0, 0]]] * 50), [0] * 50, [1] * 3)
    # At the optimum the prior's pull, (w - 1) / 0.25, equals the 50 examples' slope.
    assert 4 * (right - 1) == pytest.approx(50 / (1 + math.exp(right)), abs=1e-3)
    assert (wrong, mute) == (0, 1)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (dict.fromkeys(map(str, range(257)), "x"), "at most 256"),
        (list(map(str, range(257))), "at most 256"),
        ({"a": "x", "a ": "y"}, "given twice"),
        ({" ": "x"}, "should match pattern"),
        ({"a": 1}, "valid string"),
        ("ab", "valid tuple"),
    ],
)
def test_bad_labels_are_refused_with_one_cause(labels, cause):
    with pytest.raises(ValidationError, match=f"(?s)^1 validation error.*{cause}"):
        GCoTSettings(labels=labels)


@pytest.mark.parametrize("labels", [["red"], ["_", "{}", "{question}"]])
def test_odd_labels_have_probabilities_that_sum_to_one(labels):
    graph = create_gcot(Recording(EVEN), embeddings=Axes())
    found = shares(ask(graph, "{0}", labels, examples=[("{x}", labels[0])]))
    assert (set(found), sum(found.values())) == (set(labels), pytest.approx(1))


@pytest.mark.slow
def test_the_router_example_on_granite(monkeypatch):
    monkeypatch.undo()
    build = runpy.run_path(str(Path(__file__).parents[2] / "examples/router.py"))["build"]
    router = build(TransformersBackend(device="cpu", dtype="int8", cache_bytes=2**28))
    messages = ["When will my parcel get here?", "I forgot my password.", "My lamp is broken."]
    routed = router.batch([{"message": message} for message in messages])
    assert [ticket["handled_by"] for ticket in routed] == ["delivery", "account", "repairs"]
