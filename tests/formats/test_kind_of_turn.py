import pytest

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.nodes.shared import auto_format as kind
from backtrail.nodes.shared.auto_format import FormatPrior
from support.scripts import ASKED, Recording, Vectors
from support.tools import granite

PENS = "Mia has 7 boxes of 6 pens and loses 9. Tell me what she ends up with."
POEM = "Rain on the roof,\nrain in the lane,\nrain."


@pytest.mark.parametrize(
    ("request_", "prior", "at_once", "reply", "expected"),
    [
        (PENS, FormatPrior(0.9, 0), " 33.", "She has 33.", "short"),
        (
            PENS,
            FormatPrior(0.1, 0),
            " 42.",
            "She has 33.",
            "short",
        ),  # two results, though they differ
        ("Who wrote it?", FormatPrior(0.1, 0), " Ann.", "Ann did.", "short"),
        ("In Spanish: the cat", FormatPrior(0.9, 0), " El gato.", "El gato.", "text"),
        ("A poem on 2 clouds", FormatPrior(0.1, 0), f"\n{POEM}", POEM, "text"),
        ("Double a number", FormatPrior(0.2, 0.9), "", "```\nf()\n```", "code"),
        ("Double a number", FormatPrior(0.2, 0.4), "", "```\nf()\n```", "code"),
    ],
)
def test_the_kind_follows_what_the_model_writes(
    monkeypatch, request_, prior, at_once, reply, expected
):
    async def format_prior(run):
        return prior

    monkeypatch.setattr(kind, "format_prior", format_prior)
    answer = " Ann" if "Ann" in reply else " 33" if "33" in reply else ""
    script = {"A:": {reply: 0.9, " The answer is": 0.01}, "A: The answer is": at_once or "\n"}
    backend = Recording({**script, ASKED: answer or "\n"})
    graph = create_gcot(backend, GCoTSettings(k=1), embeddings=Vectors())
    assert graph.invoke({"messages": request_})["answer_format"] == expected


def test_the_trial_counts_in_the_usage():
    graph = create_gcot(Recording({"A:": " Hello"}))
    tried, named = (
        graph.invoke({"messages": "Hi"}, context={"answer_format": name})
        for name in ("auto", "text")
    )
    assert tried["answer"] == named["answer"]
    assert tried["usage"]["generated_tokens"] > named["usage"]["generated_tokens"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("request_", "algorithm"),
    [
        (PENS, "branching"),
        ("Mia hat 7 Schachteln mit 6 Stiften und verliert 9. Wie viele hat sie noch?", "branching"),
        ("Mia tiene 7 cajas de 6 lápices y pierde 9. ¿Cuántos le quedan?", "branching"),
        ("Mia a 7 boîtes de 6 stylos et en perd 9. Combien lui en reste-t-il ?", "branching"),
        ("Write a haiku about 3 cats.", "single"),
        ("Thanks!", "single"),
        ("Write a Python function that doubles a number.", "in_code"),
    ],
)
def test_granite_searches_a_sum_in_any_language_and_not_a_poem(request_, algorithm):
    graph = create_gcot(granite(), GCoTSettings(k=2, max_new_tokens=48))
    assert graph.invoke({"messages": request_})["algorithm"] == algorithm
