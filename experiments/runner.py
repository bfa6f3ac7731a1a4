"""`evaluate` runs each method in turn, on many questions at once."""

import asyncio
import os
import sys
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.runnables import Runnable
from tqdm import tqdm

from ..graphs import ReasoningGraph
from ..graphs.description import describe_method
from ..llm_backends import Backend, CachedBackend, Request, TransformersBackend
from ..llm_backends.local.engine.scheduler import MAX_JOBS
from ..nodes.gcot.settings import GCoTSettings
from ..nodes.gcot.waves import paths_in_flight
from ..nodes.runtime.checks import checked_integer
from ..nodes.runtime.settings import Settings
from ..nodes.runtime.upgrade import before_adaptive, earlier_defaults
from .batch import Batch, Graph
from .merge import Stored, join
from .model_names import with_full_model_names
from .provenance import library_versions, task_context
from .results import Results
from .rivals import GivenRival, Rival
from .store import RUN_FORMAT, Header, Row, TaskHeader, appending, read_folders
from .tasks.loader import Source, load_task
from .tasks.task import Task

T = TypeVar("T")
Given = Graph | GivenRival


def evaluate(
    graphs: Mapping[str, Given] | Sequence[Given] | Given,
    task: Task | Source,
    *,
    out: str | os.PathLike[str] | None = None,
    shard: tuple[int, int] = (1, 1),
    concurrency: int | None = None,
    progress: bool = True,
) -> Results:
    """Runs each method on each question. The first is the baseline for the differences.

    A method is one of backtrail's graphs, or a rival: a function of the question, a Runnable or a
    chat model.

    With `out`, each result is written to that folder as it finishes, and the same call resumes.
    `shard=(i, n)` takes every nth question from the ith. `concurrency` is how many are in flight:
    by default enough to fill a forward pass, and one for a rival. Each question's seed is derived
    from the graph's.
    """
    named = _named(graphs)
    task = task if isinstance(task, Task) else load_task(task)
    examples = _share(task, shard)
    if concurrency is not None:
        checked_integer(concurrency, 1, 4096, "concurrency")
    if task[0].answers:
        task.score(task[0].answers[0], task[0])  # a broken metric must not cost the decoding
    contexts = {
        name: task_context(Settings() if isinstance(one, Rival) else one.settings, task)
        for name, one in named.items()
    }
    header = Header(
        format=RUN_FORMAT,
        task=TaskHeader(name=task.name, metric=task.metric, source=task._source),
        methods={},
        planned=[example.id for example in task],
        versions=library_versions(),
    )
    folder = None if out is None else Path(out).expanduser()
    with appending(folder, shard) if folder else nullcontext(lambda line: None) as write:
        sections = with_full_model_names(read_folders([folder] if folder else []))
        [stored, *_] = join(sections) or [Stored(header["task"])]
        if task._is_metric_guessed and stored.task["metric"] in ("accuracy", "match"):
            header["task"]["metric"] = stored.task["metric"]  # another version may guess otherwise
        for name, graph in named.items():
            if isinstance(graph, Rival):
                header["methods"][name] = {**graph.describe(), "own_seeds": True}
                continue
            is_older = bool(stored.finished(name)) and not stored.methods[name].get("own_seeds")
            if is_older:
                contexts[name] |= before_adaptive(graph.settings)
            if stored.finished(name):
                contexts[name] |= earlier_defaults(graph.settings, stored.methods[name]["settings"])
            method = describe_method(graph, contexts[name])
            header["methods"][name] = {**method, "own_seeds": not is_older}
        stored.plan(header, folder)
        is_header_due = True

        def record(row: Row) -> None:
            nonlocal is_header_due
            if is_header_due:
                write(header)
            is_header_due = False
            write(row)
            stored.put(row)

        for name, graph in named.items():
            finished = stored.finished(name)
            if waiting := [example for example in examples if example.id not in finished]:
                is_timed = isinstance(graph, Rival) or _warm_up(graph.backend)
                options = {"is_timed": is_timed, "own_seeds": header["methods"][name]["own_seeds"]}
                batch = Batch(name, graph, contexts[name], task, record, **options)
                with _bar(name, len(examples), len(waiting), is_shown=progress) as bar:
                    run_on_a_thread(batch.run(waiting, concurrency or _width(graph), bar))
    return Results(_only(stored, list(named), {example.id for example in examples}))


def _named(graphs: Mapping[str, Given] | Sequence[Given] | Given) -> dict[str, Graph | Rival]:
    if not isinstance(graphs, Mapping):
        listed = graphs if isinstance(graphs, Sequence) else [graphs]
        names = [
            getattr(one, "name", None) or getattr(one, "__name__", type(one).__name__)
            for one in listed
        ]
        graphs = {
            f"{name} {index + 1}" if names.count(name) > 1 else name: graph
            for index, (name, graph) in enumerate(zip(names, listed, strict=True))
        }
    if not graphs:
        raise ValueError("There are no graphs to evaluate.")
    for name, graph in graphs.items():
        if not (isinstance(name, str) and (isinstance(graph, Runnable) or callable(graph))):
            raise TypeError(
                "graphs must map names to graphs, Runnables, chat models or functions of the "
                f"question, not {name!r} to a {type(graph).__name__}."
            )
    return {n: one if isinstance(one, ReasoningGraph) else Rival(one) for n, one in graphs.items()}


def _share(task: Task, shard: tuple[int, int]) -> Task:
    if not (isinstance(shard, tuple | list) and len(shard) == 2):
        raise ValueError(f"shard must be a pair such as (1, 4), not {shard!r}.")
    count = checked_integer(shard[1], 1, 10**6, "The number of shards")
    share = task[checked_integer(shard[0], 1, count, "The shard's number") - 1 :: count]
    if not share:
        raise ValueError(f"There is nothing to run: shard {shard[0]}/{count} has no questions.")
    return share


def _warm_up(backend: Backend) -> bool:
    """Loads the model and empties its cache. Returns False if timings would mean nothing."""
    if isinstance(backend, TransformersBackend):
        list(backend.stream(Request([0], max_new_tokens=1)))
        backend.clear_cache()
    return not isinstance(backend, CachedBackend)


def _width(graph: Graph | Rival) -> int:
    if isinstance(graph, Rival):
        return 1  # it may not be safe to call from several threads, or may have a rate limit
    paths = paths_in_flight(graph.settings) if isinstance(graph.settings, GCoTSettings) else 1
    return min(64, max(4, MAX_JOBS // paths))


def _bar(name: str, total: int, waiting: int, *, is_shown: bool) -> Any:
    return tqdm(
        desc=name if name.isprintable() else ascii(name),
        total=total,
        initial=total - waiting,
        unit="question",
        smoothing=0,  # questions finish in bursts
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=not is_shown,
    )


def run_on_a_thread(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` on a new loop, as a notebook's thread has one. An interrupt cancels it."""
    loop = asyncio.new_event_loop()
    job = loop.create_task(work)

    def serve() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(asyncio.wait_for(job, None))

    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(serve).result()
        finally:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(job.cancel)


def _only(stored: Stored, names: list[str], ids: set[int]) -> Stored:
    return replace(
        stored,
        methods={name: stored.methods[name] for name in names},
        rows={name: {id: stored.rows[name][id] for id in ids} for name in names},
        planned=dict.fromkeys(names, ids),
    )
