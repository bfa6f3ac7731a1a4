import math

import pytest
from langchain_core.documents import Document

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot, create_recroll
from backtrail.nodes.voting.confidence import WEIGHTS
from support.scripts import Recording, both_ways, says, thread

HOURS, RETURNS = "We close at six. " * 40, "Call us. Returns take 30 days."
CLAIM = "\nDoes the text state the claim? Answer yes or no.\nA:"
LEAD = "Answer from the text above: "


def reader(after_returns=0.5):
    """The question's second token is likely only after the passage on returns."""
    return Recording(
        {
            "Question:": " How",
            "Question: How": {" long?": 0.001, " so": 0.9},
            "30 days.\n\nQuestion: How": {" long?": after_returns, " so": 0.4},
            "yes or no.\nA:": {" Yes": 0.1, " No": 0.8},
            **says("long?\nA:", " 30", " days."),
        }
    )


@both_ways
@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_only_the_answering_passage_is_read_and_cited(create, call):
    backend = reader()
    given = {"question": "How long?", "passages": [HOURS, "", Document(RETURNS)]}
    result = call(create(backend), given)
    assert (result["answer"], result["abstained"]) == ("30 days.", False)
    quote = "Returns take 30 days."
    assert result["citations"] == [{"passage": 2, "quote": quote, "start": 9, "end": 30}]
    assert f"Q: {RETURNS}\n\n{LEAD}How long?\nA:" in backend.contexts
    evidence = {"bias": 1, "is_cited": 1, "quotes": 1, "gain": math.log(0.5 / 0.001) / 4}
    evidence |= {"least_expected": math.log(0.5), "check": math.log(0.1 / 0.8)}
    odds = sum(WEIGHTS[name] * size for name, size in evidence.items())
    assert result["confidence"] == pytest.approx(1 / (1 + math.exp(-odds)), abs=1e-3)


@pytest.mark.parametrize("passages", [[HOURS], [HOURS, RETURNS], [], [" "]])
def test_without_support_the_answer_is_withheld(passages):
    result = create_gcot(reader(0.0002)).invoke({"messages": "How long?", "passages": passages})
    assert (result["answer"], result["citations"], result["confidence"]) == ("", [], 0)
    assert result["abstained"]
    assert result["messages"][-1].text == "The passages do not answer this."


def test_a_forms_empty_list_is_no_passages():
    form = {"question": "How long?", "prompt": "", "prompt_ids": [], "passages": []}
    assert not create_gcot(reader(), GCoTSettings(answer_format="text")).invoke(form)["abstained"]


def test_a_later_turn_is_checked_too():
    messages = [("user", "Hi"), ("assistant", "Hello!"), ("user", "Who founded the shop?")]
    result = create_gcot(reader()).invoke({"messages": messages, "passages": [RETURNS]})
    assert (result["answer"], result["abstained"]) == ("", True)


def test_a_baseline_reads_them_all():
    backend = reader()
    given = {"question": "How long?", "passages": [HOURS, RETURNS]}
    assert create_baseline(backend, "greedy").invoke(given)["citations"][0]["passage"] == 1
    prompts = {text for text in backend.contexts if text.startswith("Q:")}
    assert prompts == {f"Q: {HOURS}\n\n{RETURNS}\n\n{LEAD}How long?\nA:"}


def test_an_objects_fields_are_cited():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    graph = create_gcot(Recording(says('"n": ', "30", "}")), GCoTSettings(response_schema=schema))
    result = graph.invoke({"question": "Days?", "passages": [HOURS, RETURNS]})
    assert result["citations"] == [{"passage": 1, "quote": "30", "start": 22, "end": 24}]
    result = graph.invoke({"question": "Days?", "passages": [HOURS]})
    assert (result["parsed"], result["abstained"]) == ({"n": 30}, True)


def test_a_threads_next_turn_has_no_passages(saver):
    graph = create_gcot(reader(), GCoTSettings(answer_format="text"), checkpointer=saver)
    assert graph.invoke({"messages": "How long?", "passages": [Document(RETURNS)]}, thread())[
        "citations"
    ]
    result = graph.invoke({"messages": "How long?"}, thread())
    assert (result["citations"], result["abstained"]) == ([], False)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"question": "A?", "passages": "text"}, "must be a list, not a str"),
        ({"question": "A?", "passages": ["a", (Document("b"), 0.5)]}, "Passage 1 .* not a tuple"),
        ({"question": "A?", "passages": ["a"] * 257}, "limit is 256"),
        ({"question": "A?", "passages": ["a" * 9000]}, "Split the passages"),
        ({"prompt": "A?", "passages": ["a"]}, "need question or messages"),
    ],
)
def test_bad_passages_are_refused(given, cause):
    with pytest.raises(ValueError, match=cause):
        create_gcot(reader()).invoke(given)


UNGROUNDED_OBJECT = {"response_schema": {"enum": [1]}, "grounding": "off"}  # else read in parts


@pytest.mark.parametrize("context", [{}, {"grounding": "off"}, UNGROUNDED_OBJECT])
def test_passages_that_together_exceed_the_window_are_still_read(context):
    passages = [*(f"Shop {n} is closed on Sundays. " * 8 for n in range(12)), RETURNS]
    backend = reader(0.002)
    backend.load_tokenizer().context_window = 2000
    result = create_gcot(backend).invoke(
        {"question": "How long?", "passages": passages}, context=context
    )
    assert 1000 < result["usage"]["prompt_tokens"] < 2000
    assert any(RETURNS in one and LEAD in one for one in backend.contexts)


def asked(question, reply, passages, yes=0.5, claimed=0.5):
    """The model expects the question after any passage, and gives `reply`."""
    first, rest = question.split(" ", 1)
    script = {
        "Question:": f" {first}",
        f"Question: {first}": {f" {rest}": 0.001, " so": 0.9},
        f".\n\nQuestion: {first}": {f" {rest}": 0.5, " so": 0.4},
        f"{question}\nA:": f" {reply}",
        "yes or no.\nA:": {" Yes": yes, " No": 1 - yes},
        f"Claim: {reply}{CLAIM}": {" Yes": claimed, " No": 1 - claimed},
    }
    graph = create_gcot(Recording(script), GCoTSettings(answer_format="text"))
    return graph.invoke({"question": question, "passages": passages})


BACKUPS = "Backups are kept for 35 days."


@pytest.mark.parametrize(("claimed", "abstains"), [(0.5, False), (1e-5, True)])
def test_a_reply_that_swaps_a_sentences_subject_is_checked(claimed, abstains):
    question, swapped = "How long are logs kept?", "Logs are kept for 35 days."
    assert asked(question, swapped, [BACKUPS], claimed=claimed)["abstained"] == abstains
    assert not asked("How long are backups kept?", BACKUPS, [BACKUPS], claimed=claimed)["abstained"]


def test_a_number_from_nowhere_is_withheld():
    result = asked("How long are backups kept?", "Backups are kept for 60 days.", [BACKUPS], 0.2)
    assert (result["answer"], result["abstained"]) == ("", True)


@pytest.mark.parametrize("reply", ["Yes.", "No, never.", "Ann"])
def test_a_verdict_or_a_short_name_needs_no_long_word_of_its_source(reply):
    assert asked("Does anyone keep backups?", reply, ["Ann keeps the backups."])["answer"] == reply


@pytest.mark.parametrize(("yes", "quotes"), [(0.9, [RETURNS]), (0.1, [])])
def test_a_paraphrase_is_cited_if_the_model_finds_it_in_the_passage(yes, quotes):
    result = asked("How long?", "A month.", [RETURNS], yes)
    assert [one["quote"] for one in result["citations"]] == quotes


@pytest.mark.parametrize(
    ("other", "is_disputed"),
    [
        ("The launch has been moved to 17 March.", True),
        ("The launch is on 3 April.", True),
        ("Remember the launch on 3 March.", False),
        ("The audit is on 17 March.", False),
        ("The launch is in the hall.", False),
    ],
)
def test_passages_that_disagree_are_both_cited_and_lower_the_confidence(other, is_disputed):
    first = "The launch is on 3 March."
    alone, both = (asked("When is the launch?", first, one) for one in ([first], [first, other]))
    assert both["answer"] == first
    assert (both["confidence"] < alone["confidence"] - 0.1) == is_disputed
    assert not is_disputed or [one["quote"] for one in both["citations"]] == [first, other]


@pytest.mark.parametrize(
    ("question", "first", "other", "is_disputed"),
    [
        (
            "How long is the warranty?",
            "The warranty is two years.",
            "The warranty is three years.",
            1,
        ),
        ("Who is the manager?", "Alice is the manager.", "Bob is the manager.", 1),
        ("What does Plan A cost?", "Plan A costs $10.", "Plan B costs $25.", 0),
        ("What does the Pro plan cost?", "The Pro plan costs $10.", "The Max plan costs $25.", 0),
    ],
)
def test_a_dispute_is_about_the_same_subject(question, first, other, is_disputed):
    alone, both = (asked(question, first, one)["confidence"] for one in ([first], [first, other]))
    assert (both == pytest.approx(alone / 2, abs=0.05)) == is_disputed


def test_an_echo_of_the_question_and_an_answer_about_another_name_are_withheld():
    assert asked("Is parking free?", "Is parking free?", ["Parking is free."])["abstained"]
    question, reply = "When did the Berlin office open?", "The Berlin office opened in 2011."
    assert asked(question, reply, ["The Munich office opened in 2011."])["abstained"]
    assert not asked(question, reply, [reply])["abstained"]


def test_a_model_that_says_neither_yes_nor_no_vouches_for_nothing():
    passages = [f"Shop {n} is closed on Sundays. " * 8 for n in range(12)]
    graph = create_gcot(Recording({"A:": " Canberra."}, context_window=2000))
    assert graph.invoke({"question": "Capital of Australia?", "passages": passages})["abstained"]
