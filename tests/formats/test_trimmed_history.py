"""A conversation that its client has shortened loses nothing more under a real template."""

import pytest
from langchain_core.messages import AIMessage, ToolMessage

from backtrail.graphs import GCoTSettings, create_baseline
from support.scripts import Recording
from support.templates import ours
from support.tools import SKY


@pytest.mark.parametrize("name", ["gemma4", "gptoss", "deepseekv3", "qwen3", "llama3_2"])
@pytest.mark.parametrize("before", [[], [("user", "Well?")], [("user", "Well?"), ("ai", "Wait.")]])
def test_a_result_without_its_call_is_in_the_prompt_beside_a_whole_call(name, before):
    backend, tokenizer = Recording({}), ours(name)
    backend.load_tokenizer = lambda: tokenizer
    graph = create_baseline(backend, "greedy", GCoTSettings(tools=[SKY], max_new_tokens=4))
    call = {"name": "sky", "args": {"city": "Rome"}, "id": "kept"}
    messages = [
        *before,
        ToolMessage("Snow.", tool_call_id="gone"),
        AIMessage("", tool_calls=[call]),
        ToolMessage("Sun.", tool_call_id="kept"),
    ]
    task = next(graph.stream({"messages": messages}))["prepare"]["task"]
    written = tokenizer.chat_format.calls.write([{"name": "sky", "arguments": call["args"]}])
    after = tokenizer.decode(task["token_ids"]).partition("Snow.")[2]
    assert "Sun." in after.partition(written)[2]
