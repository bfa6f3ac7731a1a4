"""`confidence` is the chance of being right, and a threshold on it keeps to a share of mistakes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.experiments import evaluate
from backtrail.experiments.thresholds import threshold_for
from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.llm_backends import ScriptedBackend
from backtrail.nodes.runtime.upgrade import upgraded_output
from backtrail.nodes.voting.confidence import WEIGHTS, with_chances
from support.scripts import ASKED, VALLEY, Vectors, says

SHORT = {"answer_format": "short"}
ASK = {"question": "How many?"}


def chance(**evidence):
    odds = WEIGHTS["bias"] + sum(WEIGHTS[name] * size for name, size in evidence.items())
    return pytest.approx(1 / (1 + math.exp(-odds)))


def agreeing(paths, number=None):
    """Each path says " it is" and then 7, with the probability `number`."""
    firsts = {f" w{rank}": 1 / paths for rank in range(paths)}
    script = {"A:": firsts, **dict.fromkeys(firsts, " is"), " is": number or " 7", ASKED: " 7"}
    return ScriptedBackend(script)


def gcot(backend, **settings):
    return create_gcot(backend, GCoTSettings(**SHORT, **settings), embeddings=Vectors())


@pytest.mark.parametrize("paths", [1, 2, 5])
def test_agreement_among_few_paths_is_never_certainty(paths):
    result = gcot(agreeing(paths), k=paths, early_stop=False).invoke(ASK)
    # n agreeing paths count as n of n + 1, which are odds of n.
    expected = chance(share=math.log(paths), backers=math.log(paths))
    assert (result["vote_share"], result["confidence"]) == (1, expected)
    assert result["confidence"] < (0.9 if paths < 3 else 0.99)


def test_a_number_that_was_guessed_or_left_out_lowers_it():
    graph = gcot(agreeing(1, {" 7": 0.5, " 8": 0.4}), k=1)
    guessed = {"sureness": math.log(0.5), "wording": math.log(0.5) / 2}
    assert graph.invoke(ASK)["confidence"] == chance(**guessed)
    asked = {"question": "Add 3 and 4."}
    assert graph.invoke(asked)["confidence"] == chance(**guessed, leaves_out_a_number=1)


def test_five_paths_that_guess_alike_count_as_fewer():
    result = gcot(agreeing(5, {" 7": 0.4, " 8": 0.3}), k=5, early_stop=False).invoke(ASK)
    guessed = {"sureness": math.log(0.4), "wording": math.log(0.4) / 2}
    assert result["confidence"] == chance(**guessed, share=math.log(5), backers=math.log(5 * 0.4))


def test_every_method_gives_one_path_the_same_confidence():
    backend, settings = agreeing(1), GCoTSettings(**SHORT, k=1)
    graphs = [create_gcot(backend, settings), create_baseline(backend, "greedy", settings)]
    graphs.append(create_recroll(backend, RecRollSettings(**SHORT, max_rounds=1)))
    assert [graph.invoke(ASK)["confidence"] for graph in graphs] == [chance()] * 3


def test_the_papers_settings_keep_the_share():
    backend = ScriptedBackend(VALLEY)
    graphs = create_gcot(backend, GCoTSettings.paper(k=2), embeddings=Vectors())
    for graph in (graphs, create_recroll(backend, RecRollSettings.paper(max_rounds=1))):
        result = graph.invoke(ASK)
        assert result["confidence"] == result["vote_share"] > 0


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_verifier_multiplies_the_odds_or_caps_the_chance(create):
    def sure(**options):
        once = {"k": 1} if create is create_gcot else {"max_rounds": 1}
        return create(agreeing(1), **options).invoke(ASK, context=SHORT | once)["confidence"]

    plain, passed = sure(), sure(verifier=lambda *_: 1.0)
    assert passed / (1 - passed) == pytest.approx(10 * plain / (1 - plain))
    assert (sure(verifier=lambda *_: 0.2), sure(verifier=lambda *_: 0.0)) == (0.2, 0)


def test_an_inner_graphs_confidence_is_not_calibrated_twice():
    backend = agreeing(3)
    inner = gcot(backend, k=3, early_stop=False)
    outer = create_recroll(backend, RecRollSettings(**SHORT, max_rounds=1), generate=inner)
    assert outer.invoke(ASK)["confidence"] == pytest.approx(inner.invoke(ASK)["confidence"])


def test_an_object_is_no_likelier_than_its_least_likely_field():
    numbers = {"a": {"type": "integer"}, "b": {"type": "integer"}}
    schema = {"type": "object", "properties": numbers, "required": [*numbers]}
    script = {**says('"a": ', "1", ', "b": '), '"b": ': {"2": 0.3, "3": 0.25, "4": 0.25}}
    graph = create_gcot(ScriptedBackend(script | {"2": "}"}), GCoTSettings(response_schema=schema))
    result = graph.invoke({"question": "Guess."})
    sure = [field["confidence"] for field in result["fields"].values()]
    assert result["confidence"] <= sure[1] < 0.5 < sure[0] < 1


@given(st.lists(st.floats(0.001, 1), min_size=2, max_size=5))
def test_a_fields_alternatives_stay_below_it_and_within_what_it_leaves(weights):
    best, *rest = sorted((one / sum(weights) for one in weights), reverse=True)
    others = [{"value": place, "confidence": one} for place, one in enumerate(rest)]
    field = {"value": "x", "confidence": best, "probability": None, "alternatives": others}
    judged = with_chances({"/a": field}, {"probs": [1, 0.1]})["/a"]
    shares = [one["confidence"] for one in judged["alternatives"]]
    assert max(shares) <= judged["confidence"] + 1e-9 <= 1 - sum(shares) + 1e-6


def test_min_probability_needs_no_selector():
    graph = gcot(agreeing(1), k=1)
    marks = [graph.invoke(ASK, context={"min_probability": p})["abstained"] for p in (0.5, 0.7)]
    assert marks == [False, True]


def test_an_older_outputs_confidence_was_its_share():
    assert upgraded_output({"answer": "7", "confidence": 0.8})["vote_share"] == 0.8


def test_a_threshold_worked_by_hand():
    wrong = [0.9, 0.7, 0.4]
    # With the next case counted as wrong, 10% of 20 leaves room for one more mistake.
    assert [threshold_for(wrong, 19, share) for share in (0.05, 0.1, 0.2)] == [0.901, 0.701, 0]
    with pytest.raises(ValueError, match="at least 19 labelled cases, and there are 18"):
        threshold_for(wrong, 18, 0.05)


@pytest.mark.parametrize("share", [0, 1, 10, "0.1", None, math.nan])
def test_a_share_of_mistakes_must_be_a_share(share):
    with pytest.raises(ValueError, match="mistakes must be a share"):
        threshold_for([], 100, share)


def test_a_threshold_keeps_to_its_share_even_if_the_confidence_is_far_too_high():
    rng, passed = np.random.default_rng(0), []
    for _ in range(400):
        sure = rng.uniform(0.5, 1, 240)
        is_wrong = rng.uniform(size=240) > sure - 0.3
        least = threshold_for(sure[:40][is_wrong[:40]], 40, 0.1)
        passed.append((is_wrong & (sure >= least))[40:].mean())
    assert 0.08 < np.mean(passed) <= 0.1


def test_a_runs_threshold_flags_its_doubtful_mistakes():
    script = {"A:": " is", " is": " 7", "?\nA: is": {" 7": 0.5, " 8": 0.4}, ASKED: " 7"}
    graph = create_gcot(ScriptedBackend(script), GCoTSettings(**SHORT, k=1))
    rows = [
        {"question": f"{letter}{'?.'[n % 2]}", "answer": 6 + n % 2}
        for n, letter in enumerate("abcdefghij")
    ]
    results = evaluate({"gcot": graph}, rows)
    least = results.threshold("gcot", mistakes=0.1)
    judged = results.rescore("gcot", name="careful", min_probability=least).to_pandas()
    careful = judged[judged.method == "careful"]
    assert list(careful.abstained) == list(careful.score == 0) == [True, False] * 5
