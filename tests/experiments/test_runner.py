import asyncio
import heapq
import json
import os
import re
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from backtrail.experiments import evaluate, load_results, load_task
from backtrail.experiments.store import RUN_FORMAT, appending
from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.graphs.fingerprint import fingerprint_of
from backtrail.views import show
from support.models import count_passes, wait_until
from support.quiz import QUIZ, SCRIPT, methods, untimed
from support.scripts import RETRY, RETRY_SETTINGS, Recording, Vectors, decoded

FILE = "run-1-of-1.jsonl"


class Failing(Recording):
    """On question c."""

    def stream(self, request):
        if "Q: c" in self.load_tokenizer().decode(request.context):
            self.fail()
        return super().stream(request)

    def fail(self):
        raise RuntimeError("out of memory")


class Dying(Failing):
    def fail(self):
        os.kill(os.getpid(), signal.SIGKILL)


def asked(graphs):
    return {context[3] for context in graphs["gcot"].backend.contexts}


def test_a_run_records_its_model_settings_seed_and_versions(tmp_path):
    results = evaluate(methods(seed=7), QUIZ, out=tmp_path)
    header = json.loads((tmp_path / FILE).read_text().splitlines()[0])
    method = header["methods"]["gcot"]
    assert (method["settings"]["seed"], method["model"][:8]) == (7, "a script")
    assert {"backtrail", "torch", "langgraph"} <= header["versions"].keys()
    assert load_results(tmp_path).to_pandas().equals(results.to_pandas())


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_rows(tmp_path):
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    assert subprocess.run([sys.executable, __file__, tmp_path], env=env).returncode == -9
    assert len(untimed(load_results(tmp_path))) == 2
    assert untimed(evaluate(methods(), QUIZ, out=tmp_path)) == untimed(evaluate(methods(), QUIZ))


@pytest.mark.parametrize("share", [0.01, 0.3, 0.6, 0.999])
def test_a_file_cut_anywhere_resumes_to_the_same_rows(tmp_path, share):
    whole = untimed(evaluate(methods(), QUIZ, out=tmp_path, concurrency=1))
    os.truncate(tmp_path / FILE, int((tmp_path / FILE).stat().st_size * share))
    graphs = methods()
    assert untimed(evaluate(graphs, QUIZ, out=tmp_path)) == whole
    assert untimed(load_results(tmp_path)) == whole
    assert share < 0.9 or asked(graphs) == {"d"}


def test_ctrl_c_stops_the_decoding_and_the_same_call_goes_on(tmp_path, model, backend):
    model.generation_config.eos_token_id = []
    settings = GCoTSettings(k=2, max_new_tokens=30, max_answer_tokens=2, aggregation="vote")
    graph, passes = create_gcot(backend, settings), count_passes(model)

    def interrupt(module, args):
        """Holds the tenth pass until the cancelling is over, so that no speed can matter."""
        if len(passes) == 10:
            os.kill(os.getpid(), signal.SIGINT)
            wait_until(has_returned.is_set)

    has_returned = threading.Event()
    model.get_input_embeddings().register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate(graph, QUIZ, out=tmp_path, concurrency=2)
    has_returned.set()
    wait_until(lambda: not backend._engine._jobs)
    assert len(passes) <= 11
    summary = evaluate(graph, QUIZ, out=tmp_path).summary()
    assert (summary.n.sum(), summary.failed.sum()) == (4, 0)


def test_a_failure_is_counted_and_tried_again(tmp_path):
    results = evaluate(methods(Failing(SCRIPT)), QUIZ, out=tmp_path)
    assert list(results.summary().loc["gcot", ["n", "failed", "score"]]) == [4, 1, 0.5]
    assert set(results.to_pandas().error.dropna()) == {"RuntimeError: out of memory"}
    graphs = methods()
    evaluate(graphs, QUIZ, out=tmp_path)
    assert (asked(graphs), load_results(tmp_path).summary().failed.sum()) == ({"c"}, 0)


@pytest.mark.parametrize(
    ("graphs", "task", "cause"),
    [
        (methods(tau=0.5), QUIZ, "tau is 0.8, against 0.5"),
        (methods(Recording({"A:": "x"})), QUIZ, "model is"),
        (methods(), QUIZ[1:], "other questions"),
        (methods(), load_task(QUIZ, metric="f1"), "another metric"),
        (methods(), load_task(QUIZ, shots=1), "examples is"),
    ],
)
def test_another_runs_folder_is_refused_and_left_alone(tmp_path, graphs, task, cause):
    evaluate(methods(), QUIZ, out=tmp_path)
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(ValueError, match=cause):
        evaluate(graphs, task, out=tmp_path)
    assert (tmp_path / FILE).read_bytes() == before


def test_a_run_can_gain_questions_and_methods(tmp_path):
    evaluate({"greedy": methods()["greedy"]}, load_task(QUIZ, limit=2), out=tmp_path)
    assert untimed(evaluate(methods(), QUIZ, out=tmp_path)) == untimed(evaluate(methods(), QUIZ))


def test_shards_join(tmp_path):
    for number in (1, 2, 3):
        evaluate(methods(), QUIZ, out=tmp_path / str(number), shard=(number, 3))
    assert list(load_results(tmp_path / "1").summary().missing) == [2, 2]
    assert untimed(load_results(*tmp_path.iterdir())) == untimed(evaluate(methods(), QUIZ))


def test_settings_that_gave_no_row_are_forgotten(tmp_path):
    evaluate(methods(Failing(SCRIPT), k=2), QUIZ, out=tmp_path, shard=(3, 4))
    for number in (1, 2, 3, 4):
        evaluate(methods(), QUIZ, out=tmp_path, shard=(number, 4))
    assert untimed(load_results(tmp_path)) == untimed(evaluate(methods(), QUIZ))


def test_a_setting_that_is_newer_than_the_run_does_not_end_it(tmp_path):
    evaluate(methods(), QUIZ, out=tmp_path)
    (tmp_path / FILE).write_text((tmp_path / FILE).read_text().replace('"wave_margin": 0.4, ', ""))
    graphs = methods()
    evaluate(graphs, QUIZ, out=tmp_path)
    assert asked(graphs) == set()


def test_a_run_keeps_its_metric_unless_another_is_named(tmp_path):
    evaluate(methods(), load_task(QUIZ, metric="match", limit=1), out=tmp_path)
    assert evaluate(methods(), QUIZ, out=tmp_path).summary().attrs["metric"] == "match"
    with pytest.raises(ValueError, match="another metric"):
        evaluate(methods(), load_task(QUIZ, metric="accuracy"), out=tmp_path)


def test_two_models_stand_side_by_side(tmp_path):
    for name, script in {"a": SCRIPT, "b": {"A:": "x"}}.items():
        evaluate(methods(Recording(script))["gcot"], QUIZ, out=tmp_path / name / "quiz")
    summary = load_results(tmp_path).summary()
    assert list(summary.score) == [0.5, 0]
    assert all(name.startswith("gcot on a script") for name in summary.index)


def test_a_function_is_known_by_what_it_reads_and_not_by_what_it_counts():
    class Check:
        def __init__(self, limit):
            self.limit, self.calls = limit, 0

        def __call__(self, attempt):
            self.calls += 1

    def kinds(limit):
        module = {"LIMIT": limit}
        exec("def check(attempt): return LIMIT", module)
        closures = [lambda attempt: limit, lambda attempt, limit=limit: limit]
        return [module["check"], *closures, Check(limit), partial(max, key=limit)]

    used = kinds(1)
    used[3](None)
    one, same, other = (list(map(fingerprint_of, f)) for f in (used, kinds(1), kinds(2)))
    assert one == same
    assert set(one).isdisjoint(other)


def test_a_gym_question_that_shows_code_still_gets_the_answer_in_its_tags():
    task = load_task("graph_color", limit=1)
    graph = create_gcot(Recording({"A:": ' So. <answer>{"0": 1}</answer>'}), GCoTSettings(k=1))
    result = evaluate(graph, task).result("gcot", 0)
    assert (result["answer_format"], result["answer"]) == ("short", '{"0": 1}')


def test_a_broken_metric_costs_no_decoding():
    graphs = methods()
    with pytest.raises(AttributeError):
        evaluate(graphs, load_task(QUIZ, metric=lambda answer, example: example.gold))
    assert asked(graphs) == set()


def test_two_runs_cannot_write_one_file(tmp_path):
    with appending(tmp_path, (1, 1)), pytest.raises(ValueError, match="Another run"):
        evaluate(methods(), QUIZ, out=tmp_path)


@pytest.mark.parametrize(
    ("line", "cause"), [("{oops", "line 10: it is damaged"), ('{"format": 99}', "Upgrade")]
)
def test_a_damaged_or_newer_file(tmp_path, line, cause):
    evaluate(methods(), QUIZ, out=tmp_path)
    with (tmp_path / FILE).open("a") as file:
        print(line, file=file)
    with pytest.raises(ValueError, match=cause):
        load_results(tmp_path)


def test_questions_are_in_flight_together_even_inside_a_running_loop():
    barrier = asyncio.Barrier(4)

    async def meet(attempt):
        await asyncio.wait_for(barrier.wait(), 20)
        return 1

    async def as_in_a_notebook():
        return evaluate(create_recroll(Recording(RETRY), verifier=meet), QUIZ)

    assert asyncio.run(as_in_a_notebook()).summary().failed.sum() == 0


def test_shots_reach_the_prompt_and_a_scored_row_cannot_be_one():
    graphs = methods()
    evaluate(graphs, load_task(QUIZ, shots=1))
    assert all(text.startswith("Q: a\nA: 1") for text in graphs["gcot"].backend.contexts)
    with pytest.raises(ValueError, match="also a question being scored"):
        evaluate(methods(examples=[("b", "2")]), QUIZ)


def with_recroll(task, traceback="start"):
    backend = Recording(RETRY)
    settings = RecRollSettings(**RETRY_SETTINGS | {"traceback": traceback}, max_rounds=2)
    return {
        "recroll": create_recroll(backend, settings),
        "gold": create_recroll(backend, settings, verifier=task.gold_verifier()),
    }


def test_the_best_candidate_and_the_gold_verifier_are_kept_apart():
    """RecRoll answers 4 and then 5, and question d wants 4."""
    task = load_task(QUIZ)
    summary = evaluate(with_recroll(task), task).summary()
    columns = ["score", "best_candidate", "sees_gold"]
    assert summary[columns].values.tolist() == [[0, 0.25, False], [0.25, 0.25, True]]


def with_ids(ids):
    return [{**row, "ID": id} for row, id in zip(QUIZ, ids, strict=True)]


@pytest.mark.parametrize("ids", [["q7", "=b", "007", None], [3, 2, 1, 100]])
def test_a_rows_own_id_is_kept(tmp_path, ids):
    evaluate(methods(), with_ids(ids), out=tmp_path)
    results = load_results(tmp_path).rescore("gcot", k=1, embeddings=Vectors())
    table = results.to_pandas()
    assert (list(table.id), list(table.row_id)) == ([0, 1, 2, 3] * 3, ids * 3)
    assert results.result("gcot", str(ids[2])) == results.result("gcot", 2)
    assert f"#1 · {ids[1]}<" in show(results)._repr_html_()
    assert [one.row_id for one in load_task(list(load_task(with_ids(ids))))] == ids


def test_row_ids_that_are_added_later_repeated_or_given_as_numbers(tmp_path):
    assert "row_id" not in evaluate(methods(), QUIZ, out=tmp_path).to_pandas()
    results = evaluate(graphs := methods(), with_ids([7, 7, 8, 9]), out=tmp_path)
    assert (list(results.to_pandas().row_id), asked(graphs)) == ([7, 7, 8, 9] * 2, set())
    with pytest.raises(ValueError, match=r"Several rows are called '7'.*\[0, 1\]"):
        results.result("gcot", "7")
    with pytest.raises(ValueError, match="as a string, such as '9'"):
        results.result("gcot", 9)


@pytest.mark.parametrize("version", range(1, RUN_FORMAT + 1))
def test_runs_of_every_format_open(version):
    folder = Path(__file__).parents[1] / "samples" / f"run-{version}"
    if version == RUN_FORMAT and not folder.exists():
        graphs = methods() | with_recroll(load_task(QUIZ))
        evaluate({**graphs, "rival": lambda question: "1"}, with_ids("abcd"), out=folder)
        pytest.fail(f"Wrote {folder.name}: commit it, and never change it after a release.")
    results = load_results(folder).rescore("gcot", k=1, aggregation="vote", embeddings=object())
    assert list(results.summary().score) == [0.25, 0.5, 0, 0.25, *[0.25] * (version >= 3), 0.25]
    assert [played["answer"] for played in results.result("recroll", 0)["rounds"]] == ["4", "5"]


@pytest.mark.parametrize("traceback", ["start", None])
@pytest.mark.parametrize("version", range(1, RUN_FORMAT + 1))
def test_runs_of_every_format_resume(tmp_path, version, traceback):
    lines = (Path(__file__).parents[1] / f"samples/run-{version}" / FILE).read_text().splitlines()
    del lines[max(i for i, line in enumerate(lines) if line.startswith('{"method": "gold"'))]
    (tmp_path / FILE).write_text("\n".join([*lines, ""]))
    graphs = methods() | with_recroll(load_task(QUIZ), traceback)
    assert list(evaluate(graphs, QUIZ, out=tmp_path).summary().score) == [0.25, 0.5, 0, 0.25]
    assert (asked(graphs), len(graphs["gold"].backend.requests) > 0) == (set(), True)
    assert load_results(tmp_path).summary().missing.sum() == 0


def test_functions_with_older_fingerprints_resume_and_are_then_compared_exactly(tmp_path):
    def run(answer="1", right=1.0, rows=QUIZ, limit=None):
        task = load_task(rows, metric=lambda given, example: right, limit=limit)
        return evaluate({"rival": lambda question: answer}, task, out=tmp_path)

    run(limit=2)
    header, *rows = (tmp_path / FILE).read_text().splitlines(keepends=True)
    older = json.loads(header)
    older["task"] = {"name": "questions", "metric": "custom", "source": "0123456789abcdef"}
    older["methods"]["rival"]["functions"] = {"rival": "<lambda> #a7d558bb"}
    (tmp_path / FILE).write_text("".join([json.dumps(older), "\n", *rows]))
    with pytest.raises(ValueError, match="other questions"):
        run(rows=QUIZ[::-1])
    assert run().summary().n.tolist() == load_results(tmp_path).summary().n.tolist() == [4]
    with pytest.raises(ValueError, match="the function rival is"):
        run(answer="2")
    with pytest.raises(ValueError, match="scoring function"):
        run(right=0.5)


def sampled_seeds(task, seed=0, **options):
    backend = Recording(RETRY)
    settings = RecRollSettings.paper(max_rounds=1, feedback="carry_over", seed=seed)
    evaluate(create_recroll(backend, settings), task, concurrency=1, **options)
    return [request.seed for request in backend.requests if request.temperature]


def test_each_question_has_its_own_seed_whatever_else_is_asked():
    task = load_task(QUIZ)
    seeds = sampled_seeds(task)
    assert len({*seeds, *sampled_seeds(task, seed=1)}) == 8
    assert sampled_seeds(task[2:]) == seeds[2:]
    assert sampled_seeds(task, shard=(2, 2)) == seeds[1::2]


def test_an_older_run_goes_on_with_its_one_seed_and_its_defaults(tmp_path):
    def resume(count, **settings):
        backend = Recording(RETRY)
        graph = create_recroll(backend, RecRollSettings(max_rounds=1, **settings))
        results = evaluate(graph, load_task(QUIZ)[:count], out=tmp_path)
        return results, {request.seed for request in backend.requests if request.temperature}

    resume(1, traceback="start", final_answer="last", temperature=0.6)
    path = tmp_path / FILE
    path.write_text(path.read_text().replace(', "own_seeds": true', ""))
    (_, seeds), (results, later_seeds) = resume(3), resume(4)
    assert (len(seeds), later_seeds) == (2, seeds)  # one for the round, and one for its summary
    assert results.result("recroll", 3)["rounds"][0]["summary"]


def test_a_run_with_settings_that_are_gone_goes_on(tmp_path):
    graph = create_gcot(Recording(SCRIPT), GCoTSettings(k=2), embeddings=Vectors())
    evaluate(graph, load_task(QUIZ, limit=2), out=tmp_path)
    path = tmp_path / FILE
    path.write_text(path.read_text().replace('"tau":', '"coverage": true, "keep_paths": 5, "tau":'))
    assert evaluate(graph, QUIZ, out=tmp_path).summary().n.tolist() == [4]


def test_a_run_from_before_grounding_goes_on_without_it(tmp_path):
    graph = create_gcot(Recording(SCRIPT), GCoTSettings(k=2), embeddings=Vectors())
    evaluate(graph, load_task(QUIZ, limit=2), out=tmp_path)
    path = tmp_path / FILE
    path.write_text(path.read_text().replace('"grounding": "prefer", ', ""))
    evaluate(graph, QUIZ, out=tmp_path)
    assert {*re.findall(r'"grounding": "(\w+)"', path.read_text())} == {"off"}


def test_a_run_from_before_the_waves_goes_on_without_them(tmp_path):
    def graph(**settings):
        return create_gcot(Recording(SCRIPT), GCoTSettings(k=2, **settings), embeddings=Vectors())

    then = {"branching": "fibonacci", "prior": "likely", "early_stop": False}
    evaluate(graph(**then), load_task(QUIZ, limit=2), out=tmp_path)
    resumed = evaluate(graph(), QUIZ, out=tmp_path)
    whole = evaluate(graph(**then), QUIZ)
    assert decoded(resumed.result("gcot", 3)) == decoded(whole.result("gcot", 3))
    assert '"prior": "sure"' not in (tmp_path / FILE).read_text()


def test_code_whose_wording_chose_its_policy_goes_on_being_written_whole(tmp_path):
    def graph(**settings):
        settings = RecRollSettings(answer_format="code", summary_prompt="So:", **settings)
        backend = Recording({"A:": {"min": 0.6, "max": 0.3}})
        return create_recroll(backend, settings, verifier=lambda attempt: True)

    evaluate(graph(traceback="start"), load_task(QUIZ, limit=2), out=tmp_path)
    path = tmp_path / FILE
    path.write_text(path.read_text().replace('"traceback": "start"', '"traceback": null'))
    results = evaluate(graph(), QUIZ, out=tmp_path)
    assert {results.result("recroll", one.id)["algorithm"] for one in load_task(QUIZ)} == {"whole"}


@pytest.mark.parametrize("change", [{"branching": "consecutive"}, {"grounding": "prefer"}])
def test_a_change_to_todays_default_is_not_taken_for_an_earlier_default(tmp_path, change):
    def graph(**values):
        settings = GCoTSettings.paper(k=2, **values)
        return create_gcot(Recording(SCRIPT), settings, embeddings=Vectors())

    evaluate(graph(), load_task(QUIZ, limit=2), out=tmp_path)
    with pytest.raises(ValueError, match=f"{next(iter(change))} is"):
        evaluate(graph(**change), QUIZ, out=tmp_path)


def test_a_stored_wave_size_also_meant_to_stop_early(tmp_path):
    def graph(**values):
        settings = GCoTSettings.paper(k=2, wave_size=1, **values)
        return create_gcot(Recording(SCRIPT), settings, embeddings=Vectors())

    evaluate(graph(), load_task(QUIZ, limit=2), out=tmp_path)
    path = tmp_path / FILE
    path.write_text(path.read_text().replace('"tau":', '"keep_paths": 5, "tau":'))
    with pytest.raises(ValueError, match="early_stop is True"):
        evaluate(graph(), QUIZ, out=tmp_path)
    assert evaluate(graph(early_stop=True), QUIZ, out=tmp_path).summary().n.tolist() == [4]


def test_a_function_that_changes_by_running_still_resumes(tmp_path):
    seen = []

    def rival(question):
        heapq.heappush(seen, question)
        return "1"

    evaluate(rival, load_task(QUIZ, limit=2), out=tmp_path)
    assert evaluate(rival, QUIZ, out=tmp_path).summary().n.tolist() == [4]


if __name__ == "__main__":
    evaluate(methods(Dying(SCRIPT)), QUIZ, out=sys.argv[1], concurrency=1)
