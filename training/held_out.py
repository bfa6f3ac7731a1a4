"""Sets questions aside, on which each stage is scored."""

from collections.abc import Collection
from dataclasses import replace

from ..experiments import Example, Task, load_task
from ..experiments.tasks.loader import Source
from ..nodes.decoding.generate import derive_seed
from ..nodes.prompt.saved_text import plain
from ..nodes.runtime.checks import checked_integer

_MAX_BY_DEFAULT = 100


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
        tenth = min(_MAX_BY_DEFAULT, max(1, asked // 10), most)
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
