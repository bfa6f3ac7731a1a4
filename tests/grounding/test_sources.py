import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.nodes.sources.citations import cite_words
from backtrail.nodes.sources.ids import invented_ids
from backtrail.nodes.sources.index import Sources

TEXT = (
    "No. 12,\nMain St. costs RM39.00 or 1.190,50 € on 5 March 2024; ask ann@x.org, TRK55012 [3,4,5]"
)
texts = st.text('ab A.,"\n\\1İß€中\0\ufb01-\xad', max_size=60)


@pytest.mark.parametrize(
    ("value", "source"),
    [
        ("no. 12, main st.", "No. 12,\nMain St"),
        (39, "39.00"),
        (1190.5, "1.190,50"),
        ("1190.50", "1.190,50"),
        ("2024-03-05", "5 March 2024"),
        ("55012", "55012"),
        (4, "4"),
        ("2024-05-03", None),
        ("ain", None),
        ("501", None),
        (True, None),
        ("", None),
        ("TRK55012 next", None),
    ],
)
def test_where_a_value_comes_from(value, source):
    assert Sources((TEXT, "next")).quote(value) == source


@pytest.mark.parametrize(
    ("reply", "unsupported", "invented"),
    [
        ("1. It is $39 on March 5, 2024.\n2. Ask ann@x.org.", [], []),
        ("It is $25, on 6 March 2024.", ["6 March 2024", "25"], []),
        ("TRK55012@example.com", ["TRK55012@example.com"], ["TRK55012@example.com"]),
        ("ORD-55012 or ORD-77777", ["ORD-55012", "ORD-77777"], ["ORD-77777"]),
    ],
)
def test_what_comes_from_nowhere(reply, unsupported, invented):
    sources = Sources((TEXT,))
    assert (sources.unsupported(reply), invented_ids(reply, sources)) == (unsupported, invented)


@pytest.mark.parametrize(
    ("reply", "passage", "quote"),
    [
        (
            "Two years.",
            "Dr. Li sells bikes. The warranty is two years. Call us.",
            "The warranty is two years.",
        ),
        ("Am 3. Oktober", "Er kam am 3. Oktober heim. Dann ging er.", "Er kam am 3. Oktober heim."),
        (
            "Art. 14",
            "Welcome. It is set by art. 14 of the act. Bye.",
            "It is set by art. 14 of the act.",
        ),
        ("30 days", "Welcome. It takes approx. 30 days. Bye.", "It takes approx. 30 days."),
        (
            "EUR 30",
            "Welcome. It costs approx. EUR 30 a day. Bye.",
            "It costs approx. EUR 30 a day.",
        ),
        ("保修两年", "我们卖自行车。保修期是两年。", "保修期是两年。"),
        ("Yes.", "We sell bikes.\nThe warranty holds abroad", "The warranty holds abroad"),
    ],
)
def test_the_sentence_that_is_cited(reply, passage, quote):
    found = cite_words(reply, "Warranty abroad?", {0: "Nothing here", 1: passage})
    start = passage.index(quote)
    assert found == [{"passage": 1, "quote": quote, "start": start, "end": start + len(quote)}]


@pytest.mark.parametrize(
    ("text", "value", "source"),
    [
        ("[48213,48214]", 48213, "48213"),
        ("[48213,48214]", "48214", "48214"),
        ("Text (415) 555-0134", "4155550134", "415) 555-0134"),
        ("price .5", 0.5, ".5"),
        ("\u221220 °C", -20, "\u221220"),
        ("12 500 EUR", 12500, "12 500"),
        ("Title: Better Bread", "better-bread", "Better Bread"),
        ("60.30", 30, None),
        ("Closing balance: -$42.75", -42.75, "-$42.75"),
        ("Taxi fare (27.50)", -27.5, "(27.50)"),
        ("Taxi fare ($27.50)", -27.5, "($27.50)"),
        ("Ann (42)", 42, "42"),
        ("Grocery store 63.18- on Monday", -63.18, "63.18-"),
        ("Grocery store 63.18-", 63.18, None),
        ("It is \u221212 °C", 12, None),
        ("It is -12 °C", "12", None),
        ("pages 10-12", 12, "12"),
        ("7,320.50", 7, None),
        ("7,320.50", "320.50", None),
        ("32\u202f000 places", 32000, "32\u202f000"),
        ("nut,12,40", 12, "12"),
        ("[101,102]", 101, "101"),
        ("10² m", 102, None),
        ("a chief \ufb01nancial o\ufb03cer.", "financial officer", "\ufb01nancial o\ufb03cer"),
        ("struc-\ntural damage", "Structural damage", "struc-\ntural damage"),
        ("well-\nknown", "well-known", "well-\nknown"),
        ("co\xadoperate", "cooperate", "co\xadoperate"),
        ('{"to": "zo\\u00eb@x.org"}', "zoë@x.org", "zo\\u00eb@x.org"),
        ('"a\\nb \\"c\\" \\ud83e\\udd94"', 'b "c" 🦔', 'b \\"c\\" \\ud83e\\udd94'),
        ("C:\\new\\table", "C:\\new", "C:\\new"),
        ("Ann O\u2019Neil", "O'Neil", "O\u2019Neil"),
        ("Cafe\u0301 Noir", "Café", "Cafe\u0301"),
        ("\uff14\uff12 kg", 42, "\uff14\uff12"),
        ("김민수는 부산에서 일합니다.", "부산", "부산"),
        ("Google에서", "Google", "Google"),
    ],
)
def test_other_ways_to_write_a_value(text, value, source):
    assert Sources((text,)).quote(value) == source


def test_one_sentence_may_cite_several():
    passages = dict(enumerate(["Okafor keeps the cold room key.", "Gloves are in cabinet 3."]))
    reply = "We open early each day, Okafor holds the cold room key, and gloves are in cabinet 3."
    assert {one["passage"] for one in cite_words(reply, "Sum up.", passages)} == {0, 1}


def test_a_reply_about_something_else_cites_nothing():
    assert cite_words("Napoleon did.", "Who founded it?", {0: "We sell bikes."}) == []


@given(st.lists(texts, min_size=1, max_size=3), texts, st.data())
def test_every_source_and_quote_is_in_its_text(passages, other, data):
    start = data.draw(st.integers(0, len(passages[0])))
    for value in (other, passages[0][start : start + 9].swapcase(), 1, 1.1):
        if (source := Sources(tuple(passages)).quote(value)) is not None:
            assert any(source in passage for passage in passages)
    for one in cite_words(passages[0][start:], other, dict(enumerate(passages))):
        assert one["quote"].strip()
        assert one["quote"] == passages[one["passage"]][one["start"] : one["end"]]
