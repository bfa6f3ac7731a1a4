"""Fits selectors, scores them on other questions, and judges each rule of a full search's vote.

It decodes for about two hours on one core, and resumes. The rest takes a few minutes.
"""

import argparse
import math

import numpy as np
import pandas as pd
from common import (
    SMOL_360M,
    options,
    points,
    print_table,
    score_rows,
)

from backtrail.experiments import Results, evaluate, fit_selector, intervals, load_task
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import Backend, CachedBackend, TransformersBackend
from backtrail.nodes import Selector
from backtrail.nodes.voting.selector.features import lowest_window

# A file, its token limit, and the rows of its fixed shuffle to fit and to score on.
TASKS = {
    "multiarith": ("MultiArith.json", 160, {"fit": slice(100), "test": slice(150, 225)}),
    "svamp": ("SVAMP.json", 160, {"fit": slice(100), "test": slice(100, 175)}),
    "gsm8k": ("gsm8k_test.jsonl", 192, {"fit": slice(40)}),
    "xquad": ("xquad.en.json", 48, {"fit": slice(150), "test": slice(150, 250)}),
}
GROUPS = {"arithmetic": ["multiarith", "svamp"], "xquad": ["xquad"]}


def deepconf(path: dict, paths: list[dict]) -> float:
    """Weighs a path by its least likely stretch."""
    return math.exp(lowest_window([math.log(max(p, 1e-6)) for p in path["probs"][1:]]))


VOTES = {
    "default": {},
    "no prior": {"prior": "none"},
    "no scoring": {"scoring": "count"},
    "no match_facts": {"match_facts": False},
    "no backtracking": {"backtracking": "none"},
    "published vote": {"prior": "none", "match_facts": False},
    "self-consistency": {"prior": "none", "scoring": "count"},
    "DeepConf": {"prior": "none", "scoring": deepconf},
}


def decode(local: Backend, args: argparse.Namespace, task: str, part: str) -> Results:
    file, tokens, rows = TASKS[task]
    backend = CachedBackend(local, args.out / f"tokens-{task}.db")
    settings = GCoTSettings(
        max_new_tokens=tokens, branching="fibonacci", prior="likely", early_stop=False
    )
    graphs = {
        "gcot": create_gcot(backend, settings),
        "greedy": create_baseline(backend, "greedy", settings),
    }
    questions = load_task(args.data / file, shuffle=True)[rows[part]][: args.limit]
    results = evaluate(graphs, questions, out=args.out / f"{task}-{part}", concurrency=8)
    for name, changes in VOTES.items():
        results = results.rescore("gcot", name=name, **changes)
    return results


def report(title: str, runs: list[Results]) -> None:
    frame = pd.concat([run.to_pandas() for run in runs])
    default, selected = (frame[frame.method == name] for name in ("default", "selector"))
    rows = score_rows(frame[frame.method != "gcot"], baseline="default")
    print_table(f"{title}, {len(default)} questions", rows)
    if len(selected):
        row = {"Probability less score": points(bias(selected))}
        if (default.best_candidate > default.score).any():
            row["Share of the gap to the best candidate"] = points(share_of_gap(selected, default))
        print_table("The selector", [row])


def share_of_gap(rows: pd.DataFrame, default: pd.DataFrame) -> intervals.Estimate:
    gain = rows.score.to_numpy() - default.score.to_numpy()
    gap = (default.best_candidate - default.score).to_numpy()
    return intervals.bootstrap(lambda chosen: gain[chosen].sum() / gap[chosen].sum(), len(gap))


def bias(rows: pd.DataFrame) -> intervals.Estimate:
    errors = (rows.probability - rows.score).to_numpy()
    return intervals.bootstrap(lambda chosen: np.mean(errors[chosen]), len(errors))


def with_selectors(run: Results, own: Selector, others: dict[str, Selector]) -> Results:
    run = run.rescore("default", name="selector", selector=own)
    for name, selector in others.items():
        run = run.rescore("default", name=f"fitted on {name}", selector=selector)
    return run


def main() -> None:
    parser = options(__doc__, model=SMOL_360M, out="selectors", data="the tasks' files")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    local = TransformersBackend(args.model, dtype="int8")
    fit = {task: decode(local, args, task, "fit") for task in TASKS}
    selectors = {
        name: fit_selector([fit[task] for task in tasks], "default")
        for name, tasks in {**GROUPS, "multiarith": ["multiarith"], "svamp": ["svamp"]}.items()
    }
    for task, run in fit.items():
        unseen = task == "gsm8k"
        report(task, [with_selectors(run, selectors["arithmetic"], {}) if unseen else run])
    for group, tasks in GROUPS.items():
        print(f"\n```\n{selectors[group]}\n```")
        runs = [decode(local, args, task, "test") for task in tasks]
        others = {name: one for name, one in selectors.items() if name != group}
        runs = [with_selectors(run, selectors[group], others) for run in runs]
        report(f"{group}, held out", runs)
        for task, run in zip(tasks, runs, strict=True):
            if task != group:
                report(f"{task}, held out", [run])


if __name__ == "__main__":
    main()
