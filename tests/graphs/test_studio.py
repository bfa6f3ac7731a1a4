"""The real `langgraph dev`, with the repository's langgraph.json."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from backtrail.graphs import GCoTSettings, RecRollSettings
from support.models import SMOL
from support.processes import LocalServer

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
GCOT_NODES = {"prepare", "branch", "backtrack", "extract_answer", "review", "cluster"}
RECROLL_NODES = {"prepare", "traceback", "criteria", "feedback", "finish"}
SHORT = {"max_new_tokens": 12, "max_answer_tokens": 6, "answer_format": "short"}
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    shutil.copy(ROOT / "langgraph.json", folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    env = {
        **os.environ,
        "BACKTRAIL_MODEL": SMOL,
        "LANGGRAPH_STRICT_MSGPACK": "true",
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    with (
        LocalServer(command, "/ok", cwd=folder, env=env) as server,
        get_sync_client(url=server.url, api_key=None) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("graph", "nodes", "settings"),
    [
        ("gcot", GCOT_NODES, GCoTSettings),
        ("recroll", {*RECROLL_NODES, "generate"}, RecRollSettings),
        ("recroll_gcot", GCOT_NODES | RECROLL_NODES, RecRollSettings),
    ],
)
def test_the_drawing_and_the_forms(client, graph, nodes, settings):
    [assistant] = client.assistants.search(graph_id=graph)
    edges = client.assistants.get_graph(assistant["assistant_id"], xray=True)["edges"]
    for end in ("source", "target"):
        assert {edge[end].split(":")[-1] for edge in edges} >= nodes

    schemas = client.assistants.get_schemas(assistant["assistant_id"])
    form = schemas["context_schema"]["properties"]
    assert {name: field["description"] for name, field in form.items()} == {
        name: field.description for name, field in settings.model_fields.items()
    }
    assert {"question", "messages"} <= schemas["input_schema"]["properties"].keys()
    assert {"answer", "messages"} <= schemas["state_schema"]["properties"].keys()
    assert "confidence" in schemas["output_schema"]["properties"]


@pytest.mark.parametrize(
    ("graph", "context", "key"),
    [
        ("gcot", {"k": 2, "backtracking": "none"}, "paths"),
        ("recroll", {"max_rounds": 2, "max_summary_tokens": 8}, "rounds"),
        (
            "recroll_gcot",
            {
                "generate_context": {"k": 2},
                "max_rounds": 2,
                "criteria": "never",
                "max_summary_tokens": 8,
                "feedback": "carry_over",  # so that no sampled summary decides the answer
            },
            "rounds",
        ),
    ],
)
def test_a_streamed_run_with_a_changed_setting_and_then_a_chat(client, graph, context, key):
    thread, context = client.threads.create()["thread_id"], {**SHORT, **context}
    options = {"context": context, "stream_mode": ["values", "custom", "messages-tuple"]}
    parts = list(client.runs.stream(thread, graph, input={"question": QUESTION}, **options))
    assert [part.data for part in parts if part.event == "error"] == []
    assert "token" in {part.data["type"] for part in parts if part.event == "custom"}
    result = [part.data for part in parts if part.event == "values"][-1]
    assert len(result[key]) == 2
    assert "Paris" in result["answer"]

    chat = {"messages": [{"role": "user", "content": QUESTION}]}
    parts = list(client.runs.stream(thread, graph, input=chat, **options))
    [reply] = [part.data[0] for part in parts if part.event == "messages"]
    assert reply["content"].endswith(result["answer"])


def test_a_run_without_settings_pauses_and_takes_an_edit(client):
    thread, context = client.threads.create()["thread_id"], {**SHORT, "max_rounds": 1}
    given = {"question": QUESTION}
    client.runs.wait(thread, "recroll", input=given, context=context, interrupt_before=["feedback"])
    client.threads.update_state(thread, {"summary": "Mine."})
    assert [r["summary"] for r in client.runs.wait(thread, "recroll")["rounds"]] == ["Mine."]


def test_the_agent_is_drawn_and_answers(client):
    [assistant] = client.assistants.search(graph_id="agent")
    drawn = client.assistants.get_graph(assistant["assistant_id"], xray=True)
    assert {"model", "tools"} <= {node["id"] for node in drawn["nodes"]}
    schemas = client.assistants.get_schemas(assistant["assistant_id"])
    assert {"messages", "rollback"} <= schemas["state_schema"]["properties"].keys()
    state = client.runs.wait(None, "agent", input={"messages": "Find Nora Haddad's address."})
    assert state["messages"][-1]["type"] == "ai"
