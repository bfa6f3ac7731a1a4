import runpy
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from rich.console import Console

from backtrail.graphs import GCoTSettings, create_gcot
from support.tools import granite, tool

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
STRING = {"type": "string"}


def test_a_folder_becomes_a_table(tmp_path, capsys):
    example = runpy.run_path(str(EXAMPLES / "folder_to_table.py"))
    (tmp_path / "a.txt").write_text("Tern Tools Ltd\n5 Elm Road\n12/03/2024\nTotal 9.50")
    (tmp_path / "b.txt").write_text(" ")
    graph = create_gcot(granite(), GCoTSettings(response_schema=example["SCHEMA"]))
    Console(width=200).print(example["tabulate"](graph, tmp_path))
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("Tern Tools Ltd", "9.50", "The question is empty"))
    assert example["cell"]({"value": "[b]", "confidence": 0.1, "alternatives": []}).plain == "? [b]"


def test_a_retrievers_documents_are_cited():
    example = runpy.run_path(str(EXAMPLES / "cited_answers.py"))
    pages = [Document(text, metadata={"page": name}) for name, text in example["PAGES"].items()]
    retriever, graph = RunnableLambda(lambda question: pages), create_gcot(granite())
    known, unknown = (example["answer"](graph, retriever, q) for q in example["QUESTIONS"])
    assert "[returns] Refunds go to the card that paid." in known
    assert unknown == "The documents do not say."


def test_an_agent_quotes_an_address_and_asks_for_one_that_it_lacks():
    def turn(request, function):
        return create_gcot(granite()).invoke({"messages": request}, context={"tools": [function]})

    saved = turn("Speichere meine Adresse: Hauptstr. 5, München", tool("save", street=STRING))
    assert saved["fields"]["/0/args/street"]["source"].startswith("Hauptstr. 5")
    asked = turn(
        "Email me the tracking number TRK55012.", tool("send_email", to=STRING, body=STRING)
    )
    assert not asked["tool_calls"]
    assert "email address" in asked["answer"]
