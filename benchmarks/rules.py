"""Takes each rule and constant away in turn, and reports which scores and tests then change.

It decodes its paths once, in about two hours on one core, and replays them from a token cache.
A stopped run resumes. A rule that changes neither a score nor a test has no reason to stay.
"""

import argparse
import ast
import importlib
import inspect
import json
import multiprocessing
import random
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any

import pytest

from backtrail.experiments import Results, evaluate, load_task
from backtrail.experiments import scores as scoring
from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import Backend, CachedBackend, TransformersBackend
from backtrail.nodes.gcot.extract_answer import extract_answer
from backtrail.nodes.gcot.state import Draft
from backtrail.nodes.gcot.strategies import Strategies
from backtrail.nodes.runtime.run import Run, run_blocking
from backtrail.nodes.text.values.formulas import read_formula

ROOT = Path(__file__).parents[1]
MODELS = {"smol": "HuggingFaceTB/SmolLM2-360M-Instruct", "granite": "ibm-granite/granite-4.0-350m"}
FILES = {
    "multiarith": "MultiArith.json",
    "svamp": "SVAMP.json",
    "gsm8k": "gsm8k_test.jsonl",
    "xquad": "xquad.en.json",
    "sports": "sports_understanding.json",
}
# For each model and task: how many rows of its fixed shuffle, and the limit on new tokens.
PATHS = {
    "smol": {"multiarith": (100, 160), "svamp": (100, 160), "gsm8k": (40, 192), "xquad": (150, 48)},
    "granite": {
        "multiarith": (30, 256),
        "svamp": (40, 256),
        "gsm8k": (30, 256),
        "xquad": (50, 48),
        "sports": (30, 48),
    },
}
ROUNDS = {
    "smol": {"multiarith": (60, 256), "svamp": (60, 256), "xquad": (40, 48)},
    "granite": {"multiarith": (40, 256), "svamp": (40, 256), "xquad": (40, 48)},
}
EXTRACTING = [f"nodes.answers.{name}" for name in ("extraction", "spans", "trimming")]
COMPARING = [
    *(f"nodes.answers.{name}" for name in ("equivalence", "wording", "reading", "notation")),
    *(f"nodes.answers.{name}" for name in ("quantities", "echoes")),
    *(f"nodes.answers.values.{name}" for name in ("dates", "finding", "formulas", "value")),
    *("nodes.answers.values.units", "nodes.answers.values.expressions"),
    *("experiments.commitment", "experiments.metrics"),
]
NEVER = 10**6
# RecRoll's constants and rules, each with the value that switches it off.
RECROLL: dict[str, dict[str, Any]] = {
    "nodes.recroll.vote.support": {
        "_LIKELIHOOD_POWER": 0,
        "_FLAW_WEIGHT": 1,
        "_FIRST_WEIGHT": 1,
        "_SETTLING_RATIO": 1,
        "written_sums": lambda text: [],
    },
    "nodes.recroll.policies.adaptive.policy": {"_MOST_VAIN_REPAIRS": NEVER, "FORKS_TRIED": 0},
    "nodes.recroll.policies.adaptive.findings": {"_BARE_REFUSAL": ""},
    "nodes.recroll.policies.adaptive.unfinished": {"_LOOP_TURNS": NEVER, "_RAMBLING_RATIO": NEVER},
    "nodes.recroll.policies.adaptive.untried": {
        "_RANKS": range(1, 3),
        "_MOST_PLACES": NEVER,
        "_LEAST_FOR_A_REPAIR": 0,
        "_LEAST_FOR_A_CHOICE": 0,
    },
}
TESTS = ["answers", "experiments/test_metrics.py", "formats/test_code_and_conversation.py"]
TESTS += ["gcot/test_strategies.py", "graphs/test_seams.py", "graphs/test_input.py"]
PYTEST = ["-x", "--timeout=60", "-m", "not slow", "-Wignore::pytest.PytestAssertRewriteWarning"]
RECROLL_TESTS = ["recroll/test_adaptive.py", "graphs/test_thinking_budget.py"]


def rules(module: Any) -> Iterator[tuple[str, object]]:
    """Yields a name for each pattern, word list, table row, test and rewrite, and its absence."""
    source = inspect.getsource(module)
    for name, value in [*vars(module).items()]:
        if not re.search(rf"^(def )?{name}\b", source, re.MULTILINE):
            continue
        if isinstance(value, re.Pattern):
            yield name, re.compile("(?!)")
        elif isinstance(value, set | frozenset | dict) or name == "_OPPOSITES":
            yield name, type(value)()
        elif name.endswith(("_REWRITES", "_NFKC", "_PATTERNS")):
            yield from ((f"{name} {i}", value[:i] + value[i + 1 :]) for i in range(len(value)))
        elif inspect.isfunction(value):
            first, *_, returned = [*value.__annotations__.values()] * 2
            if returned in (bool, int):
                yield name, lambda *_, **__: False
            elif returned is first is str:
                yield name, lambda text, *_, **__: text
            yield from special_cases(name, value)


def special_cases(name: str, function: Any) -> Iterator[tuple[str, object]]:
    """Yields the function without each of its `if` statements and reassignments in turn."""
    [tree] = ast.parse(inspect.getsource(function)).body
    for block in (node for node in ast.walk(tree) if isinstance(getattr(node, "body", 0), list)):
        for place, line in enumerate(whole := block.body):
            is_case = isinstance(line, ast.If) and not isinstance(line.body[0], ast.Raise)
            if is_case or re.match(r"(\w+) = .*\b\1\b", ast.unparse(line)):
                block.body, made = whole[:place] + whole[place + 1 :] or [ast.Pass()], {}
                code = compile(ast.fix_missing_locations(ast.Module([tree], [])), name, "exec")
                exec(code, function.__globals__, made)
                block.body = whole
                text = ast.unparse(line).splitlines()[0][:60]
                yield f"{name} {'inner ' * (block is not tree)}`{text}`", made[name]


def take_away(module: Any, name: str, absent: object, *, everywhere: bool) -> None:
    present = getattr(module, name := name.split()[0])
    others = (one for key, one in sys.modules.items() if key.startswith("backtrail."))
    for user in [*others] if everywhere else [module]:
        if vars(user).get(name) is present:
            setattr(user, name, absent)
    if inspect.isfunction(present) and inspect.isfunction(absent):
        present.__code__ = absent.__code__  # a table may hold the function itself
    read_formula.cache_clear()
    scoring._built_in.cache_clear()


@cache
def backend(model: str) -> Backend:
    return CachedBackend(TransformersBackend(MODELS[model], dtype="int8"), GIVEN.out / "tokens.db")


@cache
def stored_paths(model: str, task: str) -> Results:
    rows, tokens = PATHS[model][task]
    settings = GCoTSettings(
        max_new_tokens=tokens, branching="fibonacci", prior="likely", early_stop=False
    )
    graph = create_gcot(backend(model), settings)
    questions = load_task(GIVEN.data / FILES[task], shuffle=True)[:rows]
    return evaluate({"gcot": graph}, questions, out=GIVEN.out / f"{model}-{task}", concurrency=8)


def extract_again(model: str, task: str) -> None:
    """Replaces the answers of the stored paths in this process."""
    settings = GCoTSettings(max_new_tokens=PATHS[model][task][1])
    tokenizer = backend(model).load_tokenizer()
    for row in stored_paths(model, task)._stored.rows["gcot"].values():
        ids = tokenizer.encode_chat([{"role": "user", "content": row["question"]}])
        prepared: Any = {
            "question": row["question"],
            "token_ids": ids,
            "thinking": False,
            "stop": [],
        }
        run = Run(backend(model), tokenizer, settings, Strategies(), prepared)
        for path in row["result"]["paths"]:
            draft = {key: path[key] for key in Draft.__required_keys__}
            job: Any = {"task": prepared, "draft": draft}
            path |= run_blocking(extract_answer(job, run))["answered"][0]


def pairs(tasks: dict[str, dict[str, Any]]) -> list[tuple[str, str]]:
    return [(model, task) for model in tasks for task in tasks[model]]


def gcot_scores(*, extracts: bool) -> dict[str, list[float]]:
    scores = {}
    for model, task in pairs(PATHS):
        if extracts:
            extract_again(model, task)
        rows = stored_paths(model, task).rescore("gcot", name="again")._stored
        scores[f"{model} {task}"] = [
            scoring.score(row, row["result"]["answer"], rows.task["metric"])
            for _, row in sorted(rows.rows["again"].items())
        ]
    return scores


def recroll_scores() -> dict[str, list[float]]:
    """Scores the default with no verifier, with one that says no, and with one that points."""
    runs = {}
    for model, name in pairs(ROUNDS):
        rows, tokens = ROUNDS[model][name]
        task = load_task(GIVEN.data / FILES[name], shuffle=True)[:rows]
        settings = RecRollSettings(max_new_tokens=tokens)
        runs[f"{model} {name}"] = create_recroll(backend(model), settings), task
        if (model, name) == ("smol", "svamp"):
            graph = create_recroll(backend(model), settings, verifier=task.gold_verifier())
            runs["checked svamp"] = graph, task[:30]
    sorting, rng = runpy.run_path(str(ROOT / "examples/sort_with_checker.py")), random.Random(1)
    words = "anchor basket candle desert eagle finger guitar hammer insect jungle kitten ladder"
    lists = [rng.sample(words.split(), 5) for _ in range(40)]
    rows = [
        {"question": sorting["WORDS"] + ", ".join(x), "answer": ", ".join(sorted(x))} for x in lists
    ]
    graph = create_recroll(backend("smol"), sorting["SETTINGS"], verifier=sorting["check"])
    runs["sorting"] = graph, load_task(rows, metric="exact_match")
    frames = {name: evaluate(*run, progress=False).to_pandas() for name, run in runs.items()}
    tokens = [sum(float(frame.tokens.sum()) for frame in frames.values())]
    return {name: frame.score.tolist() for name, frame in frames.items()} | {"tokens": tokens}


def passes(tests: list[str]) -> bool:
    for name in [name for name in sys.modules if name.rpartition(".")[2].startswith("test_")]:
        del sys.modules[name]  # so that they import the rules as they are now
    with redirect_stdout(StringIO()):
        return pytest.main([*PYTEST, *(str(ROOT / "tests" / path) for path in tests)]) == 0


def trial(module_name: str, name: str | None) -> dict[str, Any]:
    """Takes one rule away, or none, and returns the scores and whether the tests still pass."""
    module, is_recroll = importlib.import_module(f"backtrail.{module_name}"), module_name in RECROLL
    if name:
        absent = (RECROLL[module_name] if is_recroll else dict(rules(module)))[name]
        take_away(module, name, absent, everywhere=not is_recroll)
    try:
        scores = recroll_scores() if is_recroll else gcot_scores(extracts=module_name in EXTRACTING)
    except Exception:
        scores = None  # the code around the rule cannot do without it
    is_guarded = not passes(RECROLL_TESTS if is_recroll else TESTS)
    return {"module": module_name, "rule": name, "is_guarded": is_guarded, "scores": scores}


def in_a_fork(work: Callable[..., Any], *args: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(work, *args).result()


def describe(found: dict[str, Any], whole: dict[str, Any]) -> str:
    changes = []
    for key, before in whole["scores"].items() if found["scores"] else ():
        steps = [new - old for old, new in zip(before, found["scores"][key], strict=True)]
        if key == "tokens":
            changes += [f"tokens {steps[0] / before[0]:+.1%}"] * any(steps)
        elif any(steps):
            changes.append(f"{key} +{sum(s > 0 for s in steps)} -{sum(s < 0 for s in steps)}")
    effect = ", ".join(changes) or ("no change" if found["scores"] else "needed")
    guard = "guarded" if found["is_guarded"] else "UNGUARDED"
    return f"{found['module']} {found['rule']}: {guard}; {effect}"


def main() -> None:
    log = GIVEN.out / "trials.jsonl"
    log.touch()
    done = {(t["module"], t["rule"]): t for t in map(json.loads, log.read_text().splitlines())}
    if not passes(TESTS + RECROLL_TESTS):  # this also imports them, once for all forks
        sys.exit("The tests fail with every rule in place.")
    if not set(GIVEN.modules) <= RECROLL.keys():
        gcot_scores(extracts=False)  # each fork then has the paths and their embeddings
    for module in GIVEN.modules:
        names = RECROLL.get(module) or dict(rules(importlib.import_module(f"backtrail.{module}")))
        for name in [None, *names]:
            if (module, name) not in done:
                done[module, name] = in_a_fork(trial, module, name)
                with log.open("a") as file:
                    print(json.dumps(done[module, name]), file=file)
            if name:
                print(describe(done[module, name], done[module, None]), flush=True)


if __name__ == "__main__":
    every = [*COMPARING, *EXTRACTING, *RECROLL]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder with the tasks' files.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--modules", nargs="+", choices=every, default=every)
    GIVEN = parser.parse_args()
    GIVEN.out.mkdir(parents=True, exist_ok=True)
    main()
