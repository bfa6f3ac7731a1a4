"""How a model without a chat template is asked, and where its answer ends."""

import pytest

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends.templates.tokenizer import HFTokenizer
from backtrail.nodes.prompt.encode import encode_turns
from support.models import tiny_tokenizer
from support.scripts import ASKED, END, Recording, Vectors, says

QUESTION = {"question": "When was it built?"}
METHODS = {
    "gcot": lambda backend, **more: create_gcot(
        backend, GCoTSettings(k=1, **more), embeddings=Vectors()
    ),
    "recroll": lambda backend, **more: create_recroll(
        backend, RecRollSettings(max_rounds=1, **more)
    ),
}
both_methods = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def quiz(next_line):
    script = {**says("A:", " 2014", "\n"), " 2014\n": next_line, **says("\nB", ": 2015")}
    return Recording({**script, f"2014{ASKED}": " 2014", f"2015{ASKED}": " 2015"})


def test_the_prompt_cannot_be_taken_for_the_first_option_of_a_quiz():
    tokenizer = HFTokenizer.borrowing(tiny_tokenizer(None))
    ids, stop = encode_turns([{"role": "user", "content": "Why?"}], tokenizer, {})
    assert tokenizer.decode(ids).endswith("Question: Why?\nAnswer:")
    assert stop == ["\nQuestion:", "\n\nQuestion:", "\nAnswer:"]


@both_methods
@pytest.mark.parametrize("ending", [{"Q": 0.05}, {END: 0.05}, {"Q": 0.02, END: 0.02}])
def test_the_answer_ends_where_another_question_could_well_begin(method, ending):
    graph = method(quiz({"B": 0.9, **ending}))
    *events, (_, result) = graph.stream(QUESTION, stream_mode=["custom", "values"])
    assert (result["answer"], result["reasoning"]) == ("2014", " 2014")
    assert "".join(e["text"] for _, e in events if e.get("part") == "reasoning") == " 2014"


@both_methods
def test_work_goes_on_over_a_line_break(method):
    assert method(quiz({"B": 0.9, "Q": 0.004})).invoke(QUESTION)["answer"] == "2015"


@both_methods
@pytest.mark.parametrize("settings", [{"answer_format": "text"}, {"extraction": "template"}])
def test_an_open_reply_and_the_published_method_end_only_where_the_model_does(method, settings):
    result = method(quiz({"B": 0.9, "Q": 0.05}), **settings).invoke(QUESTION)
    assert result["reasoning"] == " 2014\nB: 2015"
