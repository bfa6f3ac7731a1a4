"""Short requests do not wait for long ones, long ones still advance, and neither's text changes."""

import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import Request, Token, TransformersBackend
from backtrail.llm_backends.local.engine import turns
from backtrail.llm_backends.local.engine.job import Job
from backtrail.llm_backends.local.engine.scheduler import MAX_JOBS, MAX_ROWS, Scheduler
from backtrail.llm_backends.local.engine.snapshots import Snapshots
from backtrail.llm_backends.local.runners import serial
from support import plain
from support.families import tiny_family
from support.models import count_passes, tiny_model, tiny_tokenizer, wait_until

HUGE = 10**6


class Unmodelled:
    """A runner with no model. It checks that each job would have read its own text."""

    def __init__(self, slots, snapshots=None, max_rows=MAX_ROWS):
        self.scheduler = Scheduler(slots, snapshots=snapshots and Snapshots(snapshots))
        self.release, self.rows, self._max_rows = self.scheduler.release, 0, max_rows
        self._slots, self._states = {None: 0}, {}  # hashes of the tokens so far

    def step(self, jobs):
        plan = self.scheduler.plan(jobs, self._max_rows)
        self.rows += len(plan.tokens)
        for slot, row in plan.row_of_slot.items():
            self._slots[slot] = hash((self._slots[plan.parents[slot]], plan.tokens[row]))
        read = [self._slots[slot] for slot in plan.row_of_slot]
        for wave in plan.waves:
            starts = [self._states[place] for place in wave.sources] or [0] * len(wave.rows)
            for state, rows, target in zip(starts, wave.rows, wave.targets, strict=True):
                for row in rows:
                    state = hash((state, plan.tokens[row]))
                    assert state == read[row]
                self._states[target] = state
        return [(job, Token(read[row] % 251, 1, 1)) for job, [row] in plan.logit_rows.items()]


class Stepper:
    """Takes the engine's steps on the test's thread, so that jobs arrive at known passes."""

    def __init__(self, runner):
        self.runner, self.jobs, self.tokens, self._line = runner, [], {}, turns.FairQueue()

    def add(self, prompt_length, max_new_tokens):
        context = random.Random(len(self.tokens)).choices(range(256), k=prompt_length)
        tokens = []
        job = Job(Request(context, max_new_tokens=max_new_tokens), frozenset(), tokens.append)
        self.jobs.append(job)
        self.tokens[job] = tokens
        return job

    def step(self, count=1):
        for _ in range(count):
            for job, token in self.runner.step(self._line.order(self.jobs)):
                job.append(token)
            for job in [job for job in self.jobs if job.done]:
                self.jobs.remove(job)
                self.runner.release(job)

    def passes_until(self, condition):
        for count in range(5000):
            if condition():
                return count
            self.step()
        raise AssertionError("it starves")


@pytest.mark.parametrize("snapshots", [None, 2, 30])
@pytest.mark.parametrize(
    ("long_ones", "prompt_length", "slots"),
    [(2 * MAX_JOBS + 9, 2, HUGE), (20, 10, 300), (3, 9000, HUGE), (3, 2900, 3000), (1, 9000, 500)],
    ids=["many paths", "a full cache", "long prompts", "prompts that fill it", "one beyond it"],
)
@pytest.mark.parametrize("head_start", [1, 40])
def test_a_short_job_takes_as_many_passes_as_alone(
    long_ones, prompt_length, slots, snapshots, head_start
):
    engine = Stepper(Unmodelled(slots, snapshots))
    for _ in range(long_ones):
        engine.add(prompt_length, HUGE)
    engine.step(head_start)
    short = engine.add(8, 4)
    assert engine.passes_until(lambda: short.done) == 4


def test_a_job_that_asks_for_few_tokens_stays_ahead_after_its_first_turn():
    engine = Stepper(Unmodelled(400))
    for _ in range(5):
        engine.add(10, HUGE)
    engine.step(100)
    short = engine.add(8, 100)
    assert engine.passes_until(lambda: short.done) == 100


def test_a_huge_limit_reserves_nothing():
    engine = Stepper(Unmodelled(20 * 50))
    jobs = [engine.add(10, HUGE) for _ in range(20)]
    engine.step(20)
    assert [len(job.tokens) for job in jobs] == [30] * 20


@pytest.mark.parametrize("snapshots", [None, 200])
def test_with_room_for_all_no_job_waits_and_no_token_is_computed_twice(snapshots):
    engine = Stepper(Unmodelled(HUGE, snapshots))
    jobs = [engine.add(10, count) for count in (1, 20, 33, 100, 300, 600)]
    assert engine.passes_until(lambda: not engine.jobs) == 600
    assert engine.runner.rows <= sum(len(job.tokens) - 1 for job in jobs)


@pytest.mark.parametrize("snapshots", [None, 6])
@pytest.mark.parametrize("prompt_length", [10, 1000])
def test_an_endless_run_of_short_jobs_does_not_starve_a_long_one(prompt_length, snapshots):
    engine = Stepper(Unmodelled(100, snapshots))
    long = engine.add(prompt_length, 100)

    def is_done_in_a_crowd():
        while len(engine.jobs) < 10:
            engine.add(20, 4)
        return long.done

    assert engine.passes_until(is_done_in_a_crowd) < 1000
    assert sum(job.done for job in engine.tokens) > 3


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.integers(1, 60), st.integers(1, 80), st.integers(0, 9)), max_size=8),
    st.integers(0, 300),
    st.none() | st.integers(1, 20),
    st.integers(1, 40),
)
def test_every_job_ends_with_the_text_that_it_has_alone(arrivals, slots, snapshots, max_rows):
    together, alone = Stepper(Unmodelled(slots, snapshots, max_rows)), Stepper(Unmodelled(HUGE))
    for prompt_length, count, pause in arrivals:
        for engine in (together, alone):
            engine.add(prompt_length, count)
        for _ in range(pause):
            together.step(bool(together.jobs))
        alone.passes_until(lambda: not alone.jobs)
    together.passes_until(lambda: not together.jobs)
    assert list(together.tokens.values()) == list(alone.tokens.values())
    tree = together.runner.scheduler.tree
    assert tree.held == 0
    assert tree.size <= max([slots, *(len(job.tokens) for job in together.tokens)])


def stepper_on(model, cache_bytes=None):
    model.generation_config.eos_token_id = []
    backend = TransformersBackend.from_model(model, tiny_tokenizer(), cache_bytes=cache_bytes)
    return Stepper(backend._engine._load_runner())


@pytest.mark.slow
@pytest.mark.parametrize("cache_bytes", [None, 30_000])
@pytest.mark.parametrize("family", ["llama", "lfm2", "bloom", "rwkv", "recurrent_gemma"])
def test_a_job_that_gave_way_decodes_as_transformers_does(family, cache_bytes, monkeypatch):
    monkeypatch.setattr(turns, "_FIRST_TURN", 3)
    monkeypatch.setattr(serial, "MAX_ROWS", 7)
    model = tiny_family(family)
    engine = stepper_on(model, cache_bytes)
    for prompt_length in (5, 24, 16):
        engine.add(prompt_length, 8)
        engine.step(4)
    short = engine.add(3, 2)
    assert engine.passes_until(lambda: short.done) == 2
    engine.passes_until(lambda: not engine.jobs)
    for job, [*tokens, _] in engine.tokens.items():
        plain.assert_greedy(tokens, model, job.request.context, job.request.max_new_tokens)


def test_off_the_fast_path_a_long_prompt_gives_way_and_keeps_its_cache():
    model = tiny_model("bloom")
    engine, passes = stepper_on(model), count_passes(model)
    engine.add(1, 1)  # shows the runner what kind of cache the model has
    engine.add(MAX_ROWS + 9, 2)
    engine.step(2)
    engine.add(3, 2)
    engine.passes_until(lambda: not engine.jobs)
    assert [len(rows) for rows in passes] == [1, MAX_ROWS, 3, 1, 9, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("questions", "cache_bytes"), [(14, None), (1, 500_000)])
async def test_a_short_reply_overtakes_long_searches(model, questions, cache_bytes):
    model.generation_config.eos_token_id = []
    passes = count_passes(model)
    backend = TransformersBackend.from_model(model, tiny_tokenizer(), cache_bytes=cache_bytes)
    search = create_gcot(backend, GCoTSettings(max_new_tokens=1900, aggregation="vote"))
    greedy = create_baseline(backend, "greedy", GCoTSettings(max_new_tokens=4))
    asked = [{"question": f"{number} + 2?"} for number in range(questions)]
    searches = [asyncio.create_task(search.ainvoke(question)) for question in asked]
    await asyncio.to_thread(wait_until, lambda: len(passes) > 60)
    start = len(passes)
    await greedy.ainvoke({"messages": "Hi"})
    waited = len(passes) - start
    assert all(task.cancel() for task in searches)
    await asyncio.wait(searches)
    assert waited < 300
