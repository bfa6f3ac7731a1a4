"""Calls as trained models write them, which is not always as their templates do."""

from dataclasses import replace
from functools import cache

import jsonschema
import pytest

from backtrail.adapters import ChatReasoner
from backtrail.graphs import create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.llm_backends.templates.tokenizer import HFTokenizer
from support.models import tiny_model, tiny_tokenizer
from support.scripts import Recording, Vectors, says
from support.templates import is_allowed
from support.tools import SKY, TEMPLATES, tool


def _template(calls):
    return (
        "{{ tools }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls %}{% set f = c.function %}" + calls + "{% endfor %}</s>"
        "{% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
    )


def _with_headers(thought, words, calls):
    return (
        "{{ tools }}{% for m in messages %}{% if m.thinking %}<turn>assistant" + thought
        + "{{ m.thinking }}<|end|>{% endif %}<turn>{{ m.role }}{% for c in m.tool_calls %}"
        "{% set f = c.function %}" + calls + "{% else %}" + words + "{{ m.content }}{% endfor %}"
        "</s>{% endfor %}{% if add_generation_prompt %}{% if reasoning_effort == 'low' %}"
        "<turn>assistant" + thought + "<|end|>{% endif %}<turn>assistant{% endif %}"
    )  # fmt: skip


def _tagged(value):
    return _template(
        "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}"
        "<parameter={{ k }}>\n{{ " + value + " }}\n</parameter>\n{% endfor %}"
        "</function>\n</tool_call>"
    )


FORMATS = {
    "object": (TEMPLATES["llama"], ["<|python_tag|>"]),
    "announced": (TEMPLATES["hermes"], ["<tool_call>", "</tool_call>"]),
    "None": (_tagged("v | tojson if v is mapping or v is sequence and v is not string else v"), []),
    "null": (_tagged("v if v is string else v | tojson"), ["<tool_call>", "</tool_call>"]),
    "channels": (
        _with_headers(
            "<|channel|>analysis<|message|>",
            "<|channel|>final<|message|>",
            " to=functions.{{ f.name }}<|channel|>commentary json<|message|>"
            "{{ f.arguments | tojson }}",
        ),
        ["<|channel|>", "<|message|>", "<|constrain|>", "<|end|>"],
    ),
    "sections": (
        _template(
            '<function name="{{ f.name }}">{% for k, v in f.arguments.items() %}'
            '<param name="{{ k }}">'
            "{% set wraps = v is string and ('<' in v or '&' in v or '\n' in v) %}"
            "{{ '<![CDATA[' * wraps }}{{ v }}{{ ']]>' * wraps }}</param>{% endfor %}</function>"
        ),
        ["<function", "<param", "</param>", "</function>"],
    ),
    "ids": (
        _with_headers(
            "<|think|>",
            "<|content|>",
            "{{ '<|calls|>' * loop.first }}<|id|>{{ c.id }}<|name|>{{ f.name }}<|args|>"
            "{{ f.arguments | tojson }}<|done|>",
        ),
        ["<|think|>", "<|content|>", "<|calls|>", "<|id|>", "<|name|>", "<|args|>", "<|done|>"],
    ),
}
OSLO = [("sky", {"city": "Oslo"})]
SEA = tool("sea")


def stock(name, *, with_tokens=True):
    template, tokens = FORMATS[name]
    tokenizer = tiny_tokenizer(template)
    tokenizer.add_tokens(tokens * with_tokens, special_tokens=True)
    return tokenizer


@cache
def learnt(name, *, with_tokens=True):
    return HFTokenizer(stock(name, with_tokens=with_tokens), None, None)


def speaking(name, script):
    """A scripted model with a format's markers. Its prompt ends with "A:"."""
    backend = Recording(script)
    tokenizer = backend.load_tokenizer()
    tokenizer.chat_format = replace(learnt(name).chat_format, stop=(), always_thinks=False)
    tokenizer.encode_chat = lambda turns, **_: tokenizer.encode(f"{turns[-1]['content']}\nA:")
    return backend


def reply_of(graph, *tools, **context):
    result = graph.invoke({"messages": "Sky?"}, context={"tools": [*tools] or [SKY], **context})
    reply = result["messages"][-1]
    return reply.text, [(call["name"], call["args"]) for call in reply.tool_calls], result


def check_written(name, text, expected, *tools):
    """A model that writes `text` is left to do so, and its calls are read."""
    graph = create_baseline(speaking(name, says("A:", *text, Recording.END)), "greedy")
    words, calls, result = reply_of(graph, *tools)
    assert (words, calls, result["reasoning"]) == ("", expected, text)
    for with_tokens in (True, False):
        assert is_allowed(learnt(name, with_tokens=with_tokens), text, *(tools or [SKY]))


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "sky", "parameters": {"city": "Oslo"}}',
        '{"type": "function", "name": "sky", "parameters": {"city": "Oslo"}}',
        '{"type":"function","name":"sky","parameters":{"city":"Oslo"}}',
        '{\n  "type": "function",\n  "name": "sky",\n  "parameters": {\n    "city": "Oslo"\n  }\n}',
        '\n{ "name": "sky", "arguments": {"city":"Oslo"} }',
    ],
)
def test_a_call_that_is_one_json_object(text):
    check_written("object", text, OSLO)
    tagged = speaking("object", says("A:", "<|python_tag|>", *text))
    assert reply_of(create_baseline(tagged, "greedy"))[:2] == ("", OSLO)


def test_lists_and_objects_inside_it_may_be_indented_or_compact():
    pair = {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "boolean"}]}
    route = tool("route", at=pair, more={"type": "object"}, via={"items": {"type": "number"}})
    text = '{"name":"route","parameters":{"at":[\n\t1,true\n],"more":{"a":[{}]},"via":[ 2\n]}}'
    check_written(
        "object", text, [("route", {"at": [1, True], "more": {"a": [{}]}, "via": [2]})], route
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"type": "function", "name": "moon", "parameters": {}}',
        '{"type": "function", "name": "sky", "description": "The weather."}',
        '{\n  "type": "cloud"\n}',
    ],
)
def test_other_json_is_a_reply(text):
    graph = create_baseline(speaking("object", says("A:", *text)), "greedy")
    assert reply_of(graph)[:2] == (text, [])


@pytest.mark.parametrize("key", ["name", "number", "type"])
def test_an_object_for_the_schema_may_begin_like_a_call(key):
    schema = {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}
    for text, calls in [
        (f'{{"{key}": "snow"}}', []),
        ('{"type": "function", "name": "sky", "parameters": {"city": "Oslo"}}', OSLO),
        ('{"name": "sky", "parameters": {"city": "Oslo"}}', OSLO),
    ]:
        graph = create_baseline(speaking("object", says("A:", *text)), "greedy")
        _, made, result = reply_of(graph, response_schema=schema)
        assert (made, result["parsed"]) == (calls, None if calls else {key: "snow"})


def test_free_layout_still_holds_values_to_the_schema_and_blanks_to_a_bound():
    call = '{"name":"sky","parameters":{%s"city":"%s"}}'
    assert is_allowed(learnt("object"), call % ("\n" + " " * 8, "Oslo"), SKY)
    assert not is_allowed(learnt("object"), call % ("", "Paris"), SKY)
    assert not is_allowed(learnt("object"), call % ("\n" + " " * 99, "Oslo"), SKY)


def test_after_a_tag_the_layout_is_no_choice_and_so_no_doubt():
    script = {"A:": "<tool_call>", '"name":': {" ": 0.5, '"': 0.5}, '"city": "': "Oslo"}
    graph = create_baseline(speaking("announced", script), "greedy")
    _, calls, result = reply_of(graph, parallel_tool_calls=False)
    assert (calls, result["vote_share"]) == (OSLO, 1.0)


BARE = "<function=sky>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize("name", ["None", "null"])
def test_a_call_without_its_first_tag(name):
    check_written(name, BARE, OSLO)
    second = "<tool_call>\n<function=sea>\n</function>\n</tool_call>"
    check_written(name, BARE + second, [*OSLO, ("sea", {})], SKY, SEA)


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_words_before_such_a_call_are_kept_and_streamed_without_it(create):
    graph = create(speaking("null", says("A:", "I", " look.", "\n", *BARE)))
    assert reply_of(graph, SKY, SEA)[:2] == ("I look.", OSLO)
    chunks = list(ChatReasoner(graph=graph).bind_tools([SKY, SEA]).stream("Sky?"))
    assert "".join(chunk.text for chunk in chunks) == "I look."


def test_a_fork_at_the_name_of_such_a_call():
    script = {**says("A:", "Hm. ", "<", "function="), "function=": {"sky": 0.6, "sea": 0.4}}
    script |= says("=sky", *BARE.removeprefix("<function=sky"))
    graph = create_recroll(speaking("null", script), verifier=lambda one: "sea" in one.answer)
    assert reply_of(graph, SKY, SEA, parallel_tool_calls=False)[:2] == ("Hm.", [("sea", {})])


@pytest.mark.parametrize("text", ["<functional> is a header.", "Try <function=skyline>.", "a <"])
def test_a_tag_that_names_no_tool_is_words(text):
    graph = create_baseline(speaking("null", says("A:", *text)), "greedy")
    assert reply_of(graph)[:2] == (text, [])


@pytest.mark.parametrize("name", ["None", "null"])
@pytest.mark.parametrize(
    ("schema", "meanings"),
    [
        ({"type": ["string", "null"]}, {"null": None, "None": None, "None left": "None left"}),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, {"null": None, "None": None}),
        ({"enum": ["a", None]}, {"null": None, "None": None}),
        ({"type": "string"}, {"null": "null", "None": "None", "True": "True"}),
        ({"type": "boolean"}, {"true": True, "True": True, "False": False}),
        ({"type": "array"}, {"[null, None, True]": [None, None, True]}),
    ],
)
def test_an_unquoted_value_has_jsons_words_and_pythons(name, schema, meanings):
    for word, value in meanings.items():
        text = "<tool_call>\n" + BARE.replace("Oslo", word)
        check_written(name, text, [("sky", {"city": value})], tool("sky", city=schema))


@pytest.mark.parametrize("arguments", ['{"city":"Oslo"}', '{\n  "city": "Oslo"\n}'])
@pytest.mark.parametrize(
    "header",
    [
        " to=functions.sky<|channel|>commentary json",
        " to=functions.sky<|channel|>commentary <|constrain|>json",
        "<|channel|>commentary to=functions.sky <|constrain|>json",
        "<|channel|>commentary to=functions.sky<|constrain|>json",
        "<|channel|>analysis to=functions.sky",
    ],
)
def test_a_header_has_its_fields_in_either_order(header, arguments):
    check_written("channels", f"{header}<|message|>{arguments}", OSLO)


TEXT = tool("note", text={"type": "string"})


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("a b", "a b"),
        ("a < b", "a < b"),
        ("<![CDATA[a <b>\n& c]]>", "a <b>\n& c"),
        ("<![CDATA[a]]>", "a"),
    ],
)
def test_a_string_may_be_in_a_cdata_section(written, value):
    text = f'<function name="note"><param name="text">{written}</param></function>'
    check_written("sections", text, [("note", {"text": value})], TEXT)


def test_a_section_is_held_to_the_schema_and_must_be_closed():
    short = tool("note", text={"type": "string", "maxLength": 12})
    call = '<function name="note"><param name="text"><![CDATA[%s</param></function>'
    allowed = [
        is_allowed(learnt("sections"), call % s, short) for s in ("a]]>", "a", "a" * 13 + "]]>")
    ]
    assert allowed == [True, False, False]


def test_a_calls_id_is_given_to_the_model_and_costs_no_confidence():
    script = {"A:": "<|calls|>", '"city": "': "Oslo", '"}<|done|>': "<|id|>"}
    script |= {"<|name|>": "sky", 'Oslo"}<|done|><|id|>': {"x": 0.5, "y": 0.5}}
    graph = create_baseline(speaking("ids", script), "greedy")
    _, calls, result = reply_of(graph, parallel_tool_calls=False)
    assert (calls, result["vote_share"]) == (OSLO, 1.0)
    three = learnt("ids").chat_format.calls.write([{"name": "sea", "arguments": {}}] * 3)
    assert len({part.partition("<")[0] for part in three.split("<|id|>")[1:]}) == 3
    check_written("ids", three, [("sea", {})] * 3, SEA)


@pytest.mark.parametrize("name", FORMATS)
def test_a_random_model_makes_a_valid_call_in_any_spelling(name):
    tokenizer = stock(name)
    backend = TransformersBackend.from_model(tiny_model(vocab_size=len(tokenizer)), tokenizer)
    pick = tool("pick", code={"type": ["string", "null"], "maxLength": 3}, ok={"type": "boolean"})
    context = {"tool_choice": "required", "parallel_tool_calls": False, "max_new_tokens": 300}
    graph = create_gcot(backend, embeddings=Vectors())
    [(_, arguments)] = reply_of(graph, pick, k=3, **context)[1]
    jsonschema.validate(arguments, pick["function"]["parameters"])
