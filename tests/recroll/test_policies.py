"""One contract for all of RecRoll's policies. A new one needs an entry in CASES."""

import pytest

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.nodes.recroll.finish import choose_round
from backtrail.nodes.recroll.policies import POLICIES, policy_for
from backtrail.nodes.recroll.policies.base import Policy
from backtrail.nodes.recroll.trace import roll_back
from support.contract import QUESTION, any_age, check_result, check_resuming, streamed
from support.scripts import ASKED, RETRY, RETRY_SETTINGS, Recording, thread

# Each first answers 4, which the verifier rejects, and then 5.
CASES = {
    "repairing": ({"A:": {"4": 0.6, "5": 0.3, "6": 0.1}}, {"answer_format": "code"}),
    "executing": ({"A:": {"4": 0.6, "5": 0.3, "6": 0.1}}, {"answer_format": "code"}),
    "summarising": (RETRY, RETRY_SETTINGS),
    "adaptive": ({"A:": {" a": 0.6, " b": 0.4}, f"a{ASKED}": " 4", f"b{ASKED}": " 5"}, {}),
    "whole": ({"": {" 4": 0.6, " 5": 0.4}, "4": Recording.END}, {"labels": ["4", "5"]}),
}


@pytest.fixture(params=[policy.name for policy in POLICIES])
def name(request):
    return request.param


@pytest.fixture
def create(name):
    script, settings = CASES[name]

    def create(verifier=lambda attempt: attempt.answer == "5", **options):
        chosen = RecRollSettings(**{"answer_format": "short", **settings}, max_rounds=3)
        options["execute"] = (lambda _, code: code) if name == "executing" else None
        return create_recroll(Recording(script), chosen, verifier=verifier, **options)

    return create


def test_it_goes_on_from_a_rejected_answer_to_one_that_passes(create, name):
    result = check_result(create, name)
    first, second = result["rounds"]
    reason = "settled" if name == "executing" else "verified"
    assert (first["answer"], result["answer"], result["stop_reason"]) == ("4", "5", reason)
    assert second["kept_text"].startswith(first["text"][: first["kept_characters"]])
    spent = first["generated_tokens"] + second["generated_tokens"]
    assert result["usage"]["generated_tokens"] == spent
    assert streamed(create, round=2, part="reasoning") == second["text"]


def test_it_stops_at_max_rounds_with_the_verifiers_best(create):
    result = create(lambda attempt: 0.5 * (attempt.round == 1)).invoke(QUESTION)
    assert (len(result["rounds"]), result["stop_reason"]) == (3, "max_rounds")
    assert result["answer"] == "4"


@any_age
def test_it_resumes(create, name, saver, is_older):
    check_resuming(create, name, saver, is_older=is_older)


def test_it_takes_a_persons_summary(create, saver):
    graph = create(checkpointer=saver)
    graph.invoke(QUESTION, thread(), interrupt_before=["feedback"])
    graph.update_state(thread(), {"summary": "Mine."})
    assert "Mine." in graph.invoke(None, thread())["rounds"][1]["kept_text"]


@pytest.mark.parametrize("stored", [{}, {"algorithm": None}], ids=["named", "older"])
def test_its_stored_output_votes_the_same_again(create, name, stored):
    graph = create()
    result = graph.invoke(QUESTION) | stored
    policy = policy_for(
        result, graph.settings, {"verifier", "execute"} if name == "executing" else {"verifier"}
    )
    vote = choose_round(policy.name, result | QUESTION, result["rounds"], None, None)
    assert (policy.name, vote.leader, vote.share) == (name, 1, result["vote_share"])


@pytest.mark.parametrize(
    ("later", "name"),
    [
        ({"summary_prompt": "Sum:"}, "adaptive"),
        ({"traceback": "start"}, "summarising"),
        ({"feedback": "carry_over"}, "summarising"),
    ],
)
def test_only_a_stage_that_is_named_later_overrules_the_choice(saver, later, name):
    graph = create_recroll(Recording(CASES["adaptive"][0]), checkpointer=saver)
    graph.invoke(QUESTION, thread(), context={"max_rounds": 2}, interrupt_after=["prepare"])
    result = graph.invoke(None, thread(), context=later)
    assert (result["algorithm"], "move" in result["rounds"][1]) == (name, name == "adaptive")


def test_a_new_policy_is_one_class_and_one_entry(monkeypatch):
    class Doubting(Policy):
        name = "doubting"

        async def trace_back(self):
            return {"rollback_to": 1}

        async def feed_back(self, keep):
            return roll_back(self.state, self.run, keep, "Or not?")

    monkeypatch.setattr("backtrail.nodes.recroll.policies.POLICIES", [Doubting, *POLICIES])
    graph = create_recroll(Recording(RETRY), RecRollSettings(**RETRY_SETTINGS, max_rounds=2))
    result = graph.invoke(QUESTION)
    assert (result["algorithm"], result["reasoning"]) == ("doubting", " a\n\n[Or not?]d\n\ne")
