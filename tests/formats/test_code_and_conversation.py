import pytest

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.nodes.formats import format_of
from support.scripts import ASKED, Recording, Vectors, says

WRITE = {"messages": "Write a Python function that doubles a number."}
DOUBLE = "def double(n):\n    return 2 * n"
SQUARE = "def double(n):\n    return n * n"


def fenced(code):
    return f"\n```python\n{code}\n```\n"


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (f"Here:{fenced(DOUBLE)}Use it:{fenced('print(double(1), double(2), double(3))')}", DOUBLE),
        ("Here: ```sql\nSELECT 1```\nIt gives:\n```\n| a long table |\n```", "SELECT 1"),
        ("SELECT id\nFROM users;", "SELECT id\nFROM users;"),
        (
            f"1. Do this:\n   ```\n   a = 1\n   b = 2\n   ```\n```text\n{'output ' * 9}\n```",
            "a = 1\nb = 2",
        ),
        (f"````md\n{fenced('x')}````", fenced("x").strip()),
    ],
)
def test_code_comes_back_whole(create, text, answer):
    result = create(Recording({"A:": text})).invoke(WRITE)
    assert (result["answer"], result["messages"][-1].text) == (answer, text.strip())


USAGE = 'def usage():\n    return """Build it so:\n```{}\nmake all\n```\n"""'


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        *((f"{fenced(USAGE.format(inner))}Done.", USAGE.format(inner)) for inner in ("sh", "")),
        (USAGE.format("sh"), USAGE.format("sh")),
        (fenced('FENCE = "```"\nx = 1'), 'FENCE = "```"\nx = 1'),
        ("```sh\ncat <<END\n```js\nf()\n```\nEND\n```", "cat <<END\n```js\nf()\n```\nEND"),
        (fenced('x = """open') + "Oops.", 'x = """open'),
        ("```SELECT name FROM harbours;```", "SELECT name FROM harbours;"),
        ("Run ```sql SELECT 1``` once.", "SELECT 1"),
        ("Use ```color: #fff``` there.", "color: #fff"),
        ("```SELECT\n  1\n```", "SELECT\n  1"),
        ("```sql SELECT a\nFROM b```", "SELECT a\nFROM b"),
        ('```python title="a.py"\nx = 1\n```', "x = 1"),
    ],
)
def test_fences_inside_code_and_on_one_line(text, answer):
    assert format_of({"answer_format": "code"}).read(None, text, False) == answer


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_refusal_is_never_verified(create):
    seen, backend = [], Recording({"A:": " I'm sorry, but I cannot help with that."})
    graph = create(backend, verifier=lambda *given: seen.append(given) or 1)
    result = graph.invoke({"question": "A query, please."}, context={"answer_format": "code"})
    assert (seen, result["confidence"]) == ([], 0)
    assert result.get("stop_reason") != "verified"


def test_reasoning_that_passes_without_an_answer_is_not_called_verified():
    settings = RecRollSettings(answer_format="short", extraction="rule")
    graph = create_recroll(Recording({"A:": " Sorry."}), settings, verifier=lambda _: 1)
    result = graph.invoke({"question": "How many?"})
    assert (result["stop_reason"], result["confidence"]) == ("criteria", 0)


QUERY = "SELECT id\nFROM users;"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (f"I apologize for the confusion. Here is the corrected query:\n\n{QUERY}", QUERY),
        (f"Sorry, I used the wrong table! {QUERY}", QUERY),
        (f"The column `name` doesn't exist. Try this instead: {QUERY}", QUERY),
        (f"Entschuldigung, hier ist die Abfrage:\n{QUERY}\n\nSie liefert alle Nutzer.", QUERY),
        (f"抱歉。正确的查询如下：\n{QUERY}", QUERY),  # noqa: RUF001
        (f"Sure! Here it is:\n\n{DOUBLE}\n\nThis doubles a number.", DOUBLE),
        ("SQLQuery: SELECT COUNT(*) FROM boats", "SELECT COUNT(*) FROM boats"),
        (f"SQL query: {QUERY}", QUERY),
        ("Answer: print(1)", "print(1)"),
        ("Command: ls -la", "ls -la"),
        ("You can run `ls -la /tmp` to see them.", "ls -la /tmp"),
        *(
            (code, code)
            for code in [
                "Select id From users;",
                "SELECT u.id FROM users u WHERE note = 'Sorry. No.'",
                "-- Lists them all.\nSELECT 1;",
                "Resources:\n  Bucket:\n    Type: Storage",
                "Name: web\nPort: 80",
                "Get-ChildItem .",
                'Console.WriteLine("Hello.");',
                "FROM python:3.12\nCOPY . .",
            ]
        ),
    ],
    ids=lambda text: text[:20],
)
def test_code_without_a_fence_loses_the_sentences_around_it(text, answer):
    assert format_of({"answer_format": "code"}).read(None, text, False) == answer


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
@pytest.mark.parametrize("score", [0.0, 0.4, 1.0])
def test_confidence_is_no_higher_than_partial_credit(create, score):
    graph = create(Recording({"A:": fenced(DOUBLE)}), verifier=lambda *_: score)
    assert graph.invoke(WRITE)["confidence"] == pytest.approx(score, abs=0.01)


def test_code_that_is_cut_off_never_wins_and_is_never_trusted():
    script = {"A:": {"\n```\ndef ": 0.9, fenced(DOUBLE): 0.1}, "def ": "def "}
    graph = create_gcot(Recording(script), GCoTSettings(max_new_tokens=3))
    assert graph.invoke(WRITE)["answer"] == DOUBLE
    alone = graph.invoke(WRITE, context={"k": 1})
    assert alone["confidence"] == 0
    assert alone["messages"][-1].response_metadata["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (DOUBLE, 'def double(x):\n  """Twice."""\n  return (2*x)  # so', True),
        (DOUBLE, SQUARE, False),
        ("def f(a, b): return a - b", "def f(b, a): return a - b", False),
        ("SELECT a\nFROM t;", "select a from t", True),
        ("SELECT a FROM t WHERE b = 'X'", "SELECT a FROM t WHERE b = 'x'", False),
        ('{"a": 1, "b": 2}', '{\n "b": 2,\n "a": 1\n}', True),
        ("(" * 5000, "(" * 5001, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_code_is_compared_by_its_structure(first, second, is_same):
    assert format_of({"answer_format": "code"}).same(first, second) == is_same


def test_with_a_verifier_the_path_that_passes_wins():
    wrong = {fenced(SQUARE): 0.5, fenced(SQUARE.replace("n * n", "n*n")): 0.49}
    backend = Recording({"A:": {**wrong, fenced(DOUBLE): 0.01}})
    graph = create_gcot(backend, verifier=lambda _, path: 1 if "2" in path["answer"] else 0.9)
    assert create_gcot(backend).invoke(WRITE)["answer"] == SQUARE
    assert graph.invoke(WRITE)["answer"] == DOUBLE


@pytest.mark.parametrize("representative", ["first", "centroid", "most_confident", lambda _: 0])
def test_a_rejected_answer_never_stands_for_a_cluster_with_an_accepted_one(representative):
    backend = Recording({"A:": {" a": 0.9, " b": 0.1}, f"a{ASKED}": " $18", f"b{ASKED}": " 18"})
    graph = create_gcot(
        backend,
        GCoTSettings(k=2),
        verifier=lambda _, path: 1 if path["answer"].isdigit() else 0.2,
        representative=representative,
        embeddings=Vectors(),
    )
    result = graph.invoke({"question": "Who?"})
    assert (result["answer"], len(result["clusters"])) == ("18", 1)


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_conversation_gets_the_models_own_reply_after_one_trial(create):
    backend = Recording({"A:": {" You're": 0.64, " No": 0.3}, "You're": " welcome!"})
    chat = [("user", "Can I return 2 boots?"), ("ai", "No."), ("user", "Thanks!")]
    result = create(backend).invoke({"messages": chat})
    assert result["messages"][-1].content_blocks == [{"type": "text", "text": "You're welcome!"}]
    assert (result["vote_share"], len(backend.requests)) == (pytest.approx(0.8), 3)


def test_a_questions_reasoning_goes_in_the_reasoning_block():
    backend = Recording({**says("A:", " 3 * 4 = 12"), ASKED: " 12"})
    reply = create_gcot(backend, GCoTSettings(k=1)).invoke({"messages": "What is 3 times 4?"})
    assert reply["messages"][-1].content_blocks == [
        {"type": "reasoning", "reasoning": "3 * 4 = 12"},
        {"type": "text", "text": "12"},
    ]


@pytest.mark.parametrize(
    ("request_", "own", "answer"),
    [
        ("Explain how to multiply 3 by 4.", "Add 4 thrice: 12.", " 12"),
        ("In a full sentence: which city is it?", "It is Cairo.", " Cairo"),
    ],
)
def test_a_request_that_may_want_more_than_the_answer_gets_the_models_own_words(
    request_, own, answer
):
    graph = create_gcot(Recording({"A:": f" {own}", ASKED: answer}), GCoTSettings(k=1))
    assert graph.invoke({"messages": request_})["messages"][-1].text == own
    bare = graph.invoke({"messages": request_}, context={"reply": "answer"})
    assert bare["messages"][-1].text == answer.strip()


def test_the_published_settings_and_a_named_format_guess_nothing():
    backend = Recording({"A:": " Hi", ASKED: " 4"})
    for graph in (
        create_gcot(backend, GCoTSettings.paper(k=1)),
        create_recroll(backend, RecRollSettings.paper(max_rounds=1)),
        create_gcot(backend, GCoTSettings(k=1, answer_format="short")),
        create_gcot(backend, GCoTSettings(k=1), extractor=lambda text: None),
    ):
        assert graph.invoke({"messages": "Thanks!"})["answer"] == "4"


FORKED = {
    "A:": {"Sure:\n": 0.5, "I'm sorry, but no.": 0.45},
    "Sure:\n": "```python\n",
    "```python\n": {"min": 0.6, "max": 0.3, "sum": 0.01},
    **dict.fromkeys(["min", "max", "sum"], "(xs)\n```"),
    "(xs)\n```": "\nDone.",
}


def test_gcot_forks_inside_the_code_and_the_greedy_code_wins():
    result = create_gcot(Recording(FORKED), GCoTSettings(answer_format="code")).invoke(
        {"question": "?"}
    )
    assert [path["text"] for path in result["paths"]] == [
        "Sure:\n```python\nmin(xs)\n```\nDone.",
        "Sure:\n```python\nmax(xs)\n```",
    ]
    assert (result["answer"], result["algorithm"]) == ("min(xs)", "in_code")
    assert 0.66 < result["vote_share"] < 0.75


def test_a_verifier_is_offered_unlikely_code_and_a_refusal_is_led_into_a_block():
    settings = GCoTSettings(answer_format="code")
    checked = create_gcot(Recording(FORKED), settings, verifier=lambda _, p: "sum" in p["answer"])
    assert checked.invoke({"question": "?"})["answer"] == "sum(xs)"
    refusing = Recording({"A:": "I'm sorry, but no.", "```": "\nf()\n```"})
    assert create_gcot(refusing, settings).invoke({"question": "?"})["answer"] == "f()"


def test_the_published_search_still_branches_on_the_first_token_of_code():
    graph = create_gcot(
        Recording(FORKED), GCoTSettings.paper(answer_format="code", k=2), embeddings=Vectors()
    )
    assert graph.invoke({"question": "?"})["algorithm"] == "branching"
