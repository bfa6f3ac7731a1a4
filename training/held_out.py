"""Sets questions aside, and scores each stage on them."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING

from ..experiments import Example, Task, evaluate, load_task
from ..experiments.tasks.loader import Source
from ..nodes.decoding.generate import derive_seed
from ..nodes.prompt.saved_text import plain
from ..nodes.runtime.checks import checked_integer
from .rollouts import RUNS_AT_ONCE

if TYPE_CHECKING:
    from .policy import Policy

_MOST_BY_DEFAULT = 100


def split(
    task: Task, held_out: int | Task | Source | None, demonstrated: Collection[str]
) -> tuple[Task, Task]:
    """Returns the questions to train on, in a fixed random order, and those to score on.

    Only those that can be scored are held out, and first those without a demonstration.
    """
    examples = sorted(task, key=lambda example: derive_seed(example.question))
    if held_out is None or isinstance(held_out, int | float):
        questions = [*dict.fromkeys(one.question for one in examples if can_score(task, one))]
        asked = len({example.question for example in examples})
        most = min(len(questions), asked - 1)
        questions.sort(key=lambda question: plain(question) in demonstrated)
        tenth = min(_MOST_BY_DEFAULT, max(1, asked // 10), most)
        count = tenth if held_out is None else held_out
        if count and not questions:
            raise ValueError("No question has an answer to score by. Give held_out some that do.")
        aside = {*questions[: checked_integer(count, 0, most, "held_out")]}
        known = (one for one in task if can_score(task, one))
        scored = replace(task, _examples=[one for one in known if one.question in aside])
    else:
        scored = held_out if isinstance(held_out, Task) else load_task(held_out)
        if blank := [one for one in scored if not can_score(scored, one)]:
            raise ValueError(f"Held-out question {blank[0].id + 1} has no answer to score by.")
    aside = {example.question for example in scored}
    if not (kept := [example for example in examples if example.question not in aside]):
        raise ValueError("Every question is held out, so there is none to train on.")
    # The settings hold any few-shot examples by then.
    return replace(task, _examples=kept), replace(scored, _shots=())


def can_score(task: Task, example: Example) -> bool:
    return bool(example.answers or task._scorer)


def score(policy: "Policy", task: Task, stage: str, out: Path, *, progress: bool) -> float | None:
    """Evaluates the model as it is now. Each process takes a share."""
    from accelerate.utils import gather_object

    processes, scores = policy.processes, list[float]()
    if (index := processes.process_index) < (count := min(processes.num_processes, len(task))):
        policy.forget_cache()
        results = evaluate(
            {stage: policy.graph},
            task,
            out=out,
            shard=(index + 1, count),
            concurrency=RUNS_AT_ONCE,
            progress=progress and processes.is_main_process,
        )
        scores = results.to_pandas()["score"].tolist()
    return mean(scores) if (scores := gather_object(scores)) else None
