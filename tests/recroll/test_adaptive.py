"""The default: what it does after a round that is finished, rejected or cut off."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.nodes.recroll.support import support
from support.scripts import ASKED, Recording, Vectors, both_ways, decoded, invoke, says, thread
from support.thinkers import FAMILIES, thinker

QUESTION = {"question": "Sum?"}
PROMPT = "Q: Sum?\nA:"
SUM_UP = RecRollSettings().summary_prompt


def run(script, call=invoke, verifier=None, **settings):
    backend = Recording(script) if isinstance(script, dict) else script
    return call(create_recroll(backend, RecRollSettings(**settings), verifier=verifier), QUESTION)


def column(result, key):
    return [played.get(key) for played in result["rounds"]]


def openings(*answers):
    """A model whose nth likeliest first token leads to the nth answer."""
    starts = [f" {letter}" for letter in "abcdefgh"[: len(answers)]]
    script = {"A:": {start: 0.5 ** (place + 1) for place, start in enumerate(starts)}}
    script |= dict.fromkeys(starts, ".")
    return script | {f"{s}.{ASKED}": f" {a}" for s, a in zip(starts, answers, strict=True)}


@both_ways
def test_finished_work_is_never_seen_again_and_each_round_opens_anew(call):
    backend = Recording(openings(*"1222"))
    result = run(backend, call)
    assert column(result, "text") == [" a.", " b.", " c.", " d."]
    assert column(result, "move") == [None, "restart", "restart", "restart"]
    assert (set(column(result, "kept_text")), result["stack"]) == ({""}, [])
    assert not any(r.temperature for r in backend.requests)
    assert not any(SUM_UP in context for context in backend.contexts)
    assert (result["answer"], result["stop_reason"]) == ("2", "settled")
    assert result["vote_share"] == pytest.approx(3 / 4)


@pytest.mark.parametrize(
    ("answers", "rounds", "answer", "reason"),
    [
        ("11999", 2, "1", "settled"),
        ("12119", 4, "1", "settled"),
        ("12345", 5, "1", "max_rounds"),
        ("12235", 5, "2", "max_rounds"),
    ],
)
def test_it_stops_once_settled_and_greedy_wins_a_tie(answers, rounds, answer, reason):
    result = run(openings(*answers), max_rounds=5)
    assert (len(result["rounds"]), result["answer"], result["stop_reason"]) == (
        rounds,
        answer,
        reason,
    )


def test_when_the_openings_are_used_up_it_samples():
    backend = Recording(openings(*"12"))
    run(backend, max_rounds=3)
    assert [r.temperature for r in backend.requests if r.max_new_tokens > 200] == [0, 0, 0.6]


def test_support_by_hand():
    def played(text, prob=1.0, reason="stop", answer="7", **move):
        keys = {"kept_text": "", "probs": [0.01, prob], "finish_reason": reason}
        return {"text": text, "answer": answer, **keys, **move}

    rounds = [
        played("3 + 4 = 7"),
        played("3 + 4 = 7", 0.5),
        played("3 + 4 = 8"),
        played("It is 3", reason="length"),  # cut off, and with no working
        played("3 + 4 = 7", answer=""),
        played("3 +", reason="length"),
        {**played(" 4 = 7", move="continue"), "probs": [1.0]},
    ]
    rounds = [{**one, "round": number} for number, one in enumerate(rounds, start=1)]
    assert support(rounds) == pytest.approx([1, 1 / 16, 0.3, 0.09, 0, 0, 1])


# It puts 5 before 3, and with less conviction 4 before 3.
SORTING = {
    "A:": {"1": 0.9, "7": 0.1},
    "A:1": ", ",
    "A:1, ": {"5": 0.5, "4": 0.3, "3": 0.2},
    **says("A:1, 5", ", ", "3"),
    **says("A:1, 4", ", ", "3"),
    **says("A:1, 3", ", ", "4"),
}


def in_order(attempt):
    second = attempt.answer.split(", ")[1]
    return 1 if second == "3" else (0.3, f"{second} comes too early.")


def test_a_repair_reads_only_the_eight_least_sure_places():
    words = [f" w{letter}" for letter in "abcdefghijkl"]
    script = {"A:": words[0]} | {
        word: {following: 0.9 - place / 100, " other": 0.1}
        for place, (word, following) in enumerate(pairwise(words))
    }
    result = run(script, verifier=lambda attempt: (0, "", 0), max_rounds=2)
    assert column(result, "text") == ["".join(words), " wa wb wc wd other"]


@both_ways
def test_it_repairs_the_part_that_the_verifier_quotes(call):
    result = run(SORTING, call, in_order, answer_pattern=r".+")
    assert column(result, "answer") == ["1, 5, 3", "1, 4, 3", "1, 3, 4"]
    assert column(result, "move") == [None, "repair", "repair"]
    assert (result["stop_reason"], result["vote_share"]) == ("verified", 1)
    assert column(result, "generated_tokens") == [5, 2, 2]


def test_it_keeps_the_steps_before_the_one_that_the_verifier_names():
    script = {
        "A:": {"a\n\n": 0.6, "z": 0.4},
        "a\n\n": "b ",
        "b ": {"x": 0.7, "y": 0.3},
        ASKED: " 1",
    }
    result = run(script, verifier=lambda a: "y" in a.segments[1].text or (0, "", 1))
    assert (column(result, "rollback_to")[0], result["reasoning"]) == (1, "a\n\nb y")
    assert (column(result, "kept_text"), result["stack"]) == (["", "a\n\n"], [])


def test_findings_add_up_and_take_turns_with_fresh_starts():
    script = {**openings(*"123"), "First,": " x", f"x{ASKED}": " 8"}
    result = run(script, verifier=lambda a: (0, f"{a.answer} is too low."), max_rounds=5)
    assert column(result, "move") == [None, "inform", "restart", "inform", "restart"]
    assert column(result, "summary")[2] == "1 is too low. 8 is too low. 2 is too low."
    assert "1 is too low." in column(result, "kept_text")[1]
    assert result["confidence"] == 0


@pytest.mark.parametrize("message", ["", "Wrong.", 'The answer "{}" is wrong.', "No, try again!"])
def test_a_bare_refusal_is_not_shown_to_the_model(message):
    result = run(openings(*"123"), verifier=lambda a: (a.answer == "3", message.format(a.answer)))
    assert (column(result, "kept_text"), result["answer"]) == (["", "", ""], "3")


@pytest.mark.parametrize(
    ("second", "settings"),
    [
        ({f" b.{ASKED}": {" 1": 0.9, " 2": 0.1}}, {}),
        ({" b.": {" 1": 0.9, " 2": 0.1}, " a.": " 1"}, {"answer_pattern": r"\d"}),
    ],
    ids=["in the reply", "in the text"],
)
def test_a_rejected_answer_gives_way_to_the_next_likeliest(second, settings):
    settings = RecRollSettings(**settings)
    backend = Recording({**openings(*"11"), **second})
    graph = create_recroll(backend, settings, verifier=lambda a: a.answer == "2")
    *events, (_, result) = graph.stream(QUESTION, stream_mode=["custom", "values"])
    assert column(result, "answer") == ["1", "2"]
    streamed = "".join(e["text"] for _, e in events if e.get("type") == "token" and e["round"] == 2)
    assert streamed == " b. 2"


COUNTING = {
    **says("A:", *(f" w{n}" for n in "abcdefgh")),
    **{f" w{a}": f" w{b}" for a, b in zip("abcdefg", "bcdefgh", strict=True)},
    f"wh{ASKED}": " 8",
    ASKED: " 0",
    SUM_UP: " halfway",
}


def test_unfinished_work_goes_on_and_its_guesses_have_no_vote():
    result = run(COUNTING, max_new_tokens=3, max_rounds=3)
    assert column(result, "move") == [None, "continue", "continue"]
    assert column(result, "answer") == ["0", "0", "8"]
    assert (result["answer"], result["vote_share"]) == ("8", 1)
    assert result["reasoning"] == " wa wb wc wd we wf wg wh"


def test_work_that_outgrows_its_room_is_summarised_and_resumes_at_its_last_lines():
    result = run(COUNTING, max_new_tokens=6, max_rounds=2, max_depth=1)
    assert (column(result, "move"), column(result, "summary")[0]) == (
        [None, "summarise"],
        "halfway",
    )
    assert (
        result["reasoning"]
        == "My work so far: halfway\n\nNow back to where I was.\n\n wd we wf wg wh"
    )


def test_a_loop_is_not_continued():
    assert column(run({"": "la "}, max_new_tokens=40, max_rounds=2), "move") == [None, "restart"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_thought_goes_on_over_rounds_as_if_never_cut(family):
    thought, reply = (
        ["Maybe", " 9.", " No:", " 23", " less", " 9."],
        ["It is", " \\boxed{", "14", "}"],
    )
    result = run(
        thinker(family, thought, reply), max_new_tokens=4, criteria="settled", max_rounds=5
    )
    whole = "".join([*thought, *FAMILIES[family].closing, *reply])
    assert (result["answer"], result["reasoning"]) == ("14", whole)


@pytest.mark.parametrize(("settings", "is_summarised"), [({}, False), ({"max_depth": 4}, True)])
def test_a_thought_that_fits_is_summarised_only_at_a_depth_that_was_set(settings, is_summarised):
    thought = [f" t{letter}" for letter in "abcdefghijkl"]
    backend = thinker("qwen3", thought, ["\\boxed{", "14", "}"], {SUM_UP: " halfway"})
    graph = create_recroll(backend, RecRollSettings(max_new_tokens=2, max_rounds=10))
    result = graph.invoke(QUESTION, context=settings)
    assert ("summarise" in column(result, "move")) == is_summarised
    assert ("".join(thought) in result["reasoning"]) != is_summarised


@pytest.mark.parametrize(("steps", "move"), [("abc", "continue"), ("aaa", "restart")])
def test_a_thought_that_restates_its_grid_is_no_loop(steps, move):
    grid = [f" g{row}{place}" for row in "wxyz" for place in "abcdefgh"]
    thought = [token for step in steps for token in (f" {step}:", *grid)]
    backend = thinker("qwen3", [*thought, " Done."], ["14"])
    assert column(run(backend, max_new_tokens=len(thought), max_rounds=2), "move")[1] == move


@pytest.mark.parametrize(
    "options",
    [
        {"traceback": "start"},
        {"feedback": "summary"},
    ],
    ids=str,
)
def test_asking_for_summaries_gives_the_papers_loop(options):
    backend = Recording(openings(*"11"))
    result = run(backend, max_rounds=3, **options)
    assert (column(result, "move"), result["stop_reason"]) == ([None] * 3, "max_rounds")
    assert (backend.requests[0].temperature, len(result["stack"])) == (0.6, 1)


@pytest.mark.parametrize("wording", [{"summary_prompt": "So:"}, {"summary_template": "{summary}"}])
def test_a_summarys_wording_does_not_change_the_policy(wording):
    assert run(openings(*"11"), **wording) == run(openings(*"11"))


def test_other_explicit_settings_hold():
    backend = Recording(openings(*"1123"))
    result = run(backend, max_rounds=4, criteria="never", final_answer="last")
    assert (result["answer"], len(result["rounds"])) == ("3", 4)
    run(backend := Recording(openings(*"12")), max_rounds=1, temperature=0.9)
    assert backend.requests[0].temperature == 0.9
    with pytest.raises(ValueError, match="gives its own feedback"):
        run(openings("1"), traceback="adaptive", feedback="summary")


def test_each_search_of_a_generate_graph_opens_anew():
    backend = Recording(openings(*"122"))
    search = create_gcot(backend, GCoTSettings(k=1), embeddings=Vectors())
    result = create_recroll(backend, RecRollSettings(max_rounds=3), generate=search).invoke(
        QUESTION
    )
    assert (column(result, "text"), result["answer"]) == ([" a.", " b.", " c."], "2")


def test_a_forced_token_is_recorded_as_context():
    backend = Recording(openings(*"11"))
    call = run(backend, record_calls=True)["rounds"][1]["calls"][0]
    assert backend.load_tokenizer().decode(call["context"]) == f"{PROMPT} b"


@pytest.mark.parametrize("pause", ["interrupt_before", "interrupt_after"])
def test_a_persons_summary_replaces_the_move(saver, pause):
    graph = create_recroll(Recording(openings(*"12")), checkpointer=saver)
    graph.invoke(QUESTION, thread(), context={"max_rounds": 2}, **{pause: ["feedback"]})
    graph.update_state(thread(), {"summary": "Mine."})
    second = graph.invoke(None, thread())["rounds"][1]
    assert ("Mine." in second["kept_text"], second["text"]) == (True, "")


@pytest.mark.parametrize("pause", ["interrupt_before", "interrupt_after"])
def test_the_last_round_pauses_for_a_summary_too(saver, pause):
    graph = create_recroll(Recording(openings(*"12")), checkpointer=saver)
    graph.invoke(QUESTION, thread(), context={"max_rounds": 1}, **{pause: ["feedback"]})
    graph.update_state(thread(), {"summary": "Mine."})
    result = graph.invoke(None, thread())
    assert [one["summary"] for one in result["rounds"]] == ["Mine."]
    assert graph.get_state(thread()).values["stop_reason"] == "max_rounds"


def test_a_run_that_pauses_at_every_node_is_the_same_run(saver):
    settings = RecRollSettings(answer_pattern=".+")
    graph = create_recroll(Recording(SORTING), settings, verifier=in_order, checkpointer=saver)
    result = graph.invoke(QUESTION, thread(), interrupt_before="*")
    while graph.get_state(thread()).next:
        result = graph.invoke(None, thread(), interrupt_before="*")
    assert result == graph.invoke(QUESTION, thread("whole"))


def test_an_older_checkpoint_goes_on_with_summaries(saver):
    graph = create_recroll(Recording(openings(*"11")), checkpointer=saver)
    graph.invoke(QUESTION, thread(), context={"max_rounds": 3}, interrupt_before=["generate"])
    graph.update_state(thread(), {"format_version": 3})
    result = graph.invoke(None, thread())
    assert decoded(result) == decoded(run(openings(*"11"), max_rounds=3, traceback="start"))


def test_a_loop_that_its_wording_chose_goes_on_though_its_task_names_no_policy(saver):
    graph = create_recroll(Recording(openings(*"11")), checkpointer=saver)
    context = {"max_rounds": 3, "traceback": "start"}
    for given_input in (QUESTION, None):
        graph.invoke(given_input, thread(), context=context, interrupt_before=["feedback"])
    task = graph.get_state(thread()).values["task"]
    del task["algorithm"], task["context"]["traceback"]
    graph.update_state(thread(), {"task": task, "format_version": 5})
    assert decoded(graph.invoke(None, thread())) == decoded(run(openings(*"11"), **context))


def test_repairs_go_on_while_they_gain_nothing_and_reach_unlikely_tokens():
    script = {"A:": "It is", "It is": {" 1": 0.97, " 2": 0.02, " 3": 0.006, " 4": 0.004}}

    def moves(message):
        def verifier(attempt):
            return attempt.answer == "4", f"{attempt.answer} is {message}."

        return column(run(script, verifier=verifier, answer_pattern=r"\d", max_rounds=4), "move")

    assert moves("too low") == [None, "repair", "repair", "repair"]
    # A bare no may be about any step.
    assert moves("wrong") == [None, "repair", "restart", "repair"]


@given(
    st.integers(250, 330), st.integers(1, 4), st.integers(1, 24), st.randoms(use_true_random=False)
)
def test_any_run_keeps_to_the_window_and_its_depth(window, depth, limit, rng):
    words = ["1", "2 ", "é", "three", "\n\n", Recording.END]
    script = {
        w: dict(zip(rng.sample(words, 3), (0.5, 0.3, 0.2), strict=True)) for w in ["", *words[:-1]]
    }
    backend = Recording(script, context_window=window)

    def verifier(attempt):
        step = rng.choice([None, *range(len(attempt.segments))])
        return rng.random() / 2, rng.choice(["", "1 is odd.", "long " * 50]), step

    limits = {"max_new_tokens": limit, "max_summary_tokens": 8, "max_answer_tokens": 2}
    result = run(backend, verifier=rng.choice([None, verifier]), max_depth=depth, **limits)
    assert all(len(r.context) + r.max_new_tokens <= window for r in backend.requests)
    for before, after in zip(result["rounds"], result["rounds"][1:], strict=False):
        kept = (before["kept_text"] + before["text"])[: before["kept_characters"]]
        assert after["kept_text"].startswith(kept)
        assert (
            after["context_tokens"] <= len(PROMPT) + 80 + (depth - 1) * limit
            or after["move"] == "repair"
        )
