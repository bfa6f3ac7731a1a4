import pytest

from backtrail.experiments import evaluate, load_results, load_task
from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends.common.identity import with_details
from support.quiz import QUIZ, SCRIPT, methods, untimed
from support.scripts import RETRY, Recording


def run_shards(folder, *runs):
    for number, (graphs, task) in enumerate(runs, start=1):
        evaluate(graphs, task, out=folder / str(number), shard=(number, len(runs)))


@pytest.mark.parametrize(
    ("graphs", "task", "cause"),
    [
        (methods(seed=1), QUIZ, "seed is 0, against 1"),
        (methods(Recording({"A:": "x"})), QUIZ, "unlike models"),
        (methods(), load_task(QUIZ, limit=3), "shard of 3 questions .* one of 4"),
        (methods(), load_task(QUIZ, shuffle=True), "unlike selections"),
        (methods(), load_task(QUIZ, shots=1), "unlike selections"),
        (methods(examples=[("z", "1")]), QUIZ, "examples is"),
        (methods(), load_task(QUIZ, metric="f1"), "another metric"),
        (methods(), QUIZ[::-1], "different tasks"),
    ],
)
def test_unlike_shards_are_not_joined(tmp_path, graphs, task, cause):
    run_shards(tmp_path, (methods(), QUIZ), (graphs, task))
    with pytest.raises(ValueError, match=cause):
        load_results(tmp_path)


def test_shards_grow_one_at_a_time(tmp_path):
    run_shards(tmp_path, *[(methods(), load_task(QUIZ, limit=2))] * 2)
    evaluate(methods(), QUIZ, out=tmp_path / "1", shard=(1, 2))
    assert list(load_results(tmp_path).summary().missing) == [1, 1]
    evaluate(methods(), QUIZ, out=tmp_path / "2", shard=(2, 2))
    assert untimed(load_results(tmp_path)) == untimed(evaluate(methods(), QUIZ))


def test_two_models_in_shards_stand_side_by_side(tmp_path):
    run_shards(tmp_path / "a", *[(methods(), QUIZ)] * 2)
    run_shards(tmp_path / "b", *[(methods(Recording({"A:": "x"})), QUIZ)] * 2)
    assert list(load_results(tmp_path).summary().n) == [4] * 4


def test_an_inner_graph_is_compared_setting_by_setting(tmp_path):
    def graph(k):
        backend = Recording(RETRY)
        inner = create_gcot(backend, GCoTSettings(k=k, aggregation="vote"))
        return create_recroll(backend, RecRollSettings(max_rounds=1), generate=inner)

    evaluate(graph(1), QUIZ[:1], out=tmp_path)
    [file] = tmp_path.glob("*.jsonl")
    file.write_text(file.read_text().replace('"wave_margin": 0.4, ', ""))  # as if it were newer
    assert evaluate(graph(1), QUIZ[:1], out=tmp_path).summary().failed.sum() == 0
    with pytest.raises(ValueError, match="generate's k is 1, against 2"):
        evaluate(graph(2), QUIZ[:1], out=tmp_path)


def revised(revision):
    backend = Recording(SCRIPT)
    backend.model_identity = lambda: with_details("a script", revision=revision)
    return methods(backend)


def test_a_run_from_before_revisions_were_recorded_goes_on_under_one_of_them(tmp_path):
    evaluate(revised(None), load_task(QUIZ, limit=2), out=tmp_path)
    whole = evaluate(revised("abc"), QUIZ, out=tmp_path)
    assert untimed(load_results(tmp_path)) == untimed(whole) == untimed(evaluate(methods(), QUIZ))
    with pytest.raises(ValueError, match=r"model is .*abc.*, against .*def"):
        evaluate(revised("def"), QUIZ, out=tmp_path)


def test_an_older_name_joins_as_a_shard_and_stays_apart_as_a_whole_run(tmp_path):
    run_shards(tmp_path / "shards", (revised("abc"), QUIZ), (revised(None), QUIZ))
    assert list(load_results(tmp_path / "shards").summary().n) == [4, 4]
    for revision in (None, "abc"):
        evaluate(revised(revision), QUIZ, out=tmp_path / "whole" / str(revision))
    assert list(load_results(tmp_path / "whole").summary().n) == [4] * 4
