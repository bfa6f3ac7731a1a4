"""Where a thinking model branches, and what happens when its budget ends, with each marker."""

from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.graphs.baselines import BASELINES
from backtrail.llm_backends.templates.calls import HERMES
from backtrail.llm_backends.templates.chat_format import find_chat_format
from support.endpoint import WEATHER, serving, user
from support.scripts import ASKED, END, Recording, Vectors, says
from support.thinkers import FAMILIES, thinker

QUESTION = {"question": "How many are left of 23?"}
# Its first four tokens suggest 9.
THOUGHT = ["Maybe", " \\boxed{", "9", "}.", " No:", " 23", " less", " 9."]
REPLY = ["It is", " \\boxed{", "14", "}"]
CUT = {"max_new_tokens": 4, "max_reply_tokens": 9}

every_family = pytest.mark.parametrize("family", FAMILIES)


def gcot(backend, **settings):
    return create_gcot(backend, GCoTSettings(**{"k": 1, **settings}), embeddings=Vectors())


def recroll(backend, **settings):
    return create_recroll(backend, RecRollSettings(**{"max_rounds": 1, **settings}))


both_methods = pytest.mark.parametrize("method", [gcot, recroll])


@every_family
@both_methods
def test_a_thought_that_is_cut_off_is_closed_and_the_reply_answers(family, method):
    backend = thinker(family, THOUGHT, REPLY)
    events = method(backend, **CUT).stream(QUESTION, stream_mode=["custom", "values"])
    *events, (_, result) = events
    text = "".join([*THOUGHT[:4], *FAMILIES[family].closing, *REPLY])
    assert (result["answer"], result["reasoning"]) == ("14", text)
    assert (result.get("paths") or result["rounds"])[0]["finish_reason"] == "length"
    assert "".join(e["text"] for _, e in events if e.get("part") == "reasoning") == text


@every_family
@pytest.mark.parametrize("budget", range(8, 19, 2))
def test_the_budget_may_end_anywhere_in_the_closing_or_the_reply(family, budget):
    [path] = gcot(thinker(family, THOUGHT, REPLY), max_new_tokens=budget).invoke(QUESTION)["paths"]
    assert path["text"] == "".join([*THOUGHT, *FAMILIES[family].closing, *REPLY])
    assert (path["answer_tokens"], path["answer_source"]) == (["14"], "path")


@pytest.mark.parametrize("name", [*BASELINES, gcot, recroll])
@pytest.mark.parametrize("budget", [7, 30])
def test_stop_strings_end_the_reply_and_not_the_thought(name, budget):
    backend = thinker("qwen3", THOUGHT, [*REPLY, " No:", " more"])
    settings = {"stop": ["No:", "\n\n"], "max_new_tokens": budget, "max_reply_tokens": 9}
    if callable(name):
        graph = name(backend, **settings)
    else:
        graph = create_baseline(backend, name, GCoTSettings(**settings, k=1))
    result = graph.invoke(QUESTION)
    assert result["answer"] == "14"
    assert result["reasoning"].endswith("</think>\n\nIt is \\boxed{14}")


@pytest.mark.parametrize("name", BASELINES)
def test_no_baseline_votes_on_half_a_thought(name):
    settings = GCoTSettings(**CUT, k=1)
    graph = create_baseline(thinker("qwen3", THOUGHT, REPLY), name, settings)
    assert graph.invoke(QUESTION)["answer"] == "14"


@both_methods
@pytest.mark.parametrize("way", [{}, {"extraction": "rule"}, {"answer_pattern": r"\d+"}])
def test_no_way_to_extract_reads_half_a_thought(method, way):
    for reply, answer in ((REPLY, "14"), ([], "")):
        result = method(thinker("qwen3", THOUGHT, reply), **CUT, **way).invoke(QUESTION)
        assert (result.get("paths") or result["rounds"])[0]["answer"] == answer


def test_the_answers_tokens_are_found_past_the_thought():
    [path] = gcot(thinker("qwen3", THOUGHT, REPLY), **CUT).invoke(QUESTION)["paths"]
    assert (path["answer_tokens"], path["generated_tokens"]) == (["14"], 11)


def test_a_search_in_every_round_keeps_the_reply():
    backend = thinker("ministral", THOUGHT, REPLY)
    settings = RecRollSettings(**CUT, max_rounds=1)
    result = create_recroll(backend, settings, generate=gcot(backend)).invoke(QUESTION)
    assert (result["answer"], result["reasoning"].partition("[/THINK]")[2]) == (
        "14",
        "".join(REPLY),
    )


def test_the_closing_is_not_recorded_as_the_models_choice():
    backend = thinker("qwen3", THOUGHT, REPLY)
    [played] = recroll(backend, **CUT, record_calls=True).invoke(QUESTION)["rounds"]
    decode = backend.load_tokenizer().decode
    written = [decode(call["token_ids"]) for call in played["calls"]]
    assert written[:2] == ["".join(THOUGHT[:4]), "".join([*REPLY, END])]


@both_methods
def test_the_reply_takes_only_the_room_that_the_window_has(method):
    backend = thinker("qwen3", THOUGHT, [], {"</think>\n\n": "la", "la": "la"})
    backend.load_tokenizer().context_window = 500
    result = method(backend, max_new_tokens=4, max_reply_tokens=1000).invoke(QUESTION)
    assert 10 < result["reasoning"].count("la") < 500


def test_the_paper_has_no_reply_past_its_budget():
    backend = thinker("qwen3", THOUGHT, REPLY, {f"}}.{ASKED}": " 9"})
    result = create_gcot(backend, GCoTSettings.paper(k=1, max_new_tokens=4)).invoke(QUESTION)
    assert (result["answer"], result["reasoning"]) == ("9", "".join(THOUGHT[:4]))


OPENING_WORDS = {
    ">\n": {"Okay": 0.99, "Alright": 0.005},
    "Okay": {",": 0.92, ".": 0.07},
    "Okay,": {" so": 0.6, " let": 0.3},
    " so": {" a": 0.5, " b": 0.5},
}


@pytest.mark.parametrize(
    ("settings", "starts"),
    [
        (GCoTSettings(k=2), ["Okay, so a", "Okay, let"]),
        (GCoTSettings(k=2, min_choice=0.05), ["Okay, so a", "Okay."]),
        (GCoTSettings(k=2, max_new_tokens=2, max_reply_tokens=0), ["Okay,", "Okay."]),
        (GCoTSettings(k=2, branch_step=4), ["Okay, so a", "Okay, so b"]),
        (GCoTSettings.paper(k=2), ["Okay, so a", "Alright"]),
    ],
    ids=["default", "lower", "the closest call", "branch_step", "paper"],
)
def test_a_thinking_model_branches_at_its_first_real_choice(settings, starts):
    backend = Recording({**says("A:", "<think>", "\n"), **OPENING_WORDS})
    paths = create_gcot(backend, settings, embeddings=Vectors()).invoke(QUESTION)["paths"]
    assert [path["text"] for path in paths] == starts


def test_recroll_restarts_a_thought_at_its_first_real_choice():
    backend = Recording({**says("A:", "<think>", "\n"), **OPENING_WORDS})
    rounds = recroll(backend, max_rounds=2, criteria="never").invoke(QUESTION)["rounds"]
    assert [played["text"] for played in rounds] == ["Okay, so a", "Okay, let"]


def test_other_models_and_cot_decoding_branch_at_the_first_token():
    plain = Recording({**OPENING_WORDS, "A:": OPENING_WORDS[">\n"]})
    thinking = Recording({**says("A:", "<think>", "\n"), **OPENING_WORDS})
    for graph in (gcot(plain, k=2), create_baseline(thinking, "cot_decoding", GCoTSettings(k=2))):
        assert graph.invoke(QUESTION)["paths"][1]["text"] == "Alright"


CALL = ["<tool_call>", '\n{"name": "weather", "arguments": {"city": "Oslo"}}\n', "</tool_call>"]


@pytest.mark.parametrize("family", ["qwen3", "ministral", "gpt-oss"])
@both_methods
@pytest.mark.parametrize(
    ("settings", "reply", "text", "calls"),
    [
        ({"answer_format": "text"}, ["Hello", "."], "Hello.", []),
        ({"answer_format": "code"}, ["x = 1"], "x = 1", []),
        ({"labels": ["yes", "no"]}, ["no"], "no", []),
        ({"response_schema": {"type": "integer"}}, ["14"], "14", []),
        ({"tools": [WEATHER]}, CALL, "", [{"city": "Oslo"}]),
    ],
    ids=["text", "code", "labels", "json", "tools"],
)
def test_every_other_kind_of_answer_follows_the_closed_block(
    family, method, settings, reply, text, calls
):
    backend = thinker(family, THOUGHT, reply)
    tokenizer = backend.load_tokenizer()
    tokenizer.chat_format = replace(tokenizer.chat_format, tool_calls=HERMES)
    graph = method(backend, max_new_tokens=4, early_exit=None, **settings)
    message = graph.invoke({"messages": "Hi"})["messages"][-1]
    assert (message.text, [call["args"] for call in message.tool_calls]) == (text, calls)
    assert message.additional_kwargs["reasoning_content"] == "".join(THOUGHT[:4])


@every_family
def test_a_message_has_the_thinking_and_the_reply_apart(family):
    def blocks(**settings):
        graph = gcot(thinker(family, THOUGHT, REPLY), answer_format="short", **settings)
        message = graph.invoke({"messages": "How many?"})["messages"][-1]
        return message.additional_kwargs["reasoning_content"], message.text

    thought, reply = "".join(THOUGHT), "".join(REPLY)
    assert blocks() == (f"{thought}\n\n{reply}", "14")
    assert blocks(reply="full") == (thought, f"{reply}\n\nSo the answer is: 14")


def test_the_endpoint_streams_the_thinking_before_the_reply():
    with serving({"gcot": gcot(thinker("gemma4", ["Be", " kind.", " "], ["Hi", "!"]))}) as client:
        chunks = client.chat.completions.create(model="gcot", messages=user("Hello"), stream=True)
        deltas = [chunk.choices[0].delta.to_dict() for chunk in chunks]
    assert deltas[1:-1] == [
        {"reasoning_content": "Be"},
        {"reasoning_content": " kind."},
        {"content": "Hi"},
        {"content": "!"},
    ]


def test_earlier_thoughts_are_not_given_back_as_replies():
    backend = thinker("qwen3", THOUGHT, REPLY)
    earlier = AIMessage("Hello.", additional_kwargs={"reasoning_content": "Be kind."})
    gcot(backend).invoke({"messages": [HumanMessage("Hi"), earlier, HumanMessage("Thanks")]})
    assert backend.contexts[0].startswith("user: Hi\nassistant: Hello.\nuser: Thanks\n")


@pytest.mark.parametrize(
    ("said", "settings", "thinks"),
    [
        (["Why? /no_think"], {}, False),
        (["为什么/no_think"], {}, False),
        (["Why?"], {"system_prompt": "/no_think."}, False),
        (["Hi /no_think", "Hello", "Why?"], {}, False),
        (["Hi /no_think", "Hello", "/think Why?"], {}, True),
        (["Hi", "Say /no_think", "Why?"], {}, True),
        (["Why? /think"], {"template_args": {"enable_thinking": False}}, True),
        (["See a.org/think, /thinking, </think>"], {"system_prompt": "/no_think"}, False),
    ],
)
def test_the_last_switch_decides(said, settings, thinks):
    backend = thinker("qwen3", THOUGHT, REPLY)
    messages = [(("user", "assistant")[index % 2], text) for index, text in enumerate(said)]
    gcot(backend, answer_format="text", **settings).invoke({"messages": messages})
    start = "A:<think>\n" if thinks else "A:<think>\n\n</think>\n\n"
    assert backend.contexts[0].endswith(start)


@pytest.mark.parametrize(("first", "last"), [("/think", "/no_think"), ("/no_think", "/think")])
def test_an_overruled_switch_leaves_the_system_prompt(first, last):
    backend = thinker("qwen3", THOUGHT, REPLY)
    gcot(backend, system_prompt=f"Be brief. {first}").invoke({"question": f"How many? {last}"})
    assert f"system: Be brief. \nuser: How many? {last}" in backend.contexts[0]


@pytest.mark.parametrize("family", ["ministral", "gemma4"])
def test_a_model_that_does_not_open_a_block_is_not_made_to(family):
    backend = thinker(family, THOUGHT, REPLY, {"A:": "Hello"})
    assert gcot(backend).invoke({"messages": "Hi"})["messages"][-1].content_blocks == [
        {"type": "text", "text": "Hello"}
    ]


def test_the_judge_is_asked_in_the_final_channel():
    start = "A:<|channel|>analysis<|message|>"
    backend = thinker("gpt-oss", [], [], {start: {"\\boxed{1}": 0.6, "\\boxed{2}": 0.4}})
    gcot(backend, k=2, aggregation="judge").invoke(QUESTION)
    assert backend.contexts[-1].endswith(
        "".join(["A:", *FAMILIES["gpt-oss"].opening, *FAMILIES["gpt-oss"].closing])
        + "The best option is"
    )


@pytest.mark.parametrize(
    ("template", "tokens", "marker"),
    [
        ("", ["<s>", "[THINK]", "[/THINK]"], "[THINK]"),
        ("", ["◁think▷", "◁/think▷"], "◁think▷"),
        ("<thought></thought>", ["<think>"], "<thought>"),
        ("I think so", [], "<think>"),
    ],
)
def test_the_markers_come_from_the_template_and_else_from_the_vocabulary(template, tokens, marker):
    assert find_chat_format(template, tokens).open_thinking == marker
