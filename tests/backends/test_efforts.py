"""Each template is told whether and how hard to think in its own terms."""

import pytest

from backtrail.graphs import create_baseline
from backtrail.llm_backends.templates.tokenizer import HFTokenizer
from support.models import TEMPLATE, tiny_tokenizer
from support.scripts import Recording, says
from support.templates import NAMES, ours
from support.tools import SKY

ASKED = [{"role": "user", "content": "?"}]
SCALE = ["minimal", "low", "medium", "high", "xhigh", "max"]


def only(*levels):
    """A template that shows one of `levels`, by default the first, and refuses any other."""
    return (
        f"{{% set e = reasoning_effort | default('{levels[0]}') %}}{{% if e not in {levels} %}}"
        "{{ raise_exception('no such effort') }}{% endif %}{{ e }}"
    )


def ending(template, **template_args):
    tokenizer = HFTokenizer(tiny_tokenizer(TEMPLATE + template), None, None)
    prompt = tokenizer.decode(tokenizer.encode_chat(ASKED, **template_args))
    return prompt.rpartition("assistant\n")[2]


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        (only("xhigh", "medium", "low"), "low low medium xhigh xhigh xhigh"),
        (only("none", "high"), "high high high high high high"),
        ("{{ reasoning_effort }}", "low low medium high high high"),
        ("{{ reasoning_strength }}", "low low medium high high high"),
        (
            "{{ reasoning_effort if reasoning_effort in ['low', 'high'] else 'max' }}",
            "low low high high max max",
        ),
        ("{{ 'on' if thinking else 'off' }}", "on on on on on on"),
    ],
)
def test_an_effort_becomes_the_nearest_that_the_template_takes(template, shown):
    assert [ending(template, reasoning_effort=effort) for effort in SCALE] == shown.split()


@pytest.mark.parametrize(
    "off",
    [
        {"enable_thinking": False},
        {"reasoning_effort": "none"},
        {"enable_thinking": False, "reasoning_effort": "high", "thinking": True},
    ],
)
@pytest.mark.parametrize(
    ("template", "shown"),
    [
        (only("high", "none"), "none"),
        (only("high", "low"), "low"),
        ("{{ 'off' if thinking is false else 'on' }}", "off"),
        (
            "{% if enable_thinking is false %}off{% else %}" + only("low", "max") + "{% endif %}",
            "off",
        ),
    ],
)
def test_thinking_is_turned_off_or_else_down(template, shown, off):
    assert ending(template, **off) == shown


def test_thinking_is_turned_on_only_when_asked_for():
    template = only("none", "high")
    assert (ending(template), ending(template, enable_thinking=True)) == ("none", "high")


def test_what_is_said_in_the_templates_own_terms_is_left_alone():
    assert ending("{{ reasoning_effort }}", reasoning_effort=37) == "37"
    both = {"reasoning_effort": "low", "reasoning_strength": "xhigh"}
    assert ending("{{ reasoning_strength }}", **both) == "xhigh"
    assert ending("{{ thinking }}", reasoning_effort="high", thinking=False) == "False"
    with pytest.raises(ValueError, match="refuses the messages: no such effort"):
        ending(only("low", "high"), reasoning_effort="heroic")


@pytest.mark.parametrize(
    ("name", "effort", "sign"),
    [
        ("qwen3_8", "high", "xhigh"),
        ("mistral_medium_3_5", "low", '"reasoning_effort": "high"'),
        ("deepseekv3_v5", "low", "<think>"),
        ("gptoss", "none", "Reasoning: low"),
    ],
)
def test_real_templates(name, effort, sign):
    assert sign in ours(name).decode(ours(name).encode_chat(ASKED, reasoning_effort=effort))


def test_the_end_of_the_users_turn_is_not_taken_for_that_of_a_thought():
    tokenizer = ours("gptoss")
    assert tokenizer.decode(tokenizer.encode_chat(ASKED)).endswith("?<|end|><|start|>assistant")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_no_real_template_refuses_an_effort(name):
    tokenizer = ours(name)
    if tokenizer.chat_format.template_knows_thinking:
        assert all(tokenizer.encode_chat(ASKED, reasoning_effort=e) for e in ["none", *SCALE])


def scripted(template, script):
    backend, real = Recording(script), HFTokenizer(tiny_tokenizer(template), None, None)
    tokenizer = backend.load_tokenizer()
    tokenizer.chat_format = real.chat_format
    tokenizer.encode_chat = lambda *turns, **args: tokenizer.encode(
        real.decode(real.encode_chat(*turns, **args))
    )
    return backend


def after_a_result(reply_starts, script, **template_args):
    template = (
        "{{ tools }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls %}"
        "<call>{{ c.function.name }}<args>{{ c.function.arguments | tojson }}{% endfor %}</turn>"
        "{% endfor %}{% if add_generation_prompt and " + reply_starts + " %}<assistant>"
        "{{ '<think></think>' if enable_thinking is false }}{% endif %}"
    )
    call = {"name": "sky", "args": {"city": "Oslo"}, "id": "1"}
    messages = [
        ("user", "Sky?"),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "grey", "tool_call_id": "1"},
    ]
    backend = scripted(template, script)
    context = {"tools": [SKY], "template_args": template_args}
    result = create_baseline(backend, "greedy").invoke({"messages": messages}, context=context)
    return result["answer"], any("<think>" in text for text in backend.contexts)


@pytest.mark.parametrize("template_args", [{}, {"enable_thinking": False}])
def test_no_thought_is_forced_where_the_turn_goes_on_after_a_result(template_args):
    goes_on, script = "messages[-1].role == 'user'", {"grey</turn>": "Grey."}
    assert after_a_result(goes_on, script, **template_args) == ("Grey.", False)


def test_a_thought_after_a_result_is_kept_if_the_model_or_a_new_turn_begins_one():
    thought = says("<think>\n", "Hm.", "\n", "</think>", "\n\n", "Grey.")
    assert after_a_result("true", thought) == ("Grey.", True)
    own = {**says("grey</turn>", "<think>", "\n"), **thought}
    assert after_a_result("messages[-1].role == 'user'", own) == ("Grey.", True)


@pytest.mark.parametrize("tools", [[], [SKY]])
def test_a_thought_that_the_template_has_written_empty_is_not_opened_again(tools):
    template = (
        "{% for m in messages %}{{ '<new><think!>' ~ m.thinking ~ '<stop>' if m.thinking }}"
        "<new>{% for c in m.tool_calls %}<call>{{ c.function.name }}<args>"
        "{{ c.function.arguments | tojson }}{% else %}<say>{{ m.content }}{% endfor %}</s>"
        "{% endfor %}{% if add_generation_prompt %}"
        "{{ '<new><think!><stop>' if reasoning_effort in ['low'] }}<new>{% endif %}"
    )
    backend = scripted("{{ tools }}" + template, says("<stop><new>", "<say>", "Grey."))
    context = {"tools": tools, "template_args": {"reasoning_effort": "low"}}
    context |= {} if tools else {"answer_format": "text"}
    result = create_baseline(backend, "greedy").invoke({"messages": "Sky?"}, context=context)
    assert result["answer"] == "Grey."
    assert {text.count("<think!>") for text in backend.contexts} == {1}
