import html
import re

import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from backtrail.experiments import evaluate
from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.views import chart, show, tree
from backtrail.views import page as pages
from backtrail.views.page import show_reports
from backtrail.views.report import describe
from support.pictures import KINDS, MARKUP, hostile_page
from support.quiz import QUIZ, SCRIPT, methods
from support.scripts import Recording, Vectors, says

QUESTION = {"question": "Who?"}


@pytest.mark.parametrize("kind", KINDS)
def test_markup_stays_text(kind):
    page = hostile_page(kind)._repr_html_()
    assert html.escape(MARKUP) in page
    assert not re.search("<script|<img|\x1b|\u202e", page)


def soup_of(result):
    return BeautifulSoup(show(result)._repr_html_(), "html.parser")


def texts(node, selector):
    return [found.get_text() for found in node.select(selector)]


def test_forks_share_their_start_and_are_marked(gcot):
    graph = gcot()
    page = soup_of(graph.fork(graph.invoke(QUESTION), path=2, position=1, text=" ball"))
    assert texts(page, ".tokens") == [
        *(" Von", " Miller plays hockey", " Trier directs"),
        *(" No", "", " ball"),
    ]
    marked = [texts(page, f".tokens .{name}") for name in ("valley", "fork", "yours")]
    assert marked == [[" plays"], [" Trier"], [" ball"]]
    assert texts(page, ".cluster .members") == ["paths 1 2", "path 0"]


@given(st.lists(st.text("ab", max_size=4), min_size=1, max_size=6))
def test_the_tree_spells_every_path_once(words):
    def spelled(branch, before):
        text = before + words[branch.paths[0]][branch.start : branch.end]
        if not branch.children:
            return [(*branch.paths, text)]
        return [leaf for child in branch.children for leaf in spelled(child, text)]

    paths = [{"token_ids": word, "tokens": word} for word in words]
    assert sorted(spelled(tree.grow(paths), "")) == list(enumerate(words))


def test_code_is_a_block_and_a_fork_in_it_shows_its_line_and_what_differs():
    start = says("A:", "So:\n", "```py\n", "a_long_name_of_a_value =")
    script = {**start, " =": {" 1": 0.6, " 2": 0.4}, " 1": "\n```", " 2": "\n```"}
    graph = create_gcot(Recording(script), GCoTSettings(answer_format="code"))
    page = soup_of(graph.invoke(QUESTION))
    line = "a_long_name_of_a_value ="
    assert texts(page, "code") == [f"```py\n{line}", f"{line} 1\n```", f"{line} 2\n```"]
    assert texts(page, ".cluster .answer") == ["… 1", "… 2"]


def test_a_quotation_is_marked_where_its_offset_says(gcot):
    result = gcot().invoke({"question": "9 of 9, or 19"})
    field = {"value": 9, "confidence": 1, "alternatives": [], "source": "9", "message": 0}
    page = soup_of({**result, "fields": {"/n": {**field, "start": 5, "end": 6}}})
    assert [*page.select_one(".sources .text").strings] == ["9 of ", "9", ", or 19"]


def test_rounds_show_what_was_kept_and_removed(recroll):
    graph = recroll(traceback=lambda attempt: 1, feedback=lambda attempt: "notes")
    page = soup_of(graph.invoke(QUESTION, context={"max_rounds": 2}))
    first, second = page.select(".round")
    parts = (".tokens .carried", ".tokens .removed", ".summary .text", ".stack .frame")
    assert ["".join(texts(first, part)) for part in parts] == ["", "b\n\nc", "notes", ""]
    assert ["".join(texts(second, part)) for part in parts] == [
        *(" a\n\n[notes]", "[notes]d\n\ne", "notes", "1 notes")
    ]
    assert texts(page, ".texts > .stack .frame") == ["2 notes"]


def test_rounds_without_a_summary_say_whether_they_went_on_or_back():
    script = {"A:": {" a": 0.6, " z": 0.4}, " a": " b", " b": " c"}
    graph = create_recroll(Recording(script), RecRollSettings(max_new_tokens=2, max_rounds=3))
    notes = texts(soup_of(graph.invoke(QUESTION)), ".summary")
    assert notes == ["→ Keeps it all", "↩ Goes back, and carries no summary"]


def test_a_result_with_no_answer():
    result = create_gcot(Recording({}), GCoTSettings(k=2)).invoke(QUESTION)
    assert "No path gave an answer" in show(result)._repr_html_()


def test_the_chart_puts_better_higher_and_dearer_to_the_right():
    points = evaluate(methods(), QUIZ).by_budget().to_dict("records")
    better, worse, twin = chart.cost_chart(
        [*points, {**points[0], "method": "twin"}], "tokens"
    ).curves
    high, low = better.marks[-1], worse.marks[-1]
    assert (better.label, high.x > low.x, high.y < low.y) == ("gcot", True, True)
    assert abs(twin.label_y - worse.label_y) >= 15


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match="paths or rounds"):
        show({"answer": "4"})


def listed(page):
    """Each question's lines, where * marks an answer that opens a picture."""
    soup = BeautifulSoup(page._repr_html_(), "html.parser")
    return [
        [
            line.get_text(" ", strip=True) + "*" * (line.name == "summary")
            for line in asked.select(":scope > p, .given")
        ]
        for asked in soup.select(".asked")
    ]


def test_a_report_lists_each_question_and_opens_its_picture():
    results = evaluate(methods(), QUIZ)
    lines = listed(show(results))
    assert (len(lines), lines[1]) == (4, ["#1 b", "Gold answer 2", "greedy ✗ 0 9*", "gcot ✓ 1 2*"])
    assert show(results.result("gcot", 1))._body in show(results)._body


def test_a_large_report_keeps_the_pictures_of_wrong_answers(monkeypatch):
    results = evaluate(methods(), QUIZ)
    monkeypatch.setattr(pages, "MAX_ANSWERS", 6)
    room = len(show(results.result("greedy", 1))._body)
    monkeypatch.setattr(pages, "MAX_PICTURE_CHARACTERS", room)
    page = show(results)
    assert [line for lines in listed(page) for line in lines if "*" in line] == ["greedy ✗ 0 9*"]
    assert re.search(r"1 of 6 pictures.*first 3 of 4", page._body, re.DOTALL)


def test_a_report_lists_a_failure_and_scores_by_the_metric_asked_for():
    def broken(question, path):
        raise RuntimeError("no memory")

    graphs = {"ok": methods()["greedy"], "bad": create_gcot(Recording(SCRIPT), verifier=broken)}
    results = evaluate(graphs, [{"question": "a", "answer": "1 2"}])
    [lines] = listed(show_reports([describe(results, metric="f1")]))
    assert lines[2:] == ["ok ✗ 0.66 1*", "bad ✗ 0 Failed with RuntimeError: no memory"]


def test_paths_show_the_verifiers_score():
    def verifier(question, path):
        return 1 if path["answer"] == "2" else 0.25

    settings = GCoTSettings.paper(k=3)
    graph = create_gcot(Recording(SCRIPT), settings, embeddings=Vectors(), verifier=verifier)
    page = show(graph.invoke({"question": "b"}))._body
    assert re.findall(r"Verifier: ([\d.]+)", page.partition("legend")[2]) == ["0.25", "1", "1"]
