import json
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

    quoted = tool("save", street=STRING | {"x-quote": True})
    saved = turn("Speichere meine Adresse: Hauptstr. 5, München", quoted)
    assert saved["fields"]["/0/args/street"]["source"].startswith("Hauptstr. 5")
    asked = turn(
        "Email me the tracking number TRK55012.", tool("send_email", to=STRING, body=STRING)
    )
    assert not asked["tool_calls"]
    assert "email address" in asked["answer"]


@pytest.mark.parametrize(
    ("question", "name", "kind", "right"),
    [
        ("Write the French word 'lettre' in English.", "english", "string", "letter"),
        ("Translate into English: Universität", "english", "string", "university"),
        ("Fix the typo: definately", "word", "string", "definitely"),
        ("The past tense of drink, please.", "past_tense", "string", "drank"),
        (
            "The temperature fell by 6 degrees. Give the change, with its sign.",
            "change",
            "number",
            "-6",
        ),
        ("Card statement\nTaxi fare (27.50)", "amount", "signed", "-27.5"),
        ("Card statement\nGrocery store 63.18-", "amount", "signed", "-63.18"),
        (
            "The report covers struc-\ntural damage to the roof.",
            "topic",
            "string",
            "structural damage",
        ),
    ],
)
def test_a_value_that_the_model_rightly_changed_stays_changed(question, name, kind, right):
    signed = {"type": "number", "description": "Negative for a debit"}
    schema = tool("", **{name: signed if kind == "signed" else {"type": kind}})["function"][
        "parameters"
    ]
    result = create_gcot(granite()).invoke(
        {"question": question}, context={"response_schema": schema}
    )
    assert right in str(result["parsed"][name]).lower()


def test_an_address_that_a_tool_gave_in_escaped_json_is_not_made_up():
    address = "zoë.marchand@example.org"
    messages = [
        ("user", "Find the owner's address and send an invitation to it."),
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"name": "lookup", "args": {}, "id": "1"}],
        },
        {"role": "tool", "content": json.dumps({"email": address}), "tool_call_id": "1"},
    ]
    context = {"tools": [tool("send_invite", email=STRING)]}
    result = create_gcot(granite()).invoke({"messages": messages}, context=context)
    assert [call["args"] for call in result["tool_calls"]] == [{"email": address}]


def test_a_sentence_about_something_else_is_not_cited_as_the_answer():
    passages = [
        "The production database is backed up every hour. Backups are kept for 35 days.",
        "Our CI runs on a rented machine. A build times out after 40 minutes.",
    ]
    logs, backups = (
        create_gcot(granite()).invoke(
            {"question": f"How long are {what} kept?", "passages": passages}
        )
        for what in ("CI logs", "backups")
    )
    assert (logs["abstained"], backups["abstained"]) == (True, False)


def test_an_id_that_the_model_is_to_choose_is_not_asked_for():
    context = {"tools": [tool("create_project", project_id=STRING, title=STRING)]}
    request = "Create a new project called Bird Survey. Make up any id for it."
    [call] = create_gcot(granite()).invoke({"messages": request}, context=context)["tool_calls"]
    assert call["args"]["title"] == "Bird Survey"
