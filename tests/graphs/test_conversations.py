"""Conversations as clients send them, in the chat templates of real families."""

import re
from importlib.resources import files

import pytest
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends.templates.tokenizer import HFTokenizer
from support.models import tiny_tokenizer
from support.scripts import Recording
from support.tools import SKY, TEMPLATES

CALL = {"name": "sky", "args": {"city": "Oslo"}, "id": "1"}
BROKEN = {**CALL, "args": '{"city": "Os'}
ASK, RULE, RESULT = (
    HumanMessage("ASK"),
    SystemMessage("RULE"),
    ToolMessage("RAIN", tool_call_id="1"),
)
EARLIER = [HumanMessage("EARLIER"), AIMessage("REPLY")]
CONVERSATIONS = {
    "a system message in the middle": [*EARLIER, RULE, ASK],
    "one at the end": [*EARLIER, ASK, RULE],
    "one after a reply": [*EARLIER, RULE],
    "one after a result": [ASK, AIMessage("", tool_calls=[CALL]), RESULT, RULE],
    "one alone": [RULE],
    "a developer message": [*EARLIER, ChatMessage("RULE", role="developer"), ASK],
    "a greeting first": [RULE, AIMessage("HELLO"), ASK],
    "empty messages": [SystemMessage(""), *EARLIER, HumanMessage(""), AIMessage(""), ASK],
    "an empty last message": [*EARLIER, HumanMessage("")],
    "an empty result": [ASK, AIMessage("", tool_calls=[CALL]), ToolMessage("", tool_call_id="1")],
    "broken arguments": [ASK, AIMessage("", invalid_tool_calls=[BROKEN]), RESULT],
    "words and a call": [ASK, AIMessage("I look.", tool_calls=[CALL]), RESULT],
    "a call with no result": [*EARLIER[:1], AIMessage("", tool_calls=[CALL]), ASK],
    "a question after a result": [*EARLIER[:1], AIMessage("", tool_calls=[CALL]), RESULT, ASK],
}


def refusing(condition):
    check = f"{{% for m in messages %}}{{% if {condition} %}}{{{{ raise_exception('no') }}}}"
    return check + "{% endif %}{% endfor %}" + TEMPLATES["mistral"]


STRICT = {
    "system first": refusing("m.role == 'system' and not loop.first"),
    "no system": refusing("m.role == 'system'"),
    "user first": refusing(
        "m.role == 'assistant' and 'user' not in messages[:loop.index0] | map(attribute='role')"
    ),
    "words or calls": refusing("m.role == 'assistant' and (not m.content) == (not m.tool_calls)"),
}
REAL = [
    file for file in (files("trl") / "chat_templates").iterdir() if file.name.endswith(".jinja")
]


def prompts_of(template):
    """Returns a function from messages to the prompt that a model with the template gets."""
    real, backend = (
        HFTokenizer(tiny_tokenizer(template), None, None),
        Recording({}, context_window=10**6),
    )
    scripted = backend.load_tokenizer()
    scripted.chat_format = real.chat_format
    scripted.encode_chat = lambda *a, **k: scripted.encode(real.decode(real.encode_chat(*a, **k)))
    tools = [SKY] if real.chat_format.tool_calls else []
    graph = create_baseline(backend, "greedy", GCoTSettings(tools=tools, answer_format="text"))

    def prompt(messages):
        return scripted.decode(
            next(graph.stream({"messages": messages}, stream_mode="updates"))["prepare"]["task"][
                "token_ids"
            ]
        )

    return prompt


@pytest.mark.parametrize(
    "template",
    [
        *(pytest.param(template, id=name) for name, template in STRICT.items()),
        *(
            pytest.param(file.read_text("utf-8"), id=file.name, marks=pytest.mark.slow)
            for file in REAL
            if not re.search("training|vlm|llava|idefics", file.name)  # those take only parts
        ),
    ],
)
def test_every_conversation_reaches_the_model_whole(template):
    prompt_for = prompts_of(template)
    for name, messages in CONVERSATIONS.items():
        prompt = prompt_for(messages)
        assert all(m.text in prompt for m in messages if m.text.isupper()), (name, prompt)


def test_a_template_that_accepts_a_late_system_message_gets_it_in_its_place():
    prompt = prompts_of(TEMPLATES["hermes"])([*EARLIER, RULE, ASK])
    assert "REPLY</s><turn>system\nRULE</s><turn>user\nASK" in prompt
