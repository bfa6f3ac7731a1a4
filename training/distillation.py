"""`distil` fine-tunes a model on its own searches, so that greedy decoding gets their gain."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..experiments import Example, Task, evaluate, load_task
from ..experiments.batch import graph_input
from ..experiments.provenance import task_context
from ..experiments.tasks.loader import Source
from ..graphs import GCoTSettings, ReasoningGraph, create_baseline, create_gcot
from ..graphs.description import describe_method
from ..llm_backends import Backend, TransformersBackend
from ..nodes.gcot.strategies import Verifier
from ..nodes.runtime.settings import changed, recorded
from ..nodes.voting.selector.apply import GivenSelector
from .base_job import BaseJob, checked_start, try_longest_questions
from .folder import TrainingFolder
from .held_out import split
from .progress import tell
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
    search = create_gcot(backend, settings, verifier=verifier, selector=selector)
    implied = task_context(search.settings, aside) | task_context(search.settings, task)
    is_short = any(one._has_short_answers or one.metric == "accuracy" for one in (task, aside))
    if is_short and search.settings.answer_format == "auto":
        implied["answer_format"] = "short"
    search = create_gcot(
        backend, changed(search.settings, implied), verifier=verifier, selector=selector
    )
    try_longest_questions(search, task)
    job = _Distilling(
        model=name,
        task=replace(kept, _shots=()),  # the settings hold them
        held_out=aside,
        training=training,
        verifier=verifier,
        settings=search.settings,
        selector=selector,
        selector_digest=describe_method(search, {})["functions"].get("selector"),
        min_confidence=min_confidence,
        search_dtype=search_dtype,
    )
    del backend, search  # they may have loaded the model
    return job.run(folder, steps=0, progress=progress)


@dataclass(frozen=True, kw_only=True)
class _Distilling(BaseJob):
    begun_by = "distil"
    imitation = "distilled"

    settings: GCoTSettings
    selector: GivenSelector | None
    selector_digest: str | None
    min_confidence: float
    search_dtype: str | None

    def graph_on(self, backend: Backend) -> Search:
        return create_baseline(backend, "greedy", self.settings)

    def plan(self) -> dict[str, Any]:
        return {
            **super().plan(),
            "search": recorded(self.settings),
            "selector": self.selector_digest,
            "min_confidence": self.min_confidence,
        }

    def rows_for(self, policy: "Policy", folder: TrainingFolder, *, progress: bool) -> list[Row]:
        from accelerate.utils import gather_object

        processes, found = policy.processes, list[list[Row]]()
        is_main, errors = processes.is_main_process, list[str]()
        index, count = processes.process_index, min(processes.num_processes, len(self.task))
        if index < count:
            device = str(processes.device or "cpu")
            backend = TransformersBackend(self.model, device=device, dtype=self.search_dtype)
            given = {"verifier": self.verifier, "selector": self.selector}
            search = create_gcot(backend, self.settings, **given)
            options: Any = {"shard": (index + 1, count), "progress": progress and is_main}
            results = evaluate({"search": search}, self.task, out=folder.search, **options)
            stored = results._stored.rows["search"]
            found = [
                self._rows_of(search, example, stored[example.id]["result"])
                for example in self.task[index::count]
            ]
            errors = [row["error"] for row in stored.values() if row["error"]]
        found, errors = [rows for rows in gather_object(found) if rows], gather_object(errors)
        failed = f" On {len(errors)} it failed, first with {errors[0]}" if errors else ""
        summary = f"The search gave paths to learn for {len(found)} of {len(self.task)} questions."
        if not found:
            raise ValueError(f"{summary}{failed or _NOTHING_ADVICE}")
        if is_main:
            tell(summary + failed, progress=progress)
        return [row for rows in found for row in rows]

    def _rows_of(self, search: Search, example: Example, result: Any) -> list[Row]:
        paths = result and paths_to_learn(result, example, self.task, self.min_confidence)
        if not paths:
            return []
        options: Any = {"context": {**example.settings}, "interrupt_after": ["prepare"]}
        update, *_ = search.stream(graph_input(example), stream_mode="updates", **options)
        prompt = update["prepare"]["task"]["token_ids"]
        end = end_of_turn(search.backend.load_tokenizer())
        return [Row(prompt, [*path["token_ids"], end]) for path in paths]
