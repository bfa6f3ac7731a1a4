"""`evaluate` runs each method in turn, on many questions at once."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.runnables import Runnable
from tqdm import tqdm

from ..graphs import ReasoningGraph
from ..graphs.description import describe_method
from ..graphs.fingerprint import unchanged_by_running
from ..llm_backends import CachedBackend, Request, TransformersBackend
from ..llm_backends.local.engine.scheduler import MAX_JOBS
from ..nodes.decoding.generate import derive_seed
from ..nodes.gcot.review import paths_in_flight
from ..nodes.gcot.settings import GCoTSettings
from ..nodes.runtime.checks import checked_integer
from .merge import Stored, join
from .results import Results
from .rivals import GivenRival, Rival
from .scores import own_scores
from .store import RUN_FORMAT, Header, Method, Row, TaskHeader, appending, library_versions
from .tasks.loader import Source, load_task
from .tasks.task import Example, Task, graph_input, task_context
from .upgrade import is_same_custom_task, load_sections, resumed_settings

T = TypeVar("T")
Given = ReasoningGraph[Any] | GivenRival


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
    methods = _named(graphs)
    task = task if isinstance(task, Task) else load_task(task)
    examples = _share(task, shard)
    if concurrency is not None:
        checked_integer(concurrency, 1, 4096, "concurrency")
    if task[0].answers:
        task.score(task[0].answers[0], task[0])  # a broken metric must not cost the decoding
    contexts = {name: task_context(method.settings, task) for name, method in methods.items()}
    header = Header(
        format=RUN_FORMAT,
        task=TaskHeader(name=task.name, metric=task.metric, source=task._source),
        methods={},
        planned=[example.id for example in task],
        versions=library_versions(),
    )
    folder = None if out is None else Path(out).expanduser()
    with appending(folder, shard) if folder else nullcontext(lambda line: None) as write:
        [stored, *_] = join(load_sections([folder] if folder else [])) or [Stored(header["task"])]
        if task._is_metric_guessed and stored.task["metric"] in ("accuracy", "match"):
            header["task"]["metric"] = stored.task["metric"]  # another version may guess otherwise
        if task._scorer_id:
            header["task"]["scorer"] = task._scorer_id
        if is_same_custom_task(task, stored.task, stored.all_rows()):
            header["task"]["source"] = stored.task["source"]
        for name, method in methods.items():
            own_seeds = True
            if stored.finished(name):
                contexts[name] |= resumed_settings(method.settings, stored.methods[name])
                own_seeds = stored.methods[name]["own_seeds"]
            header["methods"][name] = {**method.describe(contexts[name]), "own_seeds": own_seeds}
        stored.plan(header, folder)
        unwritten = [header]  # a call with nothing left to do leaves the file as it is

        def record(row: Row) -> None:
            if unwritten:
                write(unwritten.pop())
            write(row)
            stored.put(row)

        for name, method in methods.items():
            finished = stored.finished(name)
            if waiting := [example for example in examples if example.id not in finished]:
                own_seeds = header["methods"][name]["own_seeds"]
                batch = _Batch(name, method, contexts[name], task, own_seeds, method.warm_up())
                with (
                    unchanged_by_running([task._scorer, *method.functions]),
                    tqdm(
                        desc=name if name.isprintable() else ascii(name),
                        total=len(examples),
                        initial=len(examples) - len(waiting),
                        unit="question",
                        smoothing=0,  # questions finish in bursts
                        mininterval=0.2 if sys.stderr.isatty() else 10,
                        disable=not progress,
                    ) as bar,
                ):
                    width = concurrency or method.concurrency
                    run_on_a_thread(batch.run(waiting, width, record, bar))
    ids = {example.id for example in examples}
    rows = {
        name: {one.id: _with_row_id(stored.rows[name][one.id], one) for one in examples}
        for name in methods
    }
    described = {name: stored.methods[name] for name in methods}
    return Results(Stored(stored.task, described, rows, dict.fromkeys(methods, ids)))


class _Graph:
    """Gives one of backtrail's graphs the same interface as a `Rival`."""

    def __init__(self, graph: ReasoningGraph[Any]) -> None:
        # The run's folder is its checkpoint, and a checkpointer would want a thread for each call.
        self._graph, self.settings = graph.copy({"checkpointer": None}), graph.settings
        self.functions = [one for one in graph._given.values() if callable(one)]
        paths = paths_in_flight(self.settings) if isinstance(self.settings, GCoTSettings) else 1
        self.concurrency = min(64, max(4, MAX_JOBS // paths))

    def describe(self, context: Mapping[str, Any]) -> Method:
        return describe_method(self._graph, context)

    def warm_up(self) -> bool:
        """Loads the model and empties its cache. Returns False if timings would mean nothing."""
        if isinstance(backend := self._graph.backend, TransformersBackend):
            list(backend.stream(Request([0], max_new_tokens=1)))
            backend.clear_cache()
        return not isinstance(backend, CachedBackend)

    async def answer(self, example: Example, context: dict[str, Any]) -> dict[str, Any]:
        return await self._graph.ainvoke(graph_input(example), context=context or None)


@dataclass
class _Batch:
    """Asks one method many questions at once, and makes a row of each result."""

    name: str
    method: _Graph | Rival
    context: dict[str, Any]
    task: Task
    own_seeds: bool
    is_timed: bool

    async def run(
        self, examples: list[Example], concurrency: int, record: Callable[[Row], None], bar: Any
    ) -> None:
        waiting, clock, failures = iter(examples), _SharedClock(), count(1)

        async def work() -> None:
            for example in waiting:
                start = clock.tick(+1)
                row = await self._row(example)
                seconds = clock.tick(-1) - start
                record({**row, "seconds": seconds if self.is_timed else None})
                if row["error"] is not None:
                    bar.set_postfix(failed=next(failures), refresh=False)
                bar.update()

        await asyncio.gather(*(work() for _ in range(concurrency)))

    async def _row(self, example: Example) -> Row:
        row = Row(
            method=self.name,
            id=example.id,
            question=example.question,
            answers=example.answers,
            result=None,
            error=None,
            seconds=None,
        )
        try:
            result = await self.method.answer(example, self._context_for(example))
            if self.task._scorer:
                row["scores"] = own_scores(self.task, example, result)
            row["result"] = {key: value for key, value in result.items() if key != "messages"}
        except Exception as error:
            row["error"] = f"{type(error).__name__}: {error}"
        return _with_row_id(row, example)

    def _context_for(self, example: Example) -> dict[str, Any]:
        context, settings = {**self.context, **example.settings}, self.method.settings
        is_short = self.task._has_short_answers or self.task.metric == "accuracy"
        if is_short and isinstance(self.method, _Graph) and settings.answer_format == "auto":
            context["answer_format"] = "short"
        if self.own_seeds:
            context.setdefault("seed", derive_seed(settings.seed, example.id))
        return context


def _with_row_id(row: Row, example: Example) -> Row:
    return row if example.row_id is None else {**row, "row_id": example.row_id}


class _SharedClock:
    """Divides each moment among the questions in flight, so that their times sum to the run's."""

    def __init__(self) -> None:
        self._in_flight, self._share, self._last = 0, 0.0, time.perf_counter()

    def tick(self, change: int) -> float:
        now = time.perf_counter()
        self._share += (now - self._last) / max(1, self._in_flight)
        self._in_flight, self._last = self._in_flight + change, now
        return self._share


def _named(graphs: Mapping[str, Given] | Sequence[Given] | Given) -> dict[str, _Graph | Rival]:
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
    return {n: _Graph(g) if isinstance(g, ReasoningGraph) else Rival(g) for n, g in graphs.items()}


def _share(task: Task, shard: tuple[int, int]) -> Task:
    if not (isinstance(shard, tuple | list) and len(shard) == 2):
        raise ValueError(f"shard must be a pair such as (1, 4), not {shard!r}.")
    total = checked_integer(shard[1], 1, 10**6, "The number of shards")
    share = task[checked_integer(shard[0], 1, total, "The shard's number") - 1 :: total]
    if not share:
        raise ValueError(f"There is nothing to run: shard {shard[0]}/{total} has no questions.")
    return share


def run_on_a_thread(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` on another thread, as a notebook's already has a loop. Ctrl-C cancels it."""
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
