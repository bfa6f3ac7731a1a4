import numpy as np
import pytest

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import ScriptedBackend
from support.scripts import ASKED, RETRY, RETRY_SETTINGS, SUM_UP, Recording, both_ways

QUESTION = {"question": "Sum?"}
PROMPT = "Q: Sum?\nA:"


def create(backend=None, settings=None, **functions):
    settings = RecRollSettings.paper(**{**RETRY_SETTINGS, "max_rounds": 3, **(settings or {})})
    return create_recroll(backend or ScriptedBackend(RETRY), settings, **functions)


def column(result, key):
    return [played[key] for played in result["rounds"]]


def generation_contexts(backend):
    return [c.removeprefix(PROMPT) for c in backend.contexts if not c.endswith((ASKED, SUM_UP))]


@both_ways
def test_algorithm_2(call):
    backend = Recording(RETRY)
    result = call(create(backend), QUESTION)
    assert generation_contexts(backend) == ["", "[tried abc]", "[tried de]"]
    assert f"{PROMPT}[tried abc]d\n\ne{SUM_UP}" in backend.contexts
    assert column(result, "text") == [" a\n\nb\n\nc", "d\n\ne", "d\n\ne"]
    assert column(result, "answer") == ["4", "5", "5"]
    assert column(result, "summary") == ["tried abc", "tried de", "tried de"]
    assert column(result, "rollback_to") == [0, 0, 0]
    assert column(result, "context_tokens") == [10, 21, 20]
    assert result["stack"] == [{"position": 0, "text": "tried de", "round": 3}]
    assert (result["answer"], result["reasoning"]) == ("5", "[tried de]d\n\ne")
    assert (result["confidence"], result["stop_reason"]) == (2 / 3, "max_rounds")
    assert result["usage"] == {"prompt_tokens": 10, "generated_tokens": 13}


def test_the_stack_through_deepening_and_lowering():
    graph = create(
        settings={"max_rounds": 4, "max_depth": 2},
        traceback=lambda attempt: [1, 3, 5, 0][attempt.round - 1],
        feedback=lambda attempt: f"H{attempt.round}",
    )
    steps = [update["feedback"] for update in graph.stream(QUESTION) if "feedback" in update]
    traces = [" ".join(segment["text"].strip() for segment in step["trace"]) for step in steps]
    assert traces == ["a [H1]", "a [H1] d [H2]", "a [H1] d [H3]", "[H4]"]
    positions = [[frame["position"] for frame in step["stack"]] for step in steps]
    assert positions == [[1], [1, 3], [1, 3], [0]]


@both_ways
def test_users_functions_see_the_attempt(call):
    seen = []

    def traceback(attempt):
        seen.append(attempt)
        return np.int64(1)

    async def criteria(attempt):
        seen.append(attempt)
        return attempt.answer == "5"

    result = call(create(traceback=traceback, criteria=criteria, feedback=lambda _: "H"), QUESTION)
    assert [(a.round, a.rollback_to) for a in seen] == [(1, None), (1, 1), (2, None), (2, 1)]
    last = seen[-1]
    assert (last.question, last.answer, last.earlier_answers) == ("Sum?", "5", ("4",))
    assert [segment.is_summary for segment in last.segments] == [False, True, False, False]
    assert (last.segments[3].token_ids, last.segments[3].probs) == ((ord("e"),), (1.0,))
    assert (result["stop_reason"], column(result, "summary")[1]) == ("criteria", None)
    assert type(result["rounds"][0]["rollback_to"]) is int


def test_a_partial_rollback_asks_about_the_removed_part():
    backend = Recording(RETRY)
    create(backend, {"max_rounds": 1}, traceback=lambda attempt: 2).invoke(QUESTION)
    assert backend.contexts[-1].endswith(f'the part that begins "c...".{SUM_UP}')


@pytest.mark.parametrize(
    ("feedback", "context"), [([ord("]")], "]"), ("{x} {summary}", "[{x} {summary}]"), (" ", "")]
)
def test_what_feedback_inserts(feedback, context):
    backend = Recording(RETRY)
    create(backend, feedback=lambda attempt: feedback).invoke(QUESTION)
    assert generation_contexts(backend)[1] == context


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        *[("traceback", bad, "from 0 to 3") for bad in (-1, 4, 1.5, None, True)],
        ("feedback", None, "text or token ids, not None"),
        ("feedback", [-4], "feedback holds -4"),
        ("feedback", "x" * 9000, "9002 tokens.*8192"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_result_of_a_users_function(name, value, cause):
    with pytest.raises(ValueError, match=cause):
        create(**{name: lambda attempt: value}).invoke(QUESTION)


def test_the_answer_is_the_last_candidate_or_else_the_last_summary():
    published = {"extraction": "template"}
    result = create(ScriptedBackend({**RETRY, f"e{ASKED}": " "}), published).invoke(QUESTION)
    assert (result["answer"], result["reasoning"]) == ("4", " a\n\nb\n\nc")
    assert result["confidence"] == 1 / 3
    result = create(ScriptedBackend({"A:": "c", f"c{SUM_UP}": " unsure"}), published).invoke(
        QUESTION
    )
    assert (result["answer"], result["confidence"]) == ("unsure", 0)


def test_each_request_has_its_own_seed_and_answers_are_greedy():
    backend = Recording(RETRY)
    for seed in (1, 1, 2):
        create(backend).invoke(QUESTION, context={"seed": seed})
    seeds = [request.seed for request in backend.requests if request.temperature == 0.6]
    assert (len(seeds), len(set(seeds))) == (18, 12)
    assert seeds[:6] == seeds[6:12]
    assert [request.temperature for request in backend.requests[:3]] == [0.6, 0, 0.6]
