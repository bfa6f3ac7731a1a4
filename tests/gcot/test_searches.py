"""One contract for all of GCoT's searches. A new one needs an entry in CASES."""

import pytest

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.nodes.gcot.cluster import recount
from backtrail.nodes.gcot.searches import SEARCHES
from backtrail.nodes.gcot.searches.base import FormatSearch
from backtrail.nodes.gcot.strategies import Strategies
from support.contract import QUESTION, any_age, check_result, check_resuming, streamed
from support.scripts import VALLEY, Recording, Vectors, thread
from support.tools import SKY, calling_model

CITIES = {'"city": "': {"Oslo": 0.6, "Rome": 0.3}}
FEW = {"(a)": 0.5, "(b)": 0.5}
CASES = {
    "branching": (VALLEY, {"backtracking": "valley"}),
    "sampling": (VALLEY, {"branching": "sampled", "top_k": 2, "backtracking": "none"}),
    "beam": (VALLEY, {"branching": "beam", "backtracking": "none"}),
    "in_code": ({"A:": "```\n", "```\n": {"min": 0.6, "max": 0.4}}, {"answer_format": "code"}),
    "executing": ({"A:": "```\n", "```\n": {"min": 0.4, "max": 0.3, "sum": 0.3}, "min": FEW}, {}),
    "single": (VALLEY, {"answer_format": "text"}),
    "constrained": (CITIES, {"response_schema": SKY["function"]["parameters"]}),
    "calling": ({"A:": {"<tool_call>": 0.95, "Sunny": 0.05}, **CITIES}, {"tools": [SKY]}),
}
UNFORKED = {"sampling", "beam", "single", "calling"}


# That one needs a long input. tests/grounding/test_long_documents.py checks it.
@pytest.fixture(params=[search.name for search in SEARCHES if search.name != "in_parts"])
def name(request):
    return request.param


@pytest.fixture
def create(name):
    script, settings = CASES[name]
    model, settings = (
        calling_model if "tools" in settings else Recording,
        GCoTSettings(k=3, **settings),
    )
    given = {
        "embeddings": Vectors(),
        "execute": (lambda _, code: code) if name == "executing" else None,
    }
    return lambda **options: create_gcot(model(script), settings, **given, **options)


def test_its_paths_and_clusters_add_up(create, name):
    result = check_result(create, name)
    paths, ranks = result["paths"], [path["ranks"] for path in result["paths"]]
    assert ranks == sorted(map(list, set(map(tuple, ranks))))
    assert paths[result["best_path"]]["answer"] == result["answer"]
    for index, cluster in enumerate(result["clusters"]):
        assert cluster["paths"] == [i for i, path in enumerate(paths) if path["cluster"] == index]
        weights = [paths[member]["weight"] for member in cluster["paths"]]
        assert cluster["confidence"] == pytest.approx(sum(weights))
    own = (len(path["token_ids"]) - path.get("reused_tokens", 0) for path in paths)
    assert result["usage"]["generated_tokens"] >= sum(own)


def test_a_fork_leaves_its_parent_at_its_position(create, name):
    paths = create().invoke(QUESTION, context={"grounding": "off"})["paths"]
    forks = [path for path in paths if path["parent"] is not None]
    assert bool(forks) == (name not in UNFORKED)
    for fork in forks:
        own, parents, kept = (
            fork["token_ids"],
            paths[fork["parent"]]["token_ids"],
            fork["fork_position"] - 1,
        )
        assert (own[:kept], own[kept] != parents[kept]) == (parents[:kept], True)


def test_it_streams_its_last_path_once(create):
    last = create().invoke(QUESTION)["paths"][-1]
    assert streamed(create, path=last["ranks"], part="reasoning") == last["text"]


@any_age
def test_it_resumes(create, name, saver, is_older):
    check_resuming(create, name, saver, is_older=is_older)


def test_its_stored_output_votes_the_same_again(create):
    graph = create()
    result = graph.invoke(QUESTION)
    vote, again = recount(graph.settings, Strategies(embeddings=Vectors()), result | QUESTION)
    assert vote.share == result["vote_share"]
    assert again.items() <= result.items()


def test_the_choice_outlasts_a_later_context(saver):
    graph = create_gcot(Recording(VALLEY), embeddings=Vectors(), checkpointer=saver)
    graph.invoke(QUESTION, thread(), context={"k": 2}, interrupt_after=["prepare"])
    assert graph.invoke(None, thread(), context={"branching": "beam"})["algorithm"] == "branching"


def test_settings_that_cannot_be_met_are_refused_before_any_decoding(create):
    graph = create()
    with pytest.raises(ValueError, match="max_paths"):
        graph.invoke(QUESTION, context={"ranks": [1, 2, 3], "max_paths": 2})
    assert graph.backend.requests == []


def test_a_new_search_is_one_class_and_one_entry(monkeypatch):
    class Twice(FormatSearch):
        name = "twice"

        def among(self, starts):
            return starts * 2

    monkeypatch.setattr("backtrail.nodes.gcot.searches.SEARCHES", [Twice, *SEARCHES])
    result = create_gcot(Recording(VALLEY), embeddings=Vectors()).invoke(QUESTION)
    assert (result["algorithm"], [p["answer"] for p in result["paths"]]) == ("twice", ["yes"] * 2)
