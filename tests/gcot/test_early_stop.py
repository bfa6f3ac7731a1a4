import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail.experiments import evaluate
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import ScriptedBackend
from backtrail.views import show
from support.scripts import ASKED, END, Vectors, both_ways, thread

QUESTION = {"question": "Who?"}


def script(*paths):
    """A branch for each (length, probability of its later tokens, answer)."""
    steps = {"A:": {f" {i}.1;": 0.5 ** (i + 1) for i in range(len(paths))}}
    for i, (length, prob, answer) in enumerate(paths):
        steps |= {f" {i}.{n};": {f" {i}.{n + 1};": prob} for n in range(1, length)}
        steps[f" {i}.{length};{ASKED}"] = f" {answer}"
    return steps


def graph(*paths, backend=ScriptedBackend, changes=(), **options):
    values = {"k": len(paths), "branching": "consecutive", "max_new_tokens": 40, "early_stop": True}
    chosen = GCoTSettings(**values | dict(changes))
    return create_gcot(backend(script(*paths)), chosen, embeddings=Vectors(), **options)


def lengths(result):
    return [(len(path["tokens"]), path["finish_reason"]) for path in result["paths"]]


UNEVEN = [(20, 0.8, 1), (20, 0.9, 2), (20, 0.7, 3), (20, 0.4, 4)]
SETTLED = [(10, 0.9, 7), (12, 0.9, 7), (30, 0.9, 8)]


@both_ways
@pytest.mark.parametrize(("keep", "finished"), [(2, 2), (5, 3)])
def test_only_the_likeliest_paths_go_on(call, keep, finished):
    result = call(graph(*UNEVEN), QUESTION, context={"keep_paths": keep})
    assert lengths(result) == [(20, "stop")] * finished + [(8, "dropped")] * (4 - finished)
    assert (result["answer"], result["paths"][3]["weight"]) == ("2", 0)
    assert result["usage"]["generated_tokens"] == 21 * finished + 8 * (4 - finished)
    assert "dropped" in show(result)._repr_html_()


def test_it_stops_once_the_vote_is_settled_unless_a_verifier_objects():
    assert lengths(graph(*SETTLED).invoke(QUESTION))[2] == (16, "dropped")
    checked = graph(*SETTLED, verifier=lambda question, path: path["answer"] == "8")
    assert checked.invoke(QUESTION)["answer"] == "8"


def test_a_slow_path_changes_nothing():
    class Slow(ScriptedBackend):
        def stream(self, request):
            time.sleep(0.02 * (" 0." in self.load_tokenizer().decode(request.context)))
            return super().stream(request)

    assert graph(*SETTLED, backend=Slow).invoke(QUESTION) == graph(*SETTLED).invoke(QUESTION)


def test_it_resumes_at_any_review_and_streams_each_token_once(saver):
    whole, paused = graph(*UNEVEN).invoke(QUESTION), graph(*UNEVEN, checkpointer=saver)
    paused.invoke(QUESTION, thread(), interrupt_before=["review"])
    assert paused.invoke(None, thread()) == whole
    events = graph(*UNEVEN).stream(QUESTION, stream_mode="custom")
    own = [e for e in events if e.get("path") == [1] and e.get("part") == "reasoning"]
    assert "".join(event["text"] for event in own) == whole["paths"][0]["text"]


@settings(max_examples=12)
@given(st.randoms(use_true_random=False), st.sampled_from(["valley", "late"]))
def test_a_path_is_the_start_of_what_the_full_search_writes(rng, backtracking):
    tokens = [f" {letter}" for letter in "abcdefghijklmnopqrst"]
    steps = {
        ending: {following: rng.choice([0.15, *[0.6] * 7]), rng.choice([END, *tokens[:2]]): 0.1}
        for ending, following in zip(["A:", *tokens[2:]], [*tokens[2:], END], strict=True)
    } | {" a": " h", " b": " d"}
    chosen = GCoTSettings(k=2, max_new_tokens=17, backtracking=backtracking, keep_paths=3)
    search = create_gcot(ScriptedBackend(steps), chosen, embeddings=Vectors())
    full = search.invoke(QUESTION)["paths"]
    paths = search.invoke(QUESTION, context={"early_stop": True})["paths"]
    assert len({tuple(path["ranks"]) for path in paths}) == len(paths)
    for path in paths:
        assert path.keys() == full[0].keys()
        if path["finish_reason"] == "dropped":
            assert any(other["text"].startswith(path["text"]) for other in full)
        else:
            assert (path["ranks"], path["text"]) in [(p["ranks"], p["text"]) for p in full]


def test_a_stored_run_can_vote_again_but_not_with_fewer_branches():
    results = evaluate(graph(*UNEVEN), [{**QUESTION, "answer": "1"}], progress=False)
    plain = {"prior": "none", "scoring": "count", "embeddings": Vectors()}
    assert list(results.rescore("gcot", **plain).to_pandas().answer) == ["2", "1"]
    assert list(results.by_rank().index) == [1, 2, 3]
    with pytest.raises(ValueError, match="Under early_stop"):
        results.rescore("gcot", k=2, **plain)


def test_where_it_does_not_apply():
    assert not GCoTSettings.paper().early_stop
    baseline = create_baseline(ScriptedBackend({}), "cot_decoding", GCoTSettings(early_stop=True))
    assert not baseline.settings.early_stop
    with pytest.raises(ValueError, match="early_stop cannot be combined"):
        graph(*UNEVEN, changes={"wave_size": 2}).invoke(QUESTION)


def test_on_a_real_model(smol_backend):
    chosen = GCoTSettings(k=4, max_new_tokens=20, early_stop=True, keep_paths=2)
    question = {"question": "I have 3 bags of 4 pears and eat 5. How many are left?"}
    result = create_gcot(smol_backend, chosen, embeddings=Vectors()).invoke(question)
    assert sum(len(path["tokens"]) > 10 for path in result["paths"] if not path["parent"]) <= 2
    assert "dropped" in [path["finish_reason"] for path in result["paths"]]
    assert result["answer"]
