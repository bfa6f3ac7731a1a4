import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.language_models import FakeListChatModel

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.nodes import Verdict
from backtrail.nodes.recroll import nodes as wiring
from support.scripts import (
    ASKED,
    RETRY,
    RETRY_SETTINGS,
    SUM_UP,
    Recording,
    Vectors,
    both_ways,
    invoke,
    says,
)

QUESTION = {"question": "Sum?"}


def run(script=RETRY, settings=None, call=invoke, **functions):
    backend = Recording(script) if isinstance(script, dict) else script
    settings = RecRollSettings(**{**RETRY_SETTINGS, "max_rounds": 4, **(settings or {})})
    return call(create_recroll(backend, settings, **functions), QUESTION)


def column(result, key):
    return [played[key] for played in result["rounds"]]


# Four paragraphs. The second holds a valley, and the third is the least likely.
STEPS = {
    "A:": "a\n\n",
    "a\n\n": "b",
    "\nb": {"B": 0.15},
    "B": "\n\n",
    "B\n\n": {"c\n\n": 0.3},
    "c\n\n": "d",
    "mistake is step": {" the": 0.5, " D": 0.3, " B": 0.1},
}


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"traceback": "start"}, 0),
        ({"traceback": "last"}, 3),
        ({"traceback": "last", "rollback_segments": 9}, 0),
        ({"traceback": "valley"}, 1),
        ({"traceback": "valley", "delta": 0.1}, 2),
        ({"traceback": "least_confident"}, 2),
        ({"traceback": "model"}, 3),
        ({"traceback": "verifier"}, 2),
    ],
    ids=str,
)
def test_tracebacks(settings, kept):
    result = run(STEPS, {**settings, "max_rounds": 1}, verifier=lambda a: (0, "", 2))
    assert column(result, "rollback_to") == [kept]


def test_the_model_chooses_among_more_steps_than_letters():
    script = {"": "x\n\n", "mistake is step": " C"}
    result = run(script, {"max_new_tokens": 60, "max_rounds": 1}, traceback="model")
    assert column(result, "rollback_to") == [6]  # the third run of three


def test_a_users_segments():
    seen = []
    script = says("A:", "one", ";", "two;th", "ree")
    run(script, segmenter=lambda text: text.split(";"), criteria=lambda a: seen.append(a) or True)
    assert [segment.text for segment in seen[0].segments] == ["one;", "two;three"]
    with pytest.raises(ValueError, match="parts of the text in order, not 'other'"):
        run(script, segmenter=lambda text: ["other"])


CHECK = "\n\nIs that answer correct? Yes or no:"


@pytest.mark.parametrize(
    ("settings", "functions", "rounds", "reason"),
    [
        ({}, {}, 4, "max_rounds"),
        ({}, {"verifier": lambda a: a.answer == "5"}, 2, "verified"),
        ({"criteria": "never"}, {"verifier": lambda a: 1}, 4, "max_rounds"),
        ({}, {"criteria": "stable"}, 3, "stable"),
        ({"stable_rounds": 3}, {"criteria": "stable"}, 4, "stable"),
        ({"criteria": "confident"}, {}, 2, "confident"),
        ({"criteria": "budget", "token_budget": 8}, {}, 2, "budget"),
        ({"criteria": "stable,confident"}, {}, 2, "confident"),
        ({"criteria": "stable,confident", "require_all": True}, {}, 3, "stable"),
        ({"criteria": "stable,budget", "require_all": True, "token_budget": 1}, {}, 1, "budget"),
        ({}, {"criteria": ["stable", lambda a: a.round == 2]}, 2, "criteria"),
    ],
)
def test_criteria(settings, functions, rounds, reason):
    script = {**RETRY, f"4{CHECK}": {" No": 0.6, " Yes": 0.4}, f"5{CHECK}": " Yes"}
    result = run(script, settings, **functions)
    assert (len(result["rounds"]), result["stop_reason"]) == (rounds, reason)


@pytest.mark.parametrize(
    ("feedback", "summary"),
    [
        ("summary", "tried abc"),
        (None, "Too low.\nwent low"),
        ("verifier", "Too low."),
        ("carry_over", "a\n\nb\n\nc"),
        (FakeListChatModel(responses=["<think>hm</think> Mine."]), "Too low.\nMine."),
    ],
)
def test_feedback(feedback, summary):
    script = {**RETRY, f"says: Too low.{SUM_UP}": " went low"}
    result = run(script, feedback=feedback, verifier=lambda a: Verdict(0.5, "Too low."))
    assert column(result, "summary")[0] == summary
    assert column(result, "verdict")[0] == {"score": 0.5, "message": "Too low.", "segment": None}


def test_a_summary_that_is_cut_off_or_empty():
    reasoning = says("A:", *"First this. Then that.")
    rambling = says(SUM_UP, " One.", " Two is", " 3", ".", "5")
    assert column(run({**reasoning, **rambling}, {"max_summary_tokens": 4}), "summary")[0] == "One."
    assert column(run(reasoning, {"max_summary_tokens": 14}), "summary")[0] == "Then that."
    listing = says(SUM_UP, "1.", " It is", " Paris", " and")
    assert column(run(listing, {"max_summary_tokens": 3}), "summary")[0] == "1. It is Paris"


def test_which_candidate_is_returned():
    def answer(*candidates, **options):
        found = iter(candidates)
        result = run(extractor=lambda text: next(found), **options)
        return result["answer"], result["vote_share"]

    assert answer("$7", "seven", "8", "") == ("8", 0.25)
    assert answer("$7", "seven", "8", "", settings={"final_answer": "consensus"}) == ("seven", 0.5)
    assert answer("1", "9", "5", "2", verifier=lambda a: int(a.answer) / 10) == ("9", 0.25 * 0.9)


def test_an_answer_of_several_lines_is_not_taken_from_an_old_summary():
    script = {**says("A:", "<answer>\n1 2\n", "2 1\n</answer>"), "]": "No idea.", ASKED: " none"}
    result = run(script, {"max_rounds": 2}, feedback="carry_over")
    assert column(result, "answer") == ["1 2\n2 1", "none"]


def test_sdlg(monkeypatch):
    def by_length(text):
        words = [(text.index(word), text.index(word) + len(word)) for word in text.split()]
        return sorted(words, key=lambda span: span[0] - span[1])

    monkeypatch.setattr(wiring, "shared_word_ranker", lambda name: by_length)
    script = {"A:": {"It": 0.6, "No": 0.4}, "It": {" rains": 0.6, " snows": 0.4}, "s": " on"}
    result = run(script, {"temperature": 0, "max_rounds": 2}, traceback="sdlg")
    assert (column(result, "rollback_to"), column(result, "summary")) == ([1, 0], [" snows", "No"])
    assert result["reasoning"] == "It snows on"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"traceback": "verifier"}, "traceback setting needs a verifier"),
        ({"criteria": "verified"}, "criteria setting needs a verifier"),
        ({"feedback": "verifier"}, "feedback setting needs a verifier"),
        ({"criteria": "vote"}, "pass generate="),
        ({"verifier": lambda a: "good"}, "score from 0 to 1"),
        ({"verifier": lambda a: (0, "", 3)}, "verifier's segment must be an integer from 0 to 2"),
        ({"traceback": "sdlg", "nli_model": "./no/such/model"}, "Cannot load the NLI model"),
    ],
)
def test_strategies_that_cannot_work(options, cause):
    with pytest.raises(ValueError, match=cause):
        run(**options)


SEARCH = {
    "A:": {" p": 0.5, " q": 0.5},
    f"p{ASKED}": " 1",
    f"q{ASKED}": " 2",
    f"p{SUM_UP}": " unsure",
    "]": {" r": 0.5, " s": 0.5},
    ASKED: " 3",
}


@both_ways
def test_each_round_can_be_a_gcot_search(call):
    backend = Recording(SEARCH)
    search = create_gcot(backend, GCoTSettings(k=5), embeddings=Vectors())
    settings = {"criteria": "vote", "generate_context": {"k": 2}}
    result = run(backend, settings, call, generate=search)
    assert (column(result, "text"), column(result, "vote_confidence")) == ([" p", " r"], [0.5, 1])
    assert (result["answer"], result["stop_reason"]) == ("3", "vote")
    assert result["usage"]["generated_tokens"] == 9


def test_each_round_can_be_a_loop_but_not_on_another_backend():
    backend = Recording(RETRY)
    inner = create_recroll(backend, RecRollSettings(**RETRY_SETTINGS, max_rounds=2))
    assert run(backend, {"max_rounds": 1}, generate=inner)["reasoning"] == "[tried abc]d\n\ne"
    with pytest.raises(TypeError, match="same backend"):
        run(generate=inner)


any_strategies = st.fixed_dictionaries(
    {
        "traceback": st.sampled_from(
            ["start", "last", "valley", "least_confident", "model", "verifier"]
        ),
        "feedback": st.sampled_from(
            ["summary", "informed_summary", "verifier", "carry_over", "second_token"]
        ),
        "segment_by": st.sampled_from(["paragraph", "line", "sentence", "token"]),
        "criteria": st.sampled_from(["never", "confident"]),
        "max_depth": st.integers(1, 3),
        "seed": st.integers(0, 99),
    }
)


@given(any_strategies, st.integers(140, 240), st.randoms(use_true_random=False))
def test_any_strategies_keep_the_stack_the_window_and_the_kept_tokens(settings, window, rng):
    script = {"": {"A": 0.4, "long word": 0.15, ". ": 0.15, "\n\n": 0.3}}
    backend = Recording(script, context_window=window)
    limits = {"max_new_tokens": 20, "max_summary_tokens": 8, "max_answer_tokens": 2}
    graph = create_recroll(
        backend,
        RecRollSettings(**RETRY_SETTINGS | settings, **limits, max_rounds=7),
        verifier=lambda a: (0, "wrong " * rng.randint(0, 9), rng.randrange(len(a.segments))),
    )
    prompt, trace = backend.load_tokenizer().encode("Q: Sum?\nA:"), []
    for update in graph.stream(QUESTION):
        if "generate" in update:
            # The model saw the kept segments and the feedback, and nothing of what was removed.
            seen = next(r for r in backend.requests if r.temperature).context
            assert seen == prompt + [token for s in trace for token in s["token_ids"]]
            assert update["generate"]["trace"][: len(trace)] == trace
            trace = update["generate"]["trace"]
        elif "feedback" in update:
            after, stack = update["feedback"]["trace"], update["feedback"]["stack"]
            assert after[:-1] == trace[: len(after) - 1]
            summaries = [index for index, segment in enumerate(after) if segment["is_summary"]]
            assert [frame["position"] for frame in stack] == summaries
            assert len(stack) <= settings["max_depth"]
            assert all(len(r.context) + r.max_new_tokens <= window for r in backend.requests)
            trace = after
            backend.requests.clear()


def test_the_second_token_is_never_part_of_a_character():
    backend = Recording({"A:": {"a": 0.5, "\ufffd": 0.3, "b": 0.2}})
    settings = RecRollSettings(max_rounds=1, temperature=0, feedback="second_token")
    assert create_recroll(backend, settings).invoke({"question": "?"})["stack"][0]["text"] == "b"


def test_a_loop_as_generate_passes_its_probabilities_on():
    backend = Recording({**RETRY, " a\n\n": {"b\n\n": 0.4}, "d\n\n": {"e": 0.1}})
    keeps_two = {"traceback": "last", "max_rounds": 2, "temperature": 0}
    inner = create_recroll(backend, RecRollSettings(**RETRY_SETTINGS | keeps_two))
    seen = []
    run(backend, {"max_rounds": 1}, generate=inner, verifier=lambda a: seen.extend(a.segments) or 0)
    assert [min(segment.probs) for segment in seen] == [1, 0.4, 1, 0.1]
