"""Runs every script in benchmarks/ at a tiny size, on a random model and on rows of our own."""

import gc
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest
import torch

from support.models import END, VOCAB_SIZE, tiny_model, tiny_tokenizer
from support.scripts import Vectors
from support.tools import TEMPLATES

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
# With these as tokens, the chains' demonstrations fit their token limits.
WORDS = [" Yes", " No", " After", " step", " the", " total", " is", " will", " redo"]

# Each command, with the patterns that its output must hold.
# DATA is the folder of data files, and a semicolon starts a second call in the same folder.
COMMANDS = {
    "absent_fields DATA --limit 1 --optional": [r"\| 20 \| left out \|", "Over filtered"],
    "agent_jobs --limit 1 --impossible 1": [r"\| rollback \| 0\.0 \[", "1 impossible"],
    "agent_turns DATA --limit 1": ["All of BFCL", r"\| Runs \| Median"],
    "cited_answers DATA --limit 2": [r"\| de \| en \| es \|", r"\| gcot \| \d"],
    "confidence DATA --limit 1 --larger MODEL --picture OUT/plot.svg": [
        r"\| backers \| [\d.]+ \|",
        r"\| All \| \d",
        "Open questions declined",
        "Handed over",
    ],
    "distilling DATA --limit 2": [r"(?s)arithmetic.*\| distilled \|.*reading.*\| distilled \|"],
    "early_exit DATA --limit 2 --fixed 8": [r"\| Cut at 8 \|", r"\| RecRoll \|"],
    "execution DATA --limit 1": ["sql, 1 problems", "python, 1 p", r"\| samples, our vote \| 0"],
    "extraction DATA --limit 3 --kinds receipts --methods greedy gcot --parts scores speed": [
        "Fields right in 3 receipts",
        r"\| /?total \|",
        r"\| receipts \| 2 \|",
    ],
    "fine_tuning --limit 2 --demonstrations 1 "
    "--parts stages longer swapped without_rounds packing": [
        r"\| cold start \|",
        r"\| swapped \|",
        r"\| no limit \|",
        r"\| apart \|",
    ],
    "harm --limit 1 --kinds short_facts copied_calls topic_labels simple_sql --list": [
        r"\| all \| 4 \|",
        r"\| model \| 4 \|.* of \d",
    ],
    "headline --limit 1 --parts granite limit memory": [
        r"\| model in int8 ÷ `generate` in float32 \| \d",
        r"bare products \| \d",
        r"loading included \| [\d.]+ GB",
    ],
    "kinds_of_turn --limit 1": [r"\| `question` \| [01] of 1"],
    "labelling DATA --limit 3 --tasks all delivery": [
        r"\| all \| 4 \| 5 \| 3 \|",
        r"\| Over embedder \| greedy \|",
        r"\| 3 \| 60 \|",
    ],
    "precision DATA/SVAMP.json --limit 2": [r"\| int8 \| \d+% \|"],
    "random_model OUT --family lfm2": ["Wrote .*model and .*embedder"],
    "recroll arithmetic --data DATA --limit 1": ["MultiArith and SVAMP", "Gain of published"],
    "recroll puzzles --limit 1": ["numbers and words", r"\| retries, told \|"],
    "reinforcement no_limit,no_balance,no_mixed_only,questions_per_step=1,group_size=2 --limit 2 "
    "--demonstrations 1 --steps 1; --confirm unseen --limit 2": [
        "2 other questions",
        r"\| step 1 \|",
        r"\| From step \| reward \|",
    ],
    "repairs DATA --limit 1": ["sql, 1 problems", "python, 1 problems", r"\| chat \| 0 \|"],
    "rivals DATA --limit 2 --larger MODEL --picture OUT/chart.svg": [
        r"\| Method \| Score \| Gain of GCoT \|",
        r"\| 1.7B, greedy \|",
    ],
    "rules DATA --limit 1": [r"\| `NEGLIGIBLE` \| fields, 1 \|", r"\| `LEAST_SHARED` \|"],
    "selectors_and_votes DATA --limit 2": ["xquad, held out", r"\| DeepConf \|", "less score"],
    "speed --limit 1 --parts gcot64 recroll scaling": [
        "GCoT / one generate",
        "ten times the rounds",
    ],
    "tracebacks --limit 2 --demonstrations 2": [r"\| trained traceback \| [0-2] \| [0-2] \|"],
}
WITHOUT_OUT = {"headline", "kinds_of_turn", "random_model", "speed"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A random model that writes a few digits and ends, and that closes any string soon."""
    folder, tokenizer = (
        tmp_path_factory.mktemp("tiny") / "model",
        tiny_tokenizer(TEMPLATES["hermes"]),
    )
    tokenizer.add_tokens(WORDS)
    # The speed benchmarks make up token ids as high as 2,000.
    tokenizer.add_tokens([f"<{number}>" for number in range(2048 - VOCAB_SIZE - len(WORDS))])
    sizes = {"vocab_size": 2048, "num_hidden_layers": 1, "max_position_embeddings": 2**14}
    made = tiny_model(**sizes, initializer_range=0.02).cpu()
    with torch.no_grad():
        # One constant dimension gives each token a bias, and another marks a digit.
        inputs, outputs = made.model.embed_tokens.weight, made.lm_head.weight
        digits = tokenizer.convert_tokens_to_ids([*"123"])
        inputs[:, 0], inputs[:, 1], inputs[digits, 1] = 1, 0, 1
        outputs[digits, 0], outputs[END, 0] = 2.2, 1.9
        outputs[tokenizer.convert_tokens_to_ids([*'"}],']), 0] = torch.tensor([1.8, 1.6, 1.6, 1.5])
        outputs[digits, 1] = -2
    made.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Files in the layouts of the published ones, with enough rows for the scripts' offsets."""
    folder = tmp_path_factory.mktemp("data")

    def write(name, rows):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        lines = "\n".join(map(json.dumps, rows))
        (folder / name).write_text(lines if "jsonl" in name or "BFCL" in name else json.dumps(rows))

    for name in ("gsm8k_train.jsonl", "gsm8k_test.jsonl", "SVAMP.json", "MultiArith.json"):
        rows = [
            {"question": f"{name}: {n} mod 3, plus 1?", "answer": n % 3 + 1} for n in range(305)
        ]
        write(name, rows)

    def paragraph(n):
        qa = {"id": str(n), "question": f"Box {n}?", "answers": [{"text": f"key {n}."}]}
        return {"context": f"Box {n} holds key {n}.", "qas": [qa]}

    articles = [{"paragraphs": [paragraph(30 * a + n) for n in range(30)]} for a in range(9)]
    for language in ("en", "de", "es"):
        write(f"xquad.{language}.json", {"data": articles})
    receipt = {"company": "Tern", "date": "1 May", "address": "2 Elm Road", "total": "3"}
    write("receipts.jsonl", [{"text": f"Tern, no. {n}. Total 3", **receipt} for n in range(125)])
    function = {"prompt": "def f():", "test": "def check(f): assert f()", "entry_point": "f"}
    write("HumanEval.jsonl", [function] * 23)
    table = {"schema": "CREATE TABLE t (n);", "rows": "INSERT INTO t VALUES (7);"}
    table["questions"] = [{"question": "Which n?", "sql": "SELECT n FROM t"}]
    write("spider.jsonl", [{"name": name, **table} for name in ("tvshow", "unseen")])
    asked = {"text": "Play Elm Road", "answer": {"song": "Elm Road", "artist": None}}
    write("snips.jsonl", [{"intent": name, **asked} for name in ("AddToPlaylist", "Play")] * 21)
    days = {"type": "dict", "properties": {"days": {"type": "integer"}}, "required": ["days"]}
    book = {"name": "book", "description": "Books a room.", "parameters": days}
    for name in ("simple_python", "multiple", "irrelevance"):
        asked = {"id": f"{name}_0", "question": [[{"role": "user", "content": "Book 2 days."}]]}
        write(f"bfcl/BFCL_v4_{name}.json", [{**asked, "function": [book]}])
        right = {"id": f"{name}_0", "ground_truth": [{"book": {"days": [2]}}]}
        write(f"bfcl/possible_answer/BFCL_v4_{name}.json", [right] * (name != "irrelevance"))
    intents = [f"{n}?,intent_{n % 4},{'train' if n < 4 else 'test'}\n" for n in range(12)]
    (folder / "banking39.csv").write_text("".join(["text,category,split\n", *intents]))
    return folder


@pytest.fixture
def script(monkeypatch):
    """Gives a function that imports a script, with its slowest surroundings made quick."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    quick = {
        "contenders.new_process": lambda: ThreadPoolExecutor(1),
        "contenders.HuggingFaceEmbeddings": lambda model_name: Vectors(),
        "speed.peak_flops": lambda device, dtype: 1e9,
    }
    for name, stand_in in quick.items():
        monkeypatch.setattr(name, stand_in)
    monkeypatch.setattr(torch.backends.cuda, "enable_cudnn_sdp", lambda enabled: None)
    shapes = import_module("random_model").SHAPES
    monkeypatch.setitem(shapes, "lfm2", ((512, 32, 64, 2, 4, 2, 8), {"full_attn_idxs": [1]}))
    gc.freeze()  # a trainer collects garbage as it starts, which would walk all that is imported
    yield import_module
    gc.unfreeze()


def test_every_script_is_covered():
    scripts = {
        path.stem for path in BENCHMARKS.glob("*.py") if "__main__" in path.read_text("utf-8")
    }
    assert scripts == {command.split()[0] for command in COMMANDS}


def test_each_constant_of_the_nodes_is_a_limit_or_is_measured(script):
    nodes, found = BENCHMARKS.parent / "nodes", set()
    for path in nodes.rglob("*.py"):
        module = ".".join(path.relative_to(nodes).with_suffix("").parts)
        for line in re.findall(r"(?m)^([A-Z_, ]+) = -?\d", path.read_text("utf-8")):
            found |= {f"{module}.{name}" for name in line.split(", ")}
    limit_format_or_papers = r"\._?(MAX|MIN)_|FORMAT|SAMPLING_TEMPERATURE"
    tuned = {name for name in found if not re.search(limit_format_or_papers, name)}
    assert tuned <= script("rules").TUNED.keys() <= found
    assert sum("FORMAT" not in name for name in found) <= 109


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split(" -")[0][:20])
def test_a_script_runs(command, script, model, data, tmp_path, monkeypatch, capsys):
    name, _, calls = command.partition(" ")
    shared = [] if name == "random_model" else ["--model", model]
    shared += [] if name in WITHOUT_OUT else ["--out", tmp_path]
    places = {"DATA": data, "MODEL": model, "OUT": tmp_path}
    for call in calls.split(";"):
        words = [re.sub("DATA|MODEL|OUT", lambda m: str(places[m[0]]), w) for w in call.split()]
        monkeypatch.setattr(sys, "argv", [name, *words, *map(str, shared)])
        script(name).main()
    printed = capsys.readouterr().out
    for pattern in COMMANDS[command]:
        assert re.search(pattern, printed), printed
    for table in re.findall(r"(?m)(?:^\|.*\n)+", printed):
        head, rule, *rows = table.splitlines()
        assert set(rule) == {"|", "-"}
        assert {row.count("|") for row in [head, *rows]} == {rule.count("|")}
        if "| Failed |" in head:
            assert all(row.endswith("| 0 |") for row in rows), table
