import json

import pytest

from backtrail.graphs import create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend
from support import plain
from support.models import END, tiny_model, tiny_tokenizer
from support.scripts import Recording, both_ways, says

QUESTION = {"question": "Well?"}
AGE = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
AGES = {'"age": ': {"36": 0.5, "63": 0.25, '"old"': 0.25}}
each_method = pytest.mark.parametrize(
    "create",
    [
        create_gcot,
        create_recroll,
        lambda backend: create_recroll(backend, generate=create_gcot(backend)),
        lambda backend: create_recroll(backend, generate=create_recroll(backend)),
        lambda backend: create_baseline(backend, "greedy"),
        lambda backend: create_baseline(backend, "beam"),
    ],
)


@each_method
def test_json_fits_and_only_choices_count_toward_confidence(create):
    backend = Recording(AGES)
    result = create(backend).invoke(
        QUESTION, context={"response_schema": AGE, "stop": ": ", "grounding": "off"}
    )
    assert (result["answer"], result["parsed"]) == ('{"age": 36}', {"age": 36})
    assert result["vote_share"] == pytest.approx(0.5 / 0.75)
    assert json.dumps(AGE) in backend.contexts[0]


@each_method
@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ({"response_schema": AGE, "max_new_tokens": 4}, "did not finish.*max_new_tokens=4"),
        ({"response_schema": {"type": "array", "minItems": "2"}}, "enforced.*minItems"),
        ({"response_schema": {"$ref": "file:///schema.json"}}, "cannot be enforced"),
        ({"labels": ["a", "a "]}, "given twice"),
        ({"labels": ["long"], "max_new_tokens": 2}, "did not finish"),
    ],
    ids=["cut off", "malformed", "outside", "twice", "long label"],
)
def test_never_half_an_answer(create, context, cause):
    with pytest.raises(ValueError, match=cause):
        create(Recording(AGES)).invoke(QUESTION, context=context)


def test_an_empty_fork_does_not_stand_in_for_an_answer_that_was_cut_off():
    backend = Recording({"[": {"1": 0.95, "]": 0.05}, "1": ", ", "1, ": "1"})
    context = {"response_schema": {"items": {"type": "integer"}, "type": "array"}}
    with pytest.raises(ValueError, match="did not finish"):
        create_gcot(backend).invoke(QUESTION, context={**context, "max_new_tokens": 9})
    graph = create_recroll(backend, verifier=lambda attempt: len(json.loads(attempt.answer)) > 0)
    with pytest.raises(ValueError, match="did not finish"):
        graph.invoke(QUESTION, context={**context, "max_new_tokens": 9, "temperature": 0})


def test_a_backend_without_grammars_is_refused_by_name():
    class Mine(Recording):
        check_grammar = None

    for context in ({"response_schema": AGE}, {"labels": ["a", "b"]}):
        with pytest.raises(ValueError, match="Mine cannot"):
            create_gcot(Mine({})).invoke(QUESTION, context=context)


def test_thinking_comes_first_and_goes_in_the_reasoning_block():
    backend = Recording({**says("A:", "<think>", "\n", "Hm.", "</think>"), **AGES})
    result = create_gcot(backend).invoke({"messages": "Age?"}, context={"response_schema": AGE})
    assert result["messages"][-1].content_blocks == [
        {"type": "reasoning", "reasoning": "Hm."},
        {"type": "text", "text": '{"age": 36}'},
    ]
    assert "A:<think>\nHm.\n</think>\n\n" in "".join(backend.contexts)


LABELS = {"labels": ["card", "card_lost", "card_late", "fee"], "grounding": "off"}
# "card" alone has 0.6 * 0.2, and each of its two endings 0.6 * 0.4.
CARDS = {
    "A:": {" card": 0.54, " fee": 0.18, " Fee": 0.18, " The": 0.1},
    " card": {"_lost": 0.45, "_late": 0.35, Recording.END: 0.2},
}


@both_ways
def test_each_label_has_its_probability_even_where_they_share_tokens(call):
    result = call(create_gcot(Recording(CARDS)), QUESTION, context=LABELS)
    found = {cluster["answer"]: cluster["confidence"] for cluster in result["clusters"]}
    assert found == pytest.approx({"fee": 0.4, "card_lost": 0.27, "card_late": 0.21, "card": 0.12})
    assert (result["answer"], result["vote_share"]) == ("fee", pytest.approx(0.4))


def test_greedy_follows_its_first_token_and_recroll_passes_over_a_rejected_label():
    greedy = create_baseline(Recording(CARDS), "greedy").invoke(QUESTION, context=LABELS)
    assert (greedy["answer"], greedy["vote_share"]) == ("card_lost", pytest.approx(0.27))
    graph = create_recroll(Recording(CARDS), verifier=lambda attempt: attempt.answer == "card")
    rounds = graph.invoke(QUESTION, context=LABELS)["rounds"]
    assert [played["answer"] for played in rounds] == ["fee", "card_lost", "card_late", "card"]


def test_label_probabilities_are_the_plain_models():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    graph = create_gcot(TransformersBackend.from_model(model, tokenizer))
    result = graph.invoke({"prompt_ids": [1, 2]}, context={"labels": ["1", "12", "3"]})
    space, one, two, three, newline = tokenizer.encode(" 123\n", add_special_tokens=False)

    def share(after, wanted, others):
        probs = plain.next_probs(model, [1, 2, *after])
        return (probs[wanted] / probs[[wanted, *others]].sum()).item()

    def twelve(*after):
        return share([*after, one], two, [END, newline])

    expected = share([], one, [space, three]) * twelve()
    expected += share([], space, [one, three]) * share([space], one, [three]) * twelve(space)
    found = {cluster["answer"]: cluster["confidence"] for cluster in result["clusters"]}
    assert (found["12"], sum(found.values())) == pytest.approx((expected, 1), abs=1e-5)
