"""A thought ends once a trial answer is sure, and otherwise goes on."""

from itertools import pairwise

import pytest
from langchain_core.messages import HumanMessage

from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.nodes.decoding.transcript import is_looping
from support.scripts import Vectors, says
from support.thinkers import FAMILIES, thinker

QUESTION = {"question": "How many are left of 23?"}
LEAD = "The answer is \\boxed{"
REPLY = ["It is", " \\boxed{", "15", "}"]


def paragraph(name):
    return [*(f" {name}{n}" for n in range(45)), f" end{name}.\n\n"]


THOUGHT = [*paragraph("a"), *paragraph("b"), *paragraph("c"), "Done"]


def model(family="qwen3", *, after="endb.\n\n", chance=0.999, **more):
    """Its trial answer is 14 with `chance` after that text, and an even guess elsewhere."""
    closing = "".join(FAMILIES[family].closing)
    script = {
        LEAD: {"9": 0.5, "8": 0.5},
        after + closing + LEAD: {"14": chance, "9": 1 - chance},
        "{14": {"}": 0.5, "}.": 0.499, "0": 0.001},
    }
    return thinker(family, THOUGHT, REPLY, script | more)


def gcot(backend, verifier=None, **settings):
    settings = GCoTSettings(**{"k": 2, **settings})
    return create_gcot(backend, settings, embeddings=Vectors(), verifier=verifier)


def recroll(backend, verifier=None, **settings):
    return create_recroll(backend, RecRollSettings(max_rounds=3, **settings), verifier=verifier)


both_methods = pytest.mark.parametrize("method", [gcot, recroll])


def tries(result):
    return result.get("paths") or result["rounds"]


@both_methods
@pytest.mark.parametrize("family", FAMILIES)
def test_one_sure_thought_ends_the_run_where_it_became_sure(method, family):
    *events, (_, result) = method(model(family)).stream(QUESTION, stream_mode=["custom", "values"])
    text = "".join([*THOUGHT[:92], *FAMILIES[family].closing, LEAD, "14}"])
    assert (result["answer"], result["reasoning"]) == ("14", text)
    assert [(one["is_sure"], one["finish_reason"]) for one in tries(result)] == [(True, "stop")]
    assert "".join(e["text"] for _, e in events if e.get("part") == "reasoning") == text


@both_methods
def test_a_model_that_is_sure_at_once_does_not_think(method):
    result = method(model(after="<think>\n")).invoke(QUESTION)
    assert result["reasoning"] == f"\n</think>\n\n{LEAD}14}}"


@both_methods
@pytest.mark.parametrize(
    ("script", "settings"),
    [
        ({"chance": 0.96}, {}),
        ({"{14": {"}": 0.6, "0": 0.4}}, {}),
        ({}, {"early_exit": None}),
    ],
)
def test_a_thought_in_doubt_goes_on_to_its_own_end(method, script, settings):
    first = tries(method(model(**script), **settings).invoke(QUESTION))[0]
    assert (first["answer"], "is_sure" in first) == ("15", False)
    assert first["text"] == "".join([*THOUGHT, *FAMILIES["qwen3"].closing, *REPLY])


@both_methods
def test_trials_that_fail_are_counted(method):
    plain, tried = (
        tries(method(model(chance=0.6), early_exit=bar).invoke(QUESTION))[0] for bar in (None, 0.99)
    )
    lead = len(model().load_tokenizer().encode(LEAD))
    # One before the thought and three at its breaks close it in three tokens. The last needs one.
    assert tried["generated_tokens"] - plain["generated_tokens"] == 5 * (lead + 1) + 4 * 3 + 1


@both_methods
def test_a_conversation_gets_the_models_own_reply(method):
    graph = method(model(), reply="own", answer_format="short")
    result = graph.invoke({"messages": [HumanMessage(QUESTION["question"])]})
    assert result["messages"][-1].text == "".join(REPLY)
    assert result["messages"][-1].additional_kwargs["reasoning_content"].endswith("endb.")


@both_methods
def test_after_a_rejection_the_model_thinks_to_the_end(method):
    opening = {"A:<think>\n": {" a0": 0.6, " z": 0.4}, "\n z": " a1"}
    opening |= says(" z a1", *THOUGHT[2:], *FAMILIES["qwen3"].closing)
    backend = model(**opening)

    def verifier(*given):
        return (given[1]["answer"] if given[1:] else given[0].answer) == "15"

    result = method(backend, verifier).invoke(QUESTION)
    assert (tries(result)[0]["answer"], result["answer"]) == ("14", "15")


def test_baselines_and_the_papers_think_to_the_end():
    backend = model(after="<think>\n")
    for graph in (
        create_baseline(backend, "greedy"),
        create_gcot(backend, GCoTSettings.paper(k=1)),
        create_recroll(backend, RecRollSettings.paper(max_rounds=1)),
    ):
        assert "".join(THOUGHT) in graph.invoke(QUESTION)["reasoning"]


WHOLE = {
    "label": (
        {"labels": ["yes", "no"]},
        {"</think>\n\n": {"no": 0.6, "yes": 0.4}},
        "yes",
    ),
    "object": (
        {"response_schema": {"type": "integer"}},
        {"</think>\n\n": {"1": 0.6, "2": 0.4}},
        "7",
    ),
}


@both_methods
@pytest.mark.parametrize("kind", WHOLE)
def test_the_thought_before_a_label_or_an_object_ends_early_too(method, kind):
    settings, unsure, sure = WHOLE[kind]
    backend = thinker("qwen3", THOUGHT, [], {**unsure, "endb.\n\n\n</think>\n\n": sure})
    result = method(backend, **settings).invoke(QUESTION)
    assert (result["answer"], result["reasoning"]) == (sure, "".join(THOUGHT[:92]))


@both_methods
def test_no_default_cuts_off_a_long_thought(method):
    long = [f" w{n}" for n in range(300)]
    assert method(thinker("qwen3", long, REPLY)).invoke(QUESTION)["answer"] == "15"


@both_methods
def test_a_thought_that_loops_is_ended(method):
    backend = thinker("qwen3", ["Wait."], REPLY, {"A:<think>\nWait.": "Wait.", "Wait.": "Wait."})
    assert len(tries(method(backend).invoke(QUESTION))[0]["text"]) < 700


def test_a_grid_that_is_restated_with_other_text_between_is_no_loop():
    grid = "1 2 3 4 5 6 7 8 9\n" * 9 + "x" * 10
    assert is_looping("So. " + grid * 5)
    assert not is_looping("".join(f"Step {n}: {grid}" for n in range(9)))


def test_thoughts_in_doubt_do_not_fork_and_end_the_search_once_two_agree():
    opening = {"A:<think>\n": {" a0": 0.5, " y": 0.3, " z": 0.2}, "\n y": " a1", "\n z": " a1"}
    valley = {" a4": {" a5": 0.6, " w": 0.4}, " a5": {" a6": 0.15, " v": 0.14, " u": 0.13}}
    steps = dict(pairwise(THOUGHT)) | {"Done": "".join(FAMILIES["qwen3"].closing)}
    result = gcot(model(chance=0.6, **opening | steps | valley), k=3).invoke(QUESTION)
    assert [(path["ranks"], path["answer"]) for path in result["paths"]] == [
        ([1], "15"),
        ([2], "15"),
    ]
