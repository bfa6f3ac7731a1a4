import json

import pytest
from typer.testing import CliRunner

from backtrail.adapters import ChatReasoner, as_node, as_tool
from backtrail.adapters.evidence import overrules
from backtrail.cli.main import app
from backtrail.cli.methods import create_graphs
from backtrail.graphs import GCoTSettings
from backtrail.llm_backends import ScriptedBackend
from backtrail.llm_backends.common import factory as choice
from backtrail.nodes.voting.selector.model import _warn_once
from backtrail.views.chart import confidence_curves
from backtrail.views.report import describe
from support.endpoint import serving, user
from support.scripts import Vectors, both_ways
from support.selecting import SCRIPT, gcot, questions, results, selector

CAUTIOUS = {"min_probability": 0.6}


def test_a_selector_from_before_the_waves_gets_the_paths_it_learnt_from():
    then = {"branching": "fibonacci", "prior": "likely", "early_stop": False}
    older = selector().model_copy(update={"settings": {**selector().settings, **then}})
    assert gcot(GCoTSettings(k=3), selector=older).settings == GCoTSettings(k=3, **then)
    assert gcot(GCoTSettings(k=3, early_stop=True), selector=older).settings.early_stop


@both_ways
def test_an_unlikely_answer_abstains_and_is_still_given(call):
    graph = gcot(selector=selector())
    sure, unsure = (call(graph, {"question": q}, context=CAUTIOUS) for q in ("lime?", "fig?"))
    assert (sure["answer"], sure["abstained"]) == ("3", False)
    assert (unsure["answer"], unsure["abstained"]) == ("8", True)


def test_without_a_selector_there_is_no_probability():
    result = gcot().invoke({"question": "lime?"})
    assert (result["answer"], result["probability"], result["abstained"]) == ("9", None, False)


def test_a_selectors_probability_is_the_confidence():
    result = gcot(selector=selector()).invoke({"question": "fig?"})
    assert result["confidence"] == result["probability"] != result["vote_share"]


def test_another_kind_of_answer_has_no_probability_and_says_why(caplog):
    _warn_once.cache_clear()
    context = {**CAUTIOUS, "answer_format": "text"}
    result = gcot(selector=selector()).invoke({"question": "fig?"}, context=context)
    assert (result["probability"], result["abstained"]) == (None, result["confidence"] < 0.6)
    assert "format 'short', and this turn's is 'text'" in caplog.text


def test_a_verifier_still_has_the_last_word():
    graph = gcot(selector=selector(), verifier=lambda question, path: path["answer"] == "9")
    assert graph.invoke({"question": "lime?"})["answer"] == "9"


def test_the_adapters_pass_it_on():
    graph = gcot(selector=selector())
    assert as_node(graph).invoke({"question": "lime?"})["result"]["probability"] > 0.6
    assert "Probability that it is right: 0." in as_tool(graph).invoke({"question": "lime?"})
    assert ChatReasoner(graph=graph, **CAUTIOUS).invoke("fig?").response_metadata["abstained"]


def test_an_abstention_never_overrules_an_agent():
    graph = gcot(selector=selector(), verifier=lambda question, path: path["answer"] == "8")
    result = graph.invoke({"messages": user("fig?")})
    assert overrules(result, "It is 4.", "fig?", [])
    assert not overrules({**result, "abstained": True}, "It is 4.", "fig?", [])


def test_the_endpoint_passes_it_on():
    with serving({"gcot": gcot(selector=selector())}) as client:
        reply = client.chat.completions.create(
            model="gcot", messages=user("Which fig?"), extra_body=CAUTIOUS
        )
    assert '"abstained":true' in reply.model_dump_json()


def test_rescoring_gives_what_the_graph_does_and_the_report_draws_it():
    both = results().rescore(
        "gcot", name="new", selector=selector(), embeddings=Vectors(), **CAUTIOUS
    )
    rows = both.to_pandas().query("method == 'new'")
    live = gcot(selector=selector()).invoke({"question": rows.question.iloc[0]})
    assert rows.probability.iloc[0] == pytest.approx(live["probability"])
    assert (rows.score.mean(), rows.abstained.mean()) == (0.75, 0.25)
    *_, drawn = confidence_curves(describe(both))
    assert (drawn.method, drawn.signal) == ("new", "probability")
    assert (drawn.selective[0][1], drawn.selective[-1]) == (1, (1, 0.75))
    assert drawn.reliability == sorted(drawn.reliability)


def test_baselines_and_published_methods_do_not_get_a_shared_selector(tmp_path):
    selector().save(path := tmp_path / "selector.json")
    names, backend = ["greedy", "gcot_paper", "gcot"], ScriptedBackend(SCRIPT)
    graphs = create_graphs(names, backend, ["min_probability=0.5"], None, path)
    assert [name for name in names if graphs[name]._given["selector"]] == ["gcot"]
    assert {graph.settings.min_probability for graph in graphs.values()} == {0.5}


def test_from_a_file_of_questions_to_an_answer_with_the_command(tmp_path, monkeypatch):
    def run(line):
        result = CliRunner().invoke(app, line, env={"COLUMNS": "200"})
        assert result.exit_code == 0, result.output
        return " ".join(result.stdout.split())

    monkeypatch.setattr(choice, "TransformersBackend", lambda *_, **__: ScriptedBackend(SCRIPT))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.json").write_text(json.dumps(questions(8)))
    settings = "--set k=3 --set early_stop=false --set backtracking=none --set aggregation=vote"
    run(f"eval mine.json --out runs {settings}")
    printed = run("fit runs --out selector.json")
    for part in ("Default 0.0", "Selector 75.0", "Ceiling 75.0", "No threshold can promise"):
        assert part in printed
    assert "Answer: 3" in run(f"ask lime? --selector selector.json {settings}")
    run("report runs --rescore 'gcot selector=selector.json' --html report.html")
    assert 'class="curve"' in (tmp_path / "report.html").read_text()
