"""Formats are learned from real chat templates, and calls are spelt as those spell them."""

from contextlib import suppress
from functools import cache
from itertools import product

import jsonschema
import pytest
from jinja2 import TemplateError

from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import TransformersBackend
from backtrail.llm_backends.templates.tokenizer import HFTokenizer
from support.models import tiny_model, tiny_tokenizer
from support.templates import NAMES, is_allowed, ours, stock
from support.tools import TEMPLATES, tool

STRING = {"type": "string"}
STOP = {"type": "object", "properties": {"at": STRING, "open": {"type": ["boolean", "null"]}}}
TRIP = tool(
    "plan_trip",
    city={"enum": ["Köln", "Oslo"]},
    days={"type": "integer", "minimum": 1},
    note=STRING,
    pets={"type": "boolean"},
    route={"type": "object", "properties": {"stops": {"type": "array", "items": STOP}}},
    sights={"type": "array", "items": STRING},
    zip={"type": "string", "pattern": r"^\d{5}$"},
)
PLAN = tool("plan")
TRIP["function"]["description"] = PLAN["function"]["description"] = "Plans."
ARGUMENTS = {
    "city": "Köln",
    "days": 3,
    "note": "Zoë's <b>list</b>:\n  1. 寿司 \\ tea\n",
    "pets": False,
    "route": {"stops": [{"at": 'the "Dom"\nside', "open": None}, {"open": True}]},
    "sights": ["l'île", ""],
    "zip": "50667",
}
CALLS = [{"name": "plan_trip", "arguments": ARGUMENTS}, {"name": "plan", "arguments": {}}]
FAMILIES = [
    *("deepseekv3", "deepseekv3_v5", "deepseekv4_1_flash", "gemma4", "glm4moe", "glm5", "gptoss"),
    *("inkling", "laguna", "lfm2_2_5", "lfm2_v2", "llama3_2", "mistral_large_4", "muse_spark"),
    *("nemotron_3_ultra", "olmo3_instruct", "qwen3", "qwen3_5_think", "qwen3_coder_v2"),
]


def rendered(name, calls, **options):
    made = [{"type": "function", "id": f"abcdefgh{i}", "function": c} for i, c in enumerate(calls)]
    reply = {"role": "assistant", "content": "", "tool_calls": made}
    reply = ours(name, **options).chat_format.calls.for_the_template(reply)
    turns = [{"role": "user", "content": "?"}, reply]
    return stock(name, **options).apply_chat_template(turns, tools=[TRIP, PLAN], tokenize=False)


def writes_calls(name):
    for arguments, content in product([{"a": "needle"}, '{"a": "needle"}'], ["", "Well.", None]):
        call = {
            "type": "function",
            "id": "abcdefghi",
            "function": {"name": "plan", "arguments": arguments},
        }
        turns = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": content, "tool_calls": [call]},
        ]
        with suppress(TemplateError, TypeError):
            if "needle" in stock(name).apply_chat_template(turns, tools=[PLAN], tokenize=False):
                return True
    return False


def check_calls(name, **options):
    tokenizer = ours(name, **options)
    form = tokenizer.chat_format.tool_calls
    calls = CALLS if form.between else CALLS[:1]
    text = form.write(calls)
    assert text in rendered(name, calls, **options)
    found = form.find(text, ["plan", "plan_trip"], lambda tool, key, value: key != "zip")
    assert (found[0], [placed.call for placed in found[1]]) == ("", calls)
    assert is_allowed(tokenizer, text, TRIP, PLAN)
    for wrong in ({"city": "Rome"}, {"days": 0}, {"zip": "5066"}, {"sights": [1]}, {"extra": 1}):
        text = form.write([{"name": "plan_trip", "arguments": ARGUMENTS | wrong}])
        assert not is_allowed(tokenizer, text, TRIP, PLAN), wrong


@pytest.mark.parametrize("name", FAMILIES)
def test_calls_are_spelt_allowed_and_read_back(name):
    check_calls(name)


@pytest.mark.slow
@pytest.mark.parametrize("with_tokens", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_every_template_that_writes_calls(name, with_tokens):
    assert not ours(name).chat_format.why_no_tools
    if ours(name).chat_format.tool_calls:
        check_calls(name, with_tokens=with_tokens)
    else:
        assert not writes_calls(name)


@cache
def random_backend(name):
    tokenizer = stock(name)
    model = tiny_model(vocab_size=len(tokenizer), max_position_embeddings=8192)
    return TransformersBackend.from_model(model, tokenizer)


@pytest.mark.parametrize("name", [*FAMILIES, "gemma3", "phi4"])
def test_a_random_model_makes_a_valid_call_and_reads_its_result(name):
    short = {"type": "string", "maxLength": 3}
    items = {"type": "array", "items": short, "maxItems": 2}
    pick = tool("pick", city={"enum": ["Köln", 7]}, code=short, ok={"type": "boolean"}, tags=items)
    settings = GCoTSettings(
        tools=[pick], tool_choice="required", parallel_tool_calls=False, max_new_tokens=420
    )
    graph = create_baseline(random_backend(name), "greedy", settings)
    result = graph.invoke({"messages": [("user", "Pick.")]})
    [call] = result["tool_calls"]
    jsonschema.validate(call["args"], pick["function"]["parameters"])
    assert result["fields"]["/0/args/code"]["value"] == call["args"]["code"]
    answer = {"role": "tool", "content": "It is picked.", "tool_call_id": call["id"]}
    task = next(graph.stream({"messages": [*result["messages"], answer]}))["prepare"]["task"]
    prompt = graph.backend.load_tokenizer().decode(task["token_ids"])
    assert "It is picked." in prompt.partition("Pick.")[2].partition("tags")[2]


@pytest.mark.parametrize(
    ("name", "opening", "closing", "end"),
    [
        ("qwen3", "<think>\n", "\n</think>\n\n", "<|im_end|>"),
        ("glm5", "<think>", "</think>", "<|user|>"),
        ("laguna", "<think>\n", "\n</think>\n", "</assistant>"),
        ("mistral_large_4", "[THINK]", "[/THINK]", "</s>"),
        ("gemma4_v5", "<|channel>thought\n", "\n<channel|>", "<turn|>"),
        ("cohere2", "<think>\n", "\n</think>\n\n", "<|END_RESPONSE|>"),
        (
            "muse_spark",
            " to=self<|message|>",
            "<|eom|><|start|>assistant to=user<|message|>",
            "<|eot|>",
        ),
    ],
)
def test_thinking_and_end_markers(name, opening, closing, end):
    tokenizer = ours(name)
    chat = tokenizer.chat_format
    assert (chat.opening, chat.closing) == (opening, closing)
    assert end in [*chat.stop, *(tokenizer.decode([id]) for id in tokenizer.end_ids)]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("<call>{{ c.id }}<args>{{ c.function.arguments | tojson }}", "its id"),
        ("<call>{{ c.function.name }} {{ c.function.arguments.values() | join(' ') }}", "not JSON"),
    ],
)
def test_a_format_that_cannot_be_reproduced_is_refused(call, cause):
    before, _, after = TEMPLATES["newer mistral"].partition("[TOOL_CALLS]")
    template = before + call + after[after.index("{% endfor %}") :]
    assert cause in HFTokenizer(tiny_tokenizer(template), None, None).chat_format.why_no_tools
    backend = TransformersBackend.from_model(tiny_model(), tiny_tokenizer(template))
    with pytest.raises(ValueError, match=f"cannot reproduce: .*{cause}"):
        create_baseline(backend, "greedy").invoke({"question": "?"}, context={"tools": [PLAN]})


def learned(calls):
    source = "{{ tools }}{% for m in messages %}<turn>{{ m.role }}\n{% if m.tool_calls %}"
    source += calls + "{% else %}{{ m.content }}{% endif %}</s>{% endfor %}"
    source += "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
    return HFTokenizer(tiny_tokenizer(source), None, None)


EACH = "{% for c in m.tool_calls %}"


def test_tags_that_only_enclose_words_may_be_left_out():
    tokenizer = learned("<a>{{ m.content }}</a>" + EACH + "{{ c.function | tojson }}{% endfor %}")
    bare = '{"name": "plan", "arguments": {}}'
    for text in (bare, "<a></a>" + bare):
        assert is_allowed(tokenizer, text, PLAN)
        assert tokenizer.chat_format.calls.find(text, ["plan"])[1][0].call == CALLS[1]


def test_a_name_inside_the_first_tag_and_a_running_number():
    call = "<call={{ c.function.name }}>{{ c.function.arguments | tojson }}</{{ loop.index }}>"
    form = learned("{{ m.content }}" + EACH + call + "{% endfor %}").chat_format.calls
    assert form.find("Well.<call=plan>{}</1>", ["plan"])[0] == "Well."
    assert form.between is None


@pytest.mark.parametrize("name", ["gemma4", "lfm2_v2", "olmo3_instruct", "qwen3_coder"])
def test_formats_and_odd_keys(name):
    free = {"type": "object"}
    odd = tool("f", **{"a=b": STRING, "dc:day": {**STRING, "format": "date"}, "more": free})
    tokenizer, arguments = ours(name), {"a=b": "x", "dc:day": "2026-02-01", "more": {"a b": [1]}}
    form, call = tokenizer.chat_format.calls, {"name": "f", "arguments": arguments}
    assert is_allowed(tokenizer, form.write([call]), odd)
    assert form.find(form.write([call]), ["f"])[1][0].call == call
    arguments["dc:day"] = "tomorrow"
    assert not is_allowed(tokenizer, form.write([call]), odd)
