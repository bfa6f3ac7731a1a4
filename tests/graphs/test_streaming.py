import asyncio

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import TypeAdapter

from backtrail.nodes import ClusterEvent, RollbackEvent, TokenEvent, ValleyEvent
from support.scripts import VALLEY, Recording

QUESTION = {"question": "Who?"}
EVENT = TypeAdapter(TokenEvent | ValleyEvent | RollbackEvent | ClusterEvent)


def stream(graph, given, **options):
    return list(graph.stream(given, **options))


def astream(graph, given, **options):
    async def collect():
        return [chunk async for chunk in graph.astream(given, **options)]

    return asyncio.run(collect())


pytestmark = pytest.mark.parametrize("read", [stream, astream])


def events(read, graph, kind, **options):
    found = read(graph, QUESTION, stream_mode="custom", **options)
    found = [chunk[1] for chunk in found] if options.get("subgraphs") else found
    assert [EVENT.validate_python(event, strict=True) for event in found] == found
    return [event for event in found if event.pop("type") == kind]


@pytest.mark.parametrize("subgraphs", [False, True])
def test_token_events_add_up_to_the_paths(read, gcot, subgraphs):
    texts = {}
    for event in events(read, gcot(), "token", subgraphs=subgraphs):
        key = (*event["path"], event["part"])
        texts[key] = texts.get(key, "") + event["text"]
    assert texts[1, 1, "reasoning"] == " Von Miller plays hockey"
    assert texts[1, 2, "reasoning"] == " Von Trier directs"
    assert texts[2, "answer"] == " no"


def test_valleys_and_clusters(read, gcot):
    valley = {"path": [1], "position": 3, "token": " plays", "prob": 0.15}
    assert events(read, gcot(), "valley") == [valley]
    clusters = events(read, gcot(), "cluster")
    assert [cluster.pop("is_winner") for cluster in clusters] == [False, True]
    assert clusters == gcot().invoke(QUESTION)["clusters"]


def test_rollbacks(read, recroll):
    first, second = events(read, recroll(), "rollback", context={"max_rounds": 2})
    removed = {"removed": " a\n\nb\n\nc", "summary": "tried abc"}
    assert first == {"round": 1, "rollback_to": 0, **removed, "depth": 1}
    assert second["removed"] == "[tried abc]d\n\ne"


def test_a_round_streams_the_paths_of_its_search(read, gcot, recroll):
    backend = Recording(VALLEY)
    graph = recroll(backend, generate=gcot(backend))
    tokens = events(read, graph, "token", context={"max_rounds": 1})
    assert {"path": [2], "part": "reasoning", "text": " No"} in tokens
    assert "generate:explore:backtrack" in graph.get_graph(xray=True).nodes


@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize("subgraphs", [False, True])
def test_only_the_reply_reaches_the_messages_stream(read, create, embedded, subgraphs):
    graph = create()
    if embedded:
        graph = StateGraph(MessagesState).add_node("a", graph).add_edge(START, "a").compile()
    chunks = read(
        graph,
        {"messages": [{"role": "user", "content": "Who?", "id": "1"}]},
        stream_mode="messages",
        subgraphs=subgraphs,
    )
    replies = [(chunk[1] if subgraphs else chunk)[0] for chunk in chunks]
    assert [reply.type for reply in replies if reply.content != "Who?"] == ["ai"]
