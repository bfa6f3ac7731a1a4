"""Any schema gives a valid value or a clear error."""

import json
import logging
import random
from contextlib import suppress

import jsonschema
import pytest

from backtrail.graphs import create_baseline, create_gcot, create_recroll
from backtrail.nodes.formats.schema.faults import find_fault
from backtrail.nodes.formats.schema.loader import read_schema
from support.schemas import can_write, chain_of_references, odd_schema, plain_schema, random_text
from support.scripts import END, Recording, both_ways, says
from support.tools import OPENING, calling_model, tool

QUESTION = {"question": "Well?"}
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
CLEAR = "cannot be enforced|did not finish|None of the model's likeliest answers"
each_method = pytest.mark.parametrize(
    "create", [create_gcot, create_recroll, lambda backend: create_baseline(backend, "greedy")]
)
few_and_many = pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.slow)], ids=len
)


def fits(value, schema):
    return jsonschema.Draft202012Validator(schema).is_valid(value)


def fault(schema, text):
    return find_fault(text, 0, read_schema(schema).schema)


@few_and_many
def test_a_plain_schemas_grammar_allows_only_valid_texts(seeds):
    for rng in map(random.Random, seeds):
        schema = plain_schema(rng)
        for text in filter(None, [random_text(schema, rng) for _ in range(3)]):
            assert fits(json.loads(text), schema), (schema, text)
            assert not fault(schema, text)


@few_and_many
def test_an_odd_schemas_grammar_never_jams_and_the_check_agrees_with_jsonschema(seeds):
    for rng in map(random.Random, seeds):
        schema = odd_schema(rng)
        try:
            text = random_text(schema, rng)
        except ValueError as error:
            assert "refers to itself" in str(error)  # noqa: PT017
            continue
        if text and not (found := fault(schema, text)):
            assert fits(json.loads(text), schema), (schema, text)
        elif text and fits(json.loads(text), schema):
            assert "twice" in found.message or "infinite" in found.message


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.slow)])
def test_a_random_model_gives_a_valid_value_or_a_clear_error(backend, seeds):
    graphs = [
        create_gcot(backend),
        create_recroll(backend),
        create_baseline(backend, "temperature"),
    ]
    values = 0
    for seed in seeds:
        schema = odd_schema(random.Random(seed), depth=2)
        context = {"response_schema": schema, "max_new_tokens": 60, "system_prompt": ""}
        [result] = graphs[seed % 3].batch([QUESTION], context=context, return_exceptions=True)
        if isinstance(result, Exception):
            with pytest.raises(ValueError, match=CLEAR):
                raise result
            continue
        assert fits(result["parsed"], schema), (schema, result["answer"])
        values += 1
    assert values >= len(seeds) / 2


@few_and_many
def test_a_schema_that_is_malformed_anywhere_is_read_or_refused(seeds):
    def spoil(value, rng):
        if rng.random() < 0.1:
            return rng.choice([None, -1, 1.5, "x", "(", [], [[]], {}, {"a": 1}, True])
        if isinstance(value, dict):
            return {key: spoil(inner, rng) for key, inner in value.items()}
        return [spoil(inner, rng) for inner in value] if isinstance(value, list) else value

    written = 0
    for rng in map(random.Random, seeds):
        schema = spoil(odd_schema(rng), rng)
        with suppress(ValueError):
            fault(schema, random_text(schema, rng) or "")
            written += 1
    assert written > len(seeds) * 0.8


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({**TEXT, "format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[\w.]+@[a-z.]+$"}, "k@a.org"),
        ({**TEXT, "pattern": r"^(\w)\1\b"}, "aa b"),
        ({**TEXT, "format": "uuid4"}, "9f1c2d3e-0000-4000-8000-000000000001"),
        ({**TEXT, "format": "json"}, "[2, 1]"),
        ({"type": "object", "propertyNames": TEXT, "additionalProperties": TEXT}, {"a": "b"}),
        ({"anyOf": [{"anyOf": [{"not": {}}, WHOLE]}, {"type": "null"}]}, 3),
        ({"type": "array", "items": TEXT, "uniqueItems": True}, ["egg", "soy"]),
        ({"oneOf": [record(["a"], a=TEXT), record(["b"], b=TEXT)]}, {"b": ""}),
        ({"type": "array", "items": [TEXT, WHOLE], "additionalItems": False}, ["a", 1]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True, "multipleOf": 0.01}, 19.99),
        ({"enum": [1234567890123456789, 1234567890123456791]}, 1234567890123456791),
        ({"type": "object", "properties": {}}, {"page": 2, "of": {"state": ["open"]}}),
        (record(["a"], a=TEXT, b=WHOLE, c=WHOLE), {"a": "", "c": 1, "b": 2}),
        (record(["a"], a=TEXT, b=WHOLE), {"b": 2, "a": ""}),
        ({**record(a=TEXT), "additionalProperties": WHOLE}, {"ab": 1, "a": "", "": 2}),
        (
            {**record(a=WHOLE), "if": {"required": ["a"]}, "then": {"required": ["b"]}},
            {"a": 1, "b": 2},
        ),
    ],
    ids=lambda value: json.dumps(value)[-24:],
)
def test_what_a_tools_schema_allows_comes_through_whole(schema, value):
    call = f'\n{{"name": "f", "arguments": {json.dumps({"x": value})}}}\n</tool_call>'
    graph = create_baseline(calling_model(says("A:", "<tool_call>", *call)), "greedy")
    result = graph.invoke({"messages": "Go."}, context={"tools": [tool("f", x=schema)]})
    assert result["tool_calls"][0]["args"] == {"x": value}


def test_the_grammar_keeps_a_model_from_inventing_repeating_or_skipping_a_property():
    schema = record(["a", "b"], a=WHOLE, b=WHOLE, c=WHOLE)
    assert can_write(schema, '{"a": 1, "c": 1, "b": 1}')
    for text in ['{"a": 1, "b": 1, "d": 1}', '{"c": 1, "a": 1, "b": 1, "c": 1}', '{"a": 1}']:
        assert not can_write(schema, text)


@pytest.mark.parametrize(
    ("schema", "text", "message", "place"),
    [
        ({"exclusiveMaximum": 0}, "-0", "at the top level, 0 is greater than or equal", "-0"),
        ({"minProperties": 2}, '{"a": 1, "a": 2}', "/a is given twice", ', "a": '),
        ({"uniqueItems": True}, "[1, 2, 1.0, 3]", "at /2, 1.0 is there twice", ", 1.0"),
        (record(a=record(b=TEXT)), '{"a": {"b": 5}}', "at /a/b, 5 is not of type", "5"),
        ({}, "[1e999]", "it holds an infinite number", "[1e999]"),
        ({"pattern": "^(a+)+$"}, f'"{"a" * 99}b"', "at the top level", f'"{"a" * 99}b"'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_has_its_cause_and_its_place(schema, text, message, place):
    found = fault(schema, text)
    assert found.message.startswith(message)
    assert text[found.start : found.end] == place


def doubling(times):
    definitions = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(times)}
    return {"$defs": {**definitions, str(times): TEXT}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (chain_of_references(45, 50), "more than 100 levels"),
        (chain_of_references(3000, 0), "more than 100 levels"),
        (json.loads('{"items":' * 400 + "{}" + "}" * 400), "more than 100 levels"),
        (doubling(40), "more than 10000 parts"),
        ({"const": list(range(10_001))}, "more than 10000 parts"),
        ({"anyOf": [{"pattern": f"a{n}"} for n in range(501)]}, "more than 500 different patterns"),
        ({"anyOf": [{"$ref": "#"}]}, "refers to itself"),
        ({"$ref": "#/$defs/lost"}, "points to nothing"),
        ({"not": {}}, "no value fits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_schema_past_a_limit_is_refused_before_the_model_runs(schema, cause):
    backend = Recording({})
    with pytest.raises(ValueError, match=cause):
        create_gcot(backend).invoke(QUESTION, context={"response_schema": schema})
    assert not backend.requests


def test_a_schema_at_the_limit_is_held():
    assert can_write(chain_of_references(1, 96), "[" * 96 + "null" + "]" * 96)


def test_a_malformed_keyword_in_a_tool_is_left_out_with_one_warning(caplog):
    odd = tool("sky", city={**TEXT, "required": True})
    graph = create_gcot(calling_model(says("A:", "<tool_call>", OPENING, "Oslo", '"')))
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            result = graph.invoke({"messages": "Sky?"}, context={"tools": [odd]})
    assert result["tool_calls"][0]["args"] == {"city": "Oslo"}
    assert caplog.text.count("the tool sky is ignored: required is True") == 1


SET = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True}
REPEATS = {"[": "1", "[1": {",": 0.9, "]": 0.1}, "[1, ": {"1": 0.6, "2": 0.3, "3": 0.1}}
REPEATS |= {f", {n}": "]" for n in "123"}


@both_ways
@each_method
def test_an_invalid_answer_gives_way_to_the_next_likeliest(create, call):
    result = call(create(Recording(REPEATS)), QUESTION, context={"response_schema": SET})
    assert result["parsed"] == [1, 2]
    assert result["vote_share"] == pytest.approx(0.9 * 0.3)


def test_the_tokens_of_an_answer_that_gave_way_are_counted():
    graph = create_baseline(Recording(REPEATS), "greedy")
    plain, mended = (
        graph.invoke(QUESTION, context={"response_schema": {**SET, "uniqueItems": is_unique}})
        for is_unique in (False, True)
    )
    assert mended["usage"]["generated_tokens"] == plain["usage"]["generated_tokens"] + len("2]")


@each_method
def test_minus_zero_is_not_below_zero(create):
    schema = {"type": "number", "exclusiveMinimum": -0.5, "exclusiveMaximum": 0}
    backend = Recording({"A:": "-", "A:-": "0", "A:-0": {END: 0.9, ".": 0.1}, "-0.": "1"})
    assert create(backend).invoke(QUESTION, context={"response_schema": schema})["parsed"] == -0.1


@each_method
def test_when_no_answer_is_valid_the_error_says_why(create):
    with pytest.raises(ValueError, match=r"likeliest answers fits.*at /1, 1 is there twice"):
        create(Recording(REPEATS)).invoke(
            QUESTION,
            context={
                "response_schema": {**SET, "items": {"const": 1}, "minItems": 2, "maxItems": 2}
            },
        )


@each_method
def test_a_call_that_cannot_be_valid_gives_way_to_a_reply(create):
    backend = calling_model({"A:": {"<tool_call>": 0.9, "Sorry": 0.1}})
    never = tool("f", x={"type": "boolean", "not": {"type": "boolean"}})
    result = create(backend).invoke({"messages": "Go."}, context={"tools": [never]})
    assert (result["answer"], result["tool_calls"]) == ("Sorry", [])
