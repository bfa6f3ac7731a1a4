"""Null, or a key left out, is weighed against the document like any other value."""

import json

import pytest

from backtrail.graphs import create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend
from support.scripts import Recording, both_ways, says

TEXT = {"type": "string"}
FORMS = {
    "nullable": lambda kind: ({"type": [kind, "null"]}, True),
    "anyOf": lambda kind: ({"anyOf": [{"type": kind}, {"type": "null"}]}, True),
    "left out": lambda kind: ({"type": kind}, False),
}
methods = pytest.mark.parametrize("create", [create_gcot, create_recroll])


def schema(form, name, kind="string"):
    field, is_required = FORMS[form](kind)
    required = ["shop", *[name] * is_required]
    return {"type": "object", "properties": {"shop": TEXT, name: field}, "required": required}


def model(name, written, alone=None):
    """Writes the shop Tern and then `written`. As the first field, it would write `alone`."""
    script = says("A:", " {", '"shop":', ' "Tern', '"', ",", f' "{name}":', *written, "}")
    script[f'{{"{name}":'] = alone or {" null": 1.0}
    return Recording(script)


def extract(graph, text, wanted, **settings):
    return graph.invoke({"question": text}, context={"response_schema": wanted, **settings})


@both_ways
@methods
@pytest.mark.parametrize("form", FORMS)
def test_a_field_that_repeats_another_is_absent(create, call, form):
    backend, wanted = model("owner", [' "Tern', '"']), schema(form, "owner")
    result = call(create(backend), {"question": "At Tern"}, context={"response_schema": wanted})
    absent = {} if form == "left out" else {"owner": None}
    assert result["parsed"] == json.loads(result["reasoning"]) == {"shop": "Tern", **absent}
    assert result["fields"]["/owner"]["alternatives"][0]["value"] == "Tern"
    assert extract(create_baseline(backend, "greedy"), "At Tern", wanted)["parsed"]["owner"]


@pytest.mark.parametrize(
    ("text", "chance"), [("Tern, of Tern", 0.1), ("Owner: Tern", 0.1), ("At Tern", 0.99)]
)
def test_a_repeat_stands_if_it_has_its_own_place_or_name_or_the_model_is_sure(text, chance):
    backend = model("owner", [' "Tern', '"'], {' "Tern': chance, " null": 1 - chance})
    result = extract(create_gcot(backend), text, schema("anyOf", "owner"))
    assert result["parsed"]["owner"] == "Tern"


@pytest.mark.parametrize(
    ("text", "alone", "city"),
    [
        ("At Tern", {' "Oslo': 0.9, " null": 0.1}, "Oslo"),  # inferred
        ("At Tern", {' "Oslo': 0.005, " null": 0.01, ' "Rome': 0.985}, None),  # a guess
        ("At Tern", {' "Oslo': 0.005, ' "Rome': 0.995}, "Oslo"),  # composed: null is no option
        ("Extract from: At Tern", {' "Oslo': 0.005, ' "Rome': 0.995}, None),
    ],
)
def test_a_value_from_nowhere(text, alone, city):
    backend = Recording(
        says("A:", " {", '"shop":', ' "Tern', '"', ",", ' "city":', ' "Oslo', '"', "}")
        | {'{"city":': " null", f'Tern\n\n{asked(schema("anyOf", "city"))}\nA: {{"city":': alone}
    )
    result = extract(create_gcot(backend), text, schema("anyOf", "city"))
    assert result["parsed"]["city"] == city
    if city is None:
        assert result["fields"]["/city"]["alternatives"][0]["value"] == "Oslo"


def asked(wanted):
    return f"Give your final answer as JSON that fits this schema: {json.dumps(wanted)}"


@pytest.mark.parametrize(
    ("text", "city"), [("Extract: At Tern", None), ("Vanilla extract at Tern", "Oslo")]
)
def test_what_the_model_would_write_without_a_document_is_no_extraction(text, city):
    backend = model("city", [' "Oslo', '"'], {' "Oslo': 0.9, " null": 0.1})
    assert extract(create_gcot(backend), text, schema("anyOf", "city"))["parsed"]["city"] == city


def test_a_key_is_never_dropped_for_its_default():
    wanted = schema("left out", "currency")
    wanted["properties"]["currency"]["default"] = "USD"
    graph = create_gcot(model("currency", [' "CHF', '"']))
    assert extract(graph, "Extract: francs at Tern", wanted)["parsed"]["currency"] == "CHF"


def test_a_value_of_the_instructions_stands():
    graph, wanted = create_gcot(model("city", [' "Oslo', '"'])), schema("anyOf", "city")
    result = extract(graph, "At Tern", wanted, system_prompt="The default city is Oslo.")
    assert result["parsed"]["city"] == "Oslo"


def passing_over(form, alone):
    ending = ["}"] if form == "left out" else [",", ' "invoice_number":', " null", "}"]
    script = says("A:", " {", '"shop":', ' "Tern', '"', *ending)
    return Recording(script | says('{"invoice_number":', *alone))


@methods
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("kind", "value"), [("string", "7712"), ("integer", 7712)])
def test_a_named_number_that_the_model_passed_over_is_found(create, form, kind, value):
    backend = passing_over(form, [' "', "7712", '"'] if kind == "string" else [" ", "7712", "}"])
    result = extract(
        create(backend), "Tern\nInvoice no. 7712", schema(form, "invoice_number", kind)
    )
    assert result["parsed"] == {"shop": "Tern", "invoice_number": value}
    assert result["fields"]["/invoice_number"]["start"] == 17


def test_words_after_a_name_are_only_an_alternative_and_another_label_is_none():
    graph, wanted = (
        create_gcot(passing_over("anyOf", [' "', "none", '"'])),
        schema("anyOf", "invoice_number"),
    )
    field = extract(graph, "Tern\nInvoice number: none", wanted)["fields"]["/invoice_number"]
    assert (field["value"], field["alternatives"][0]["value"]) == (None, "none")
    graph = create_gcot(passing_over("anyOf", [' "', "2024", '"']))
    assert extract(graph, "Tern\nInvoice date: 2024", wanted)["parsed"]["invoice_number"] is None


@pytest.mark.slow
def test_an_invoice_without_vat_on_granite():
    fields = {"vendor": TEXT, "vat": {"type": "number"}, "total": {"type": "number"}, "date": TEXT}
    wanted = {"type": "object", "properties": fields, "required": ["vendor"]}
    graph = create_gcot(TransformersBackend(device="cpu", dtype="float32", cache_bytes=2**28))
    result = extract(graph, "Tern Tools Ltd\nHammer 12.00\nSaw 30.00\nTotal 42.00", wanted)
    assert result["parsed"] == {"vendor": "Tern Tools Ltd", "total": 42}
