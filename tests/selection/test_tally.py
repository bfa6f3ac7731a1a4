import pytest

from backtrail.nodes.recroll.finish import choose_round
from backtrail.nodes.voting.candidate import Candidate, candidates_of, winner_of
from backtrail.nodes.voting.tally import lead, tally
from backtrail.nodes.voting.vote import decide
from support.scripts import RETRY, VALLEY, Recording


def ranked(*candidates, among=None):
    return [group.members for group in tally([Candidate({}, *one) for one in candidates], among)]


def test_equal_keys_pool_their_weight_and_no_key_has_no_vote():
    assert ranked(("a", 3), ("b", 2), (None, 9), ("b", 2)) == [[1, 3], [0]]


def test_a_tie_goes_to_the_first_that_may_vote():
    assert ranked(("a",), ("b",), ("c",)) == [[0], [1], [2]]
    assert ranked(("a",), ("b",), ("c",), among=[2, 1]) == [[2], [1]]


def test_the_verdict_comes_before_any_weight():
    assert ranked(("a", 9, 0.0), ("b", 1, 0.9), ("c", 2, 0.1), ("d", 0, 1.0)) == [
        [3],
        [2],
        [1],
        [0],
    ]


def test_one_voter_counts_once_for_an_answer():
    assert ranked(("a", 2, None, 1), ("a", 2, None, 1), ("b", 3, None, 1)) == [[2], [0, 1]]


def test_the_lead_is_over_the_strongest_rival_only():
    groups = tally([Candidate({}, key, weight) for key, weight in enumerate([3, 1, 1])])
    assert lead(groups[0], groups) == 0.75


@pytest.mark.parametrize(
    ("basis", "expected"), [("share", 0.1), ("share_of_best", 0.25), ("weight", 0.2), ("own", 0.4)]
)
def test_confidence(basis, expected):
    ballots = [("a", 0.2, 0.5), ("b", 0.2, 0.5), ("c", 0.6, 0.0), (None, 0.0, None)]
    candidates = [Candidate({"vote_confidence": 0.8}, *one) for one in ballots]
    assert decide("", candidates, 0, basis).share == pytest.approx(expected)
    assert decide("", candidates, 3, basis).share == 0


@pytest.mark.parametrize(("second", "winner"), [(0.9, 0), (0.95, 1)])
def test_the_first_round_wins_a_tie_and_nothing_more(second, winner):
    usual = {"kept_text": "", "text": "So", "finish_reason": "stop", "verdict": None}
    rounds = [
        {**usual, "round": 1, "answer": "7", "probs": [0.9]},
        {**usual, "round": 2, "answer": "8", "probs": [second]},
    ]
    assert choose_round("adaptive", {"question": "?"}, rounds, None, None).leader == winner


def test_every_output_has_candidates_and_a_winner(create):
    result = create(Recording({**RETRY, **VALLEY})).invoke({"question": "Who?"})
    assert winner_of(result) in candidates_of(result)
    assert winner_of(result).record["answer"] == result["answer"]


def test_the_first_rounds_text_stands_if_it_gave_the_winning_answer():
    usual = {"kept_text": "", "text": "So", "finish_reason": "stop", "verdict": None, "answer": "7"}
    rounds = [{**usual, "round": 1, "probs": [0.9]}, {**usual, "round": 2, "probs": [0.95]}]
    assert choose_round("adaptive", {"question": "?"}, rounds, None, None).leader == 0
