import pytest

from backtrail.graphs import create_baseline, create_gcot, create_recroll
from backtrail.nodes.sources.offsets import with_offsets
from support.scripts import Recording, says

SCHEMA = {"type": "object", "properties": {"x": {"type": "string"}}, "required": ["x"]}
OFFSETS = ("message", "passage", "start", "end")


def marked(text, values):
    """Returns the text with each field's place in brackets, after its pointer."""
    fields = {pointer: {"value": v, "source": str(v)} for pointer, v in values.items()}
    placed = with_offsets(fields, {"question": text}).items()
    for pointer, field in sorted(placed, key=lambda pair: -pair[1]["start"]):
        assert text[field["start"] : field["end"]] == field["source"]
        text = f"{text[: field['start']]}[{pointer} {field['source']}]{text[field['end'] :]}"
    return text


@pytest.mark.parametrize(
    ("text", "values", "places"),
    [
        (
            "Tea 9.00\nSubtotal 9.00\nTOTAL: 9.0\nCash 9.00",
            {"/total": 9},
            "Tea 9.00\nSubtotal 9.00\nTOTAL: [/total 9.0]\nCash 9.00",
        ),
        (
            "Due 5 May 2024, sent 5 May 2024",
            {"/sentOn": "2024-05-05", "/due_date": "2024-05-05"},
            "Due [/due_date 5 May 2024], sent [/sentOn 5 May 2024]",
        ),
        (
            "Page 2\n2 x Oak\n2 x Ash",
            {"/0/n": 2, "/0/name": "Oak", "/1/n": 2, "/1/name": "Ash"},
            "Page 2\n[/0/n 2] x [/0/name Oak]\n[/1/n 2] x [/1/name Ash]",
        ),
        ("tea, tea", {"/0": "tea", "/1": "tea"}, "[/0 tea], [/1 tea]"),
        (
            "5 Bath Road, Bath",
            {"/city": "Bath", "/street": "5 Bath Road"},
            "[/street 5 Bath Road], [/city Bath]",
        ),
        ("Annual 2015: Ann, 5", {"/a": "Ann", "/b": 5}, "Annual 2015: [/a Ann], [/b 5]"),
    ],
)
def test_which_of_several_places_a_field_has(text, values, places):
    assert marked(text, values) == places


BLOCKS = [{"type": "text", "text": "Hi"}, {"type": "text", "text": "to Oslo"}]


@pytest.mark.parametrize(
    "create",
    [
        create_gcot,
        create_recroll,
        lambda b: create_recroll(b, generate=create_gcot(b)),
        lambda b: create_baseline(b, "greedy"),
    ],
)
@pytest.mark.parametrize(
    ("given", "settings", "place"),
    [
        ({"question": "🦔 to Oslo"}, {}, (0, None, 5, 9)),
        ({"question": "to Oslo"}, {"system_prompt": "Such as Oslo"}, (0, None, 3, 7)),
        ({"question": "Where"}, {"system_prompt": "Such as Oslo"}, (None,) * 4),
        ({"question": "Where"}, {}, (None,) * 4),
        ({"prompt": "to Oslo"}, {}, (0, None, 3, 7)),
        ({"messages": [("user", " "), ("ai", "Oslo?"), ("user", "Oslo")]}, {}, (2, None, 0, 4)),
        ({"messages": [("user", BLOCKS)]}, {}, (0, None, 5, 9)),
        ({"question": "Oslo or not", "passages": ["", "No", "In Oslo"]}, {}, (None, 2, 3, 7)),
    ],
)
def test_a_field_names_the_message_or_passage_that_holds_it(create, given, settings, place):
    graph = create(Recording(says('"x": "', "Oslo", '"')))
    field = graph.invoke(given, context={"response_schema": SCHEMA, **settings})["fields"]["/x"]
    assert tuple(field[key] for key in OFFSETS) == place
