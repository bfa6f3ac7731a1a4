"""Which paths `distil` learns, and that greedy decoding then writes them."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from backtrail.cli.main import app
from backtrail.experiments import load_results, load_task
from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import TransformersBackend
from backtrail.training import TrainingSettings, distil, train_recroll
from backtrail.training.sure_paths import paths_to_learn
from support.models import SMOL

COLOURS = {"type": "string", "enum": ["red", "blue"]}
SCHEMA = {"type": "object", "properties": {"c": COLOURS}, "required": ["c"]}
QUESTIONS = ["One?", "Two?", "Three?", "Four?"]
QUICK = TrainingSettings(cold_start_epochs=30, cold_start_rate=0.02, rank=4)


def path(rank, answer, weight, **others):
    usual = {"cluster": int(answer), "finish_reason": "stop", "verifier_score": None}
    return {"ranks": [rank], "answer": answer, "weight": weight, **usual, **others}


def learnt(paths, gold=None, **result):
    task = load_task([{"question": "How many?", "answer": gold}], require_answers=False)
    usual = {"confidence": 0.9, "probability": None, "abstained": False, "unsupported": []}
    result = {"paths": paths, "best_path": 0, "answer_format": "short", **usual, **result}
    return [one["weight"] for one in paths_to_learn(result, task[0], task, 0.6)]


VOTE = [path(1, "7", 1), path(2, "7", 3), path(3, "7", 2), path(4, "8", 3.5), path(6, "5", 3)]


def test_the_two_heaviest_whole_paths_of_a_clear_majority_are_learnt():
    assert learnt(VOTE, confidence=6 / 12.5) == [3, 2]
    assert learnt([*VOTE, path(7, "8", 1)]) == []  # 6 against 4.5
    assert learnt([*VOTE, path(5, "7", 9, finish_reason="length")]) == [3, 2]


@pytest.mark.parametrize(
    "result",
    [
        {"answer_format": "json", "confidence": 0.55},
        {"probability": 0.5},
        {"abstained": True},
        {"unsupported": [1]},
    ],
)
def test_a_doubtful_answer_is_not_learnt(result):
    assert learnt(VOTE, **result) == []


def test_one_branch_is_no_majority_unless_something_else_backs_it():
    lone = [path(1, "7", 9), path(1, "7", 8), path(2, "8", 1)]
    assert learnt(lone) == []
    assert learnt(lone, probability=0.7, confidence=0.2) == [9, 8]
    assert learnt([path(1, "7", 9, verifier_score=1), path(2, "7", 8, verifier_score=0.5)]) == [9]


def test_a_known_answer_overrules_the_vote():
    assert learnt(VOTE, gold=8, confidence=0.1) == [3.5]
    assert learnt(VOTE, gold=9) == []


def greedy(model, settings, question="One?"):
    graph = create_baseline(TransformersBackend(model), "greedy", settings)
    return graph.invoke({"question": question})


@pytest.fixture(scope="module")
def objects(tiny_folder):
    """Settings for an object, and a verifier that passes only what greedy does not write."""
    settings = GCoTSettings(response_schema=SCHEMA, max_new_tokens=48, grounding="off")
    wanted = {"red": "blue", "blue": "red"}[greedy(tiny_folder, settings)["parsed"]["c"]]

    def verifier(question, path):
        return wanted in path["answer"]

    return wanted, {
        "settings": settings,
        "verifier": verifier,
        "training": QUICK,
        "progress": False,
    }


def test_greedy_learns_the_objects_that_a_verifier_passes(tiny_folder, tmp_path, objects, caplog):
    wanted, options = objects
    folder = distil(tiny_folder, QUESTIONS, out=tmp_path, **options)
    assert greedy(folder, options["settings"])["parsed"] == {"c": wanted}
    assert "No held-out score is known" in caplog.text
    assert len(load_results(folder / "search").to_pandas()) == len(QUESTIONS)

    adapter = (folder / "adapter_model.safetensors").read_bytes()
    distil(tiny_folder, QUESTIONS, out=tmp_path, **options)
    assert (folder / "adapter_model.safetensors").read_bytes() == adapter
    with pytest.raises(ValueError, match=r"another min_confidence: 0\.6"):
        distil(tiny_folder, QUESTIONS, out=tmp_path, min_confidence=0.9, **options)
    with pytest.raises(ValueError, match="a training run with distil, not train_recroll"):
        train_recroll(tiny_folder, [{"question": "One?", "answer": 1}], out=tmp_path)


def test_a_search_that_finds_nothing_is_kept_for_another_try(tiny_folder, tmp_path, objects):
    options = objects[1] | {"verifier": None, "training": TrainingSettings()}
    with pytest.raises(ValueError, match=r"for 0 of 4 questions\. Lower min_confidence"):
        distil(tiny_folder, QUESTIONS, out=tmp_path, min_confidence=1, **options)
    [searched] = (tmp_path / "search").glob("*.jsonl")
    before = searched.read_bytes()
    distil(tiny_folder, QUESTIONS, out=tmp_path, min_confidence=0, **options)
    assert searched.read_bytes() == before
    assert json.loads((tmp_path / "recroll.json").read_text())["kept"] == "distilled"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_confidence": 60}, "min_confidence must be a number from 0 to 1"),
        ({"held_out": 1}, "No question has an answer"),
        ({"held_out": load_task(["Five?"], require_answers=False)}, "question 1 has no answer"),
        ({"training": TrainingSettings(cold_start_epochs=0)}, "nothing to train"),
        ({"search_dtype": "int7"}, "^(?!Question).*int7"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tiny_folder, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        distil(tiny_folder, QUESTIONS, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_takes_a_text_file_and_answers_under_other_names(tiny_folder, tmp_path):
    (tmp_path / "asked.txt").write_text("\n".join(QUESTIONS))
    (tmp_path / "known.csv").write_text("Frage,Farbe\nFive?,red\n")
    flags = [f"--model={tiny_folder}", f"--out={tmp_path / 'out'}", "--min-confidence=0"]
    flags += [f"--held-out={tmp_path / 'known.csv'}", "--question-column=Frage"]
    flags += ["--answer-column=Farbe", f"--set=response_schema={json.dumps(SCHEMA)}"]
    done = CliRunner().invoke(app, ["distil", str(tmp_path / "asked.txt"), *flags])
    assert done.exit_code == 0, done.output
    assert "for 4 of 4 questions" in done.stderr
    assert done.stdout.count("kept") == 1


@pytest.mark.parametrize("trained", [0.2, 0.8])
def test_the_command_takes_partly_labelled_objects_and_says_what_it_kept(
    tiny_folder, tmp_path, monkeypatch, trained
):
    scores = {"untrained": 0.5, "distilled": trained}
    monkeypatch.setattr("backtrail.training.stages.score", lambda *given: scores[given[2]])
    rows = [{"text": "One?"}, {"text": "Two?", "answer": {"c": "red"}}, {"text": "Three?"}]
    (tmp_path / "some.json").write_text(json.dumps(rows))
    flags = [f"--model={tiny_folder}", f"--out={tmp_path / 'out'}", "--min-confidence=0"]
    flags += [f"--set=response_schema={json.dumps(SCHEMA)}", "--set=grounding=off"]
    done = CliRunner().invoke(app, ["distil", str(tmp_path / "some.json"), *flags])
    assert done.exit_code == 0, done.output
    assert "for 2 of 2 questions" in done.stderr
    is_better = trained > scores["untrained"]
    assert ("Saved" in done.stdout, "worse" in done.stdout) == (is_better, not is_better)


@pytest.mark.slow
def test_a_real_model_learns_from_its_own_tool_calls(tmp_path):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {"name": "weather", "description": "Gets a city's weather.", "parameters": city}
    settings = GCoTSettings(tools=[tool], tool_choice="required", max_new_tokens=48)
    questions = [f"What is the weather in {name}?" for name in ("Oslo", "Lima", "Rome")]
    folder = distil(SMOL, questions, out=tmp_path, settings=settings, min_confidence=0.1)
    decode = TransformersBackend(SMOL).load_tokenizer().decode
    for row in pd.read_parquet(folder / "cold_start/rows.parquet").itertuples():
        assert "Gets a city's weather." in decode(row.input_ids[row.labels < 0].tolist())
        assert '"weather"' in decode(row.labels[row.labels >= 0].tolist())
    [call] = greedy(folder, settings, "What is the weather in Cairo?")["tool_calls"]
    assert call["args"] == {"city": "Cairo"}
