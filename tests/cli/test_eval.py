import json
import shlex

import pytest
from typer.testing import CliRunner

from backtrail.cli.main import app
from backtrail.cli.papers import plan
from backtrail.experiments import load_results
from backtrail.experiments.tasks.gym import PAPER_TASKS
from backtrail.experiments.tasks.published import DATA_SETS
from backtrail.llm_backends.common import factory as choice
from support.quiz import QUIZ, SCRIPT
from support.scripts import Recording

BOTH = ["--method", "greedy", "--method", "gcot_paper k=3"]


def run(*args):
    return CliRunner().invoke(app, list(map(str, args)), env={"COLUMNS": "120"})


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    backend = Recording(SCRIPT)
    monkeypatch.setattr(choice, "TransformersBackend", lambda *_, **__: backend)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quiz.json").write_text(json.dumps(QUIZ))
    return backend


def test_shards_and_their_report(scripted, tmp_path):
    for part in "12":
        assert run("eval", "quiz.json", *BOTH, "--out", part, "--shard", f"{part}/2").exit_code == 0
    assert "greedy: 2 of 4 questions have not run." in lines(run("report", "1"))
    scripted.requests.clear()
    files = ["--csv", "all.csv", "--html", "all.html"]
    result = run("report", "1", "2", "--rescore", "gcot_paper k=3 k=1", *files)
    starts = ["greedy 4 25.0 [4.6, 69.9]", "gcot_paper k=3 4 50.0", "gcot_paper k=3 k=1 4 25.0"]
    assert all(any(line.startswith(start) for line in lines(result)) for start in starts)
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 13
    assert "<svg" in (tmp_path / "all.html").read_text()
    assert scripted.requests == []


def test_a_setting_goes_to_the_methods_that_have_it(scripted):
    chosen = ["--method", "gcot", "--method", "recroll_gold", "--method", "retry_gold seed=2"]
    settings = ["--set", "k=2", "--set", "max_rounds=2", "--set", "seed=1"]
    result = run("eval", "quiz.json", *chosen, *settings, "--out", "run", "--cache", "tokens")
    gcot, recroll, retry = (method["settings"] for method in load_results("run").methods.values())
    assert (gcot["k"], recroll["max_rounds"], recroll["seed"], retry["seed"]) == (2, 2, 1, 2)
    assert "recroll_gold (sees gold)" in result.stdout
    assert "Seconds" not in result.stdout
    rounds = load_results("run").result("retry_gold seed=2", 2)["rounds"]
    assert [played["kept_text"] for played in rounds] == ["", ""]


def test_a_methods_own_settings_may_be_json(scripted):
    run("eval", "quiz.json", "--out", "run", "--method", 'greedy stop=["x y", "z"] seed=3')
    [method] = load_results("run").methods.values()
    assert (method["settings"]["stop"], method["settings"]["seed"]) == (["x y", "z"], 3)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--method", "gcot", "--method", "gcot"], "given twice"),
        (["--method", "gcot k=0"], "Bad setting k='0'"),
        (["--method", 'gcot stop=["x'], "valid JSON"),
        (["--method", "greedy k=3"], "greedy fixes k"),
        (["--method", "magic"], "Unknown method"),
        (["--set", "max_rounds=2"], "Unknown setting 'max_rounds'"),
        (["--shard", "0/2"], "--shard takes"),
        (["--shard", "5/5"], "has no questions"),
        (["--answer-column", "gold"], "quiz.json, row 1: there is no column 'gold'"),
    ],
)
def test_bad_input_costs_no_decoding(scripted, args, cause):
    result = run("eval", "quiz.json", "--out", "run", *args)
    assert (result.exit_code, cause in result.stderr, scripted.requests) == (2, True, [])


def test_a_method_that_always_fails_fails_the_command(scripted):
    result = run("eval", "quiz.json", "--out", "run", "--set", "max_new_tokens=99999")
    assert (result.exit_code, "context window" in result.stderr) == (1, True)
    assert run("eval", "quiz.json", "--out", "run", *BOTH).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("task", [*DATA_SETS, *PAPER_TASKS])
def test_each_of_the_nine_tasks_runs(data_sets, tiny_folder, task):
    small = ["--set", "max_new_tokens=3", "--set", "max_answer_tokens=2", "--limit", 1]
    result = run("eval", task, "--method", "greedy", "--model", tiny_folder, "--out", "run", *small)
    assert result.exit_code == 0, result.stderr
    assert list(load_results("run").summary().loc["greedy", ["n", "failed"]]) == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("paper", "tasks", "count"), [("gcot", DATA_SETS, 8), ("recroll", PAPER_TASKS, 2)]
)
def test_one_command_reruns_a_papers_table(data_sets, scripted, tmp_path, paper, tasks, count):
    small = ["--limit", 1, "--set", "max_new_tokens=8"]
    result = run("reproduce", paper, "--model", "a/b", "--out", "runs", *small)
    assert result.exit_code == 0, result.stderr
    for task in tasks:
        assert list(load_results(tmp_path / "runs/b" / task).summary().failed) == [0] * count


def test_a_papers_task_can_come_from_a_file_or_have_options(scripted, tmp_path):
    common = ["--model", "a/b", "--out", "runs", "--limit", 1, "--method", "greedy"]
    result = run("reproduce", "gcot", "--task", "gsm8k file=quiz.json", *common)
    assert result.exit_code == 0, result.stderr
    assert list(load_results(tmp_path / "runs/b/gsm8k").summary().index) == ["greedy"]
    [(_, [column])] = plan("recroll", ["sudoku max_empty=40"], None, is_served=False)
    assert (column.source, column.options) == ("sudoku", {"max_empty": "40"})
    twice = run("reproduce", "gcot", "--task", "gsm8k", "--task", "gsm8k file=quiz.json", *common)
    assert "given twice" in twice.stderr


def test_each_of_the_papers_models_gets_its_own_tasks():
    runs = dict(plan("gcot", ["gsm8k", "squad"], None, is_served=False))
    assert {model: [column.name for column in runs[model]] for model in runs} == {
        "mistralai/Mistral-7B-v0.1": ["gsm8k"],
        "google/gemma-7b": ["gsm8k", "squad"],
        "meta-llama/Llama-3.1-8B": ["gsm8k", "squad"],
        "Qwen/Qwen2.5-14B": ["squad"],
    }


def test_ask_saves_a_page_or_refuses_before_decoding(scripted, tmp_path):
    assert "no folder" in run("ask", "a", "--html", "nowhere/page.html").stderr
    assert scripted.requests == []
    assert json.loads(run("ask", "a", "--html", "page.html", "--json").stdout)["answer"] == "1"
    assert "path 0" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_no_command_writes_over_a_run_or_an_input(scripted, tmp_path):
    run("eval", "quiz.json", "--method", "greedy", "--out", "runs/quiz")
    [stored] = tmp_path.glob("runs/quiz/run-*")
    (tmp_path / "soft").symlink_to(stored)
    (tmp_path / "hard").hardlink_to(stored)
    for folder in ("base", "tuned", "linked"):
        (tmp_path / folder).mkdir()
    (tmp_path / "linked" / stored.name).symlink_to(tmp_path / "quiz.json")
    (tmp_path / "tuned/adapter_config.json").write_text('{"base_model_name_or_path": "base"}')
    for name in ("base/config.json", "selector.json"):
        (tmp_path / name).write_text("{}")

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    for command, cause in {
        f"fit runs --out runs/quiz/{stored.name}": "a run keeps",
        "fit runs --out runs/quiz/run-2-of-2.jsonl": "a run keeps",
        "fit runs --out soft": "a run keeps",
        "fit runs --out hard": "which this command reads",
        "report runs --csv hard": "which this command reads",
        "report runs --html soft": "a run keeps",
        "report runs --rescore 'greedy selector=selector.json' --csv selector.json": "reads",
        "report runs --csv both --html runs/../both": "two outputs",
        "ask a --selector selector.json --html selector.json": "which this command reads",
        "ask a --model tuned --html base/config.json": "which this command reads",
        "eval quiz.json --out new --cache new/run-1-of-1.jsonl": "a run keeps",
        "eval quiz.json --out new --cache quiz.json": "which this command reads",
        "eval quiz.json --out linked": "which this command reads",
    }.items():
        result = run(*shlex.split(command))
        assert (result.exit_code, cause in result.stderr) == (2, True), command
    assert files() == before
