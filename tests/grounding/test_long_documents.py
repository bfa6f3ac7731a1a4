import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.graphs import create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import ScriptedBackend
from backtrail.nodes.prompt.parts import split
from support.scripts import Recording, ainvoke, says, thread

STRING, WINDOW = {"type": "string"}, 1600
each_method = pytest.mark.parametrize(
    "create",
    [create_gcot, create_recroll, lambda b, **o: create_recroll(b, generate=create_gcot(b), **o)],
)


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def listing(items, **more):
    return {"type": "array", "items": items, **more}


class Reader(ScriptedBackend):
    """Writes the JSON of `read(prompt)`, a character at a time, and keeps the prompts."""

    def __init__(self, read):
        super().__init__({}, context_window=WINDOW)
        self.read, self.prompts = read, []

    def stream(self, request):
        prompt, _, written = self.load_tokenizer().decode(request.context).rpartition("\nA:")
        prompt = prompt.partition("Give your final")[0]
        self.prompts += [prompt] * (prompt not in self.prompts)
        text = json.dumps(self.read(prompt))
        script = {f"\nA:{text[:n]}": text[n] for n in range(len(written), len(text))}
        return ScriptedBackend(script, context_window=WINDOW).stream(request)


def pages(*lines, filler="Nothing happens on this page, at some length. " * 5):
    return "\n\n".join(f"{filler}\n{line}" for line in lines)


ORDER = holding(buyer=STRING, items=listing(holding(name=STRING, n={"type": "integer"})))
LINES = ["2 x Oak", "", "", "Buyer: Ann", "7 x Elm", "", "", "2 x Oak", ""]
DOCUMENT = f"Read this order.\n\n{pages(*LINES)}\n3 x Ash"


def read_order(prompt):
    """Like a small model, it makes up what the text lacks."""
    items = [{"name": name, "n": int(n)} for n, name in re.findall(r"(\d) x (\w+)", prompt)]
    buyer = re.findall(r"Buyer: (\w+)", prompt) or ["Nothing"]
    return {"buyer": buyer[0], "items": items if items[1:] else [{"name": "Pen", "n": 1}]}


@each_method
def test_fields_and_lists_are_joined_and_placed_in_the_whole_text(create):
    backend = Reader(read_order)
    result = create(backend).invoke({"question": DOCUMENT}, context={"response_schema": ORDER})
    items = [(item["n"], item["name"]) for item in result["parsed"]["items"]]
    assert items == [(2, "Oak"), (7, "Elm"), (2, "Oak"), (3, "Ash")]
    assert (result["parsed"]["buyer"], json.loads(result["answer"])) == ("Ann", result["parsed"])
    assert all(prompt.startswith("Q: Read this order.") for prompt in backend.prompts)
    places = {pointer: field["start"] for pointer, field in result["fields"].items()}
    assert places["/buyer"] == DOCUMENT.index("Ann")
    assert places["/items/2/name"] == DOCUMENT.rindex("Oak") == places["/items/2/n"] + 4
    assert result["usage"]["prompt_tokens"] > len(DOCUMENT)


@each_method
def test_it_resumes_streams_and_is_checked_once(create, saver):
    asked, context = {"question": DOCUMENT}, {"response_schema": holding(buyer=STRING)}
    backend = Reader(lambda prompt: {"buyer": read_order(prompt)["buyer"]})
    checked = []
    graph = create(backend, checkpointer=saver, verifier=lambda *_: bool(checked.append(1)))
    graph.invoke(asked, thread(), context=context, interrupt_after=["prepare"])
    events = graph.stream(None, thread(), stream_mode="custom")
    assert "".join(event.get("text", "") for event in events) == '{"buyer": "Ann"}'
    assert len(checked) == 1
    assert ainvoke(create(backend), asked, context=context)["parsed"] == {"buyer": "Ann"}


@each_method
def test_a_joined_object_cannot_be_forked(create):
    graph = create(Reader(read_order))
    result = graph.invoke({"question": DOCUMENT}, context={"response_schema": ORDER})
    with pytest.raises(ValueError, match="read in parts"):
        graph.fork(result, path=0, position=1)


def test_passages_are_all_read_and_cited():
    asked = {"question": "What was ordered?", "passages": [pages(line) for line in LINES]}
    schema = listing(STRING)
    backend = Reader(lambda prompt: re.findall(r"x (\w+)", prompt))
    result = create_gcot(backend).invoke(asked, context={"response_schema": schema})
    assert result["parsed"] == ["Oak", "Elm"]
    assert [one["passage"] for one in result["citations"]] == [0, 4]


@pytest.mark.parametrize(
    ("schema", "read", "value"),
    [
        ({"type": "boolean"}, lambda text: "Elm" in text, True),
        ({"type": ["string", "null"]}, lambda text: "Ulme" if "Elm" in text else None, "Ulme"),
        ({"enum": ["a", "b"]}, lambda text: "ab"["Elm" in text], "a"),
        (listing(STRING), lambda text: ["Ulme"] if "Elm" in text else ["Baum"], ["Baum", "Ulme"]),
        (
            listing({"enum": ["Elm", "b"]}),
            lambda text: ["Elm" if "Elm" in text else "b"],
            ["b", "Elm"],
        ),
        (listing(STRING, maxItems=1), lambda text: re.findall(r"x (\w+)", text)[:1], ["Oak"]),
    ],
)
def test_values_that_are_not_quoted_and_lists_with_a_bound(schema, read, value):
    context = {"response_schema": holding(x=schema)}
    graph = create_gcot(Reader(lambda text: {"x": read(text)}))
    asked = {"messages": pages(*LINES[:-1], "", "")}
    assert graph.invoke(asked, context=context)["parsed"] == {"x": value}


def test_a_part_that_is_cut_off_is_halved_and_never_skipped():
    context = {"response_schema": listing(STRING), "max_new_tokens": 45}
    names = [f"Oak{number}" for number in range(8)]
    graph = create_gcot(Reader(lambda prompt: re.findall(r"Oak\d", prompt)))
    asked = {"question": f"{pages(*names)}\nEnd"}
    assert graph.invoke(asked, context=context)["parsed"] == names
    with pytest.raises(ValueError, match="did not finish"):
        graph.invoke(asked, context=context | {"max_new_tokens": 5})


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"question": "a " * 1_000_001}, "the limit is 2000000"),
        ({"question": "a " * 500_000}, "more than 512 parts"),
        ({"messages": [("user", "a " * 50), ("ai", "b " * 50)] * 7 + [("user", "c")]}, "window"),
        ({"prompt": DOCUMENT}, "window"),
    ],
)
def test_what_cannot_be_split_is_refused_before_the_model_runs(asked, cause):
    backend = Recording({}, context_window=WINDOW)
    with pytest.raises(ValueError, match=cause):
        create_gcot(backend).invoke(asked, context={"response_schema": holding(x=STRING)})
    assert backend.requests == []


@given(st.text("ab .\n\f。", max_size=200), st.integers(1, 30))
def test_the_parts_add_up_to_the_text(text, size):
    parts = list(split(text, size, Recording({}).load_tokenizer()))
    assert "".join(parts) == text
    assert all(0 < len(part) <= size for part in parts)


@pytest.mark.parametrize(
    "create", [create_gcot, create_recroll, lambda backend: create_baseline(backend, "greedy")]
)
def test_an_object_may_pass_the_usual_limit_unless_it_loops(create):
    text, context = " ".join(map(str, range(120))), {"response_schema": holding(x=STRING)}
    result = create(Recording(says('"x": "', *text, '"'))).invoke(
        {"question": "?"}, context=context
    )
    assert result["parsed"] == {"x": text}
    looping = Recording({'"x": "': "a", "a": "a"})
    with pytest.raises(ValueError, match="did not finish"):
        create(looping).invoke({"question": "?"}, context=context)
    assert max(map(len, looping.contexts)) < 1000
