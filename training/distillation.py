"""`distil` fine-tunes a model on its own searches, so that greedy decoding gets their gain."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..experiments import Example, Task, load_task
from ..experiments.tasks.loader import Source
from ..experiments.tasks.task import graph_input
from ..graphs import GCoTSettings, ReasoningGraph, create_baseline, create_gcot
from ..graphs.description import describe_method
from ..llm_backends import TransformersBackend
from ..nodes.gcot.strategies import Verifier
from ..nodes.runtime.settings import recorded
from ..nodes.voting.selector.model import GivenSelector
from .held_out import split
from .job import Job, checked_start, settings_for, try_longest_questions
from .rows import Row, end_of_turn
from .settings import TrainingSettings
from .sure_paths import paths_to_learn

if TYPE_CHECKING:
    from .policy import Policy

Search = ReasoningGraph[GCoTSettings]

_NOTHING_ADVICE = (
    " Lower min_confidence. Or in a new folder add easier questions, a verifier or answers, or "
    "raise max_new_tokens."
)


def distil(
    model: str | os.PathLike[str],
    questions: Task | Source,
    *,
    out: str | os.PathLike[str],
    settings: GCoTSettings | None = None,
    verifier: Verifier | None = None,
    selector: GivenSelector | None = None,
    min_confidence: float = 0.6,
    search_dtype: str | None = None,
    training: TrainingSettings | None = None,
    held_out: int | Task | Source | None = None,
    progress: bool = True,
) -> Path:
    """Teaches a model to answer greedily as it does with GCoT, and returns the adapter's folder.

    `questions` need no answers: give strings, or anything that `load_task` reads. GCoT searches
    each, with `settings`, `verifier` and `selector`, and in `search_dtype`, such as "int8". A LoRA
    adapter then learns the paths of the answers that win the vote with `min_confidence`, or of
    the right answer where that is known.

    Greedy decoding is scored before and after on `held_out`: a task, or how many of the questions
    with answers to set aside. The folder `out` holds whichever was better. The same call resumes.
    """
    folder = Path(out).expanduser()
    name, training = checked_start(model, training, folder)
    if not training.cold_start_epochs:
        raise ValueError("There is nothing to train: cold_start_epochs is 0.")
    if not (isinstance(min_confidence, int | float) and 0 <= min_confidence <= 1):
        raise ValueError(f"min_confidence must be a number from 0 to 1, not {min_confidence!r}.")
    if not isinstance(task := questions, Task):
        task = load_task(task, require_answers=False)
    kept, aside = split(task, held_out, ())
    backend = TransformersBackend(name, dtype=search_dtype)
    backend.load_tokenizer()  # a fault of the model's must not be blamed on a question
    search_on = partial(create_gcot, verifier=verifier, selector=selector)
    is_short = any(one._has_short_answers or one.metric == "accuracy" for one in (task, aside))
    settings = settings_for(search_on(backend, settings).settings, aside, task, is_short=is_short)
    search = search_on(backend, settings)
    try_longest_questions(search, task)
    details = {
        "search": recorded(search.settings),
        "selector": describe_method(search, {})["functions"].get("selector"),
        "min_confidence": min_confidence,
    }
    settings, kept = search.settings, replace(kept, _shots=())  # the settings hold the shots
    del backend, search  # they may have loaded the model

    from .stages import run_stages  # TRL takes seconds to import, and is optional

    def make_rows(policy: "Policy") -> list[Row]:
        device = str(policy.processes.device or "cpu")
        search = search_on(TransformersBackend(name, device=device, dtype=search_dtype), settings)
        return _searched_rows(policy, search, kept, min_confidence, folder / "search")

    job = Job(
        begun_by="distil",
        model=name,
        out=folder,
        task=kept,
        held_out=aside,
        training=training,
        verifier=verifier,
        graph_on=lambda backend: create_baseline(backend, "greedy", settings),
        make_rows=make_rows,
        details=details,
    )
    return run_stages(job, progress=progress)


def _searched_rows(
    policy: "Policy", search: Search, task: Task, min_confidence: float, out: Path
) -> list[Row]:
    """Searches each question, and returns the rows of the paths to learn, from all processes."""
    from accelerate.utils import gather_object

    from .trainer import tell

    results = policy.evaluate_share({"search": search}, task, out=out)
    stored = results._stored.rows["search"] if results else {}
    found = list[list[Row]]()
    for example in task:
        result = stored[example.id]["result"] if example.id in stored else None
        if result and (paths := paths_to_learn(result, example, task, min_confidence)):
            prompt, end = _prompt(search, example), end_of_turn(search.backend.load_tokenizer())
            found.append([Row(prompt, [*path["token_ids"], end]) for path in paths])
    found = gather_object(found)
    errors = gather_object([row["error"] for row in stored.values() if row["error"]])
    failed = f" On {len(errors)} it failed, first with {errors[0]}" if errors else ""
    summary = f"The search gave paths to learn for {len(found)} of {len(task)} questions."
    if not found:
        raise ValueError(f"{summary}{failed or _NOTHING_ADVICE}")
    if policy.processes.is_main_process:
        tell(summary + failed, progress=policy.progress)
    return [row for rows in found for row in rows]


def _prompt(search: Search, example: Example) -> list[int]:
    options: Any = {"context": {**example.settings}, "interrupt_after": ["prepare"]}
    update, *_ = search.stream(graph_input(example), stream_mode="updates", **options)
    return update["prepare"]["task"]["token_ids"]
