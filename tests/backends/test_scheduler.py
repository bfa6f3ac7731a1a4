import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.llm_backends import Request, Token
from backtrail.llm_backends.local.attention.groups import group_chunks
from backtrail.llm_backends.local.engine.job import Job
from backtrail.llm_backends.local.engine.scheduler import Chunk, Scheduler
from backtrail.llm_backends.local.engine.snapshots import Snapshots

requests = st.builds(
    Request, st.lists(st.integers(0, 2), min_size=1, max_size=8), max_new_tokens=st.integers(1, 6)
)


@pytest.mark.parametrize("cheap_rows", [0, 8, 40])
@given(st.lists(requests, max_size=10), st.integers(14, 40), st.integers(0, 60), st.randoms())
def test_each_row_sees_exactly_its_own_prefix(cheap_rows, arrivals, capacity, call_cost, rng):
    scheduler, jobs = Scheduler(capacity, cheap_rows), []
    cached = {}  # slot -> (position, token), as the model would have written them
    while arrivals or jobs:
        while arrivals and (not jobs or rng.random() < 0.5):
            jobs.append(Job(arrivals.pop(), frozenset(), lambda message: None))
        plan = scheduler.plan(jobs)
        cached |= {s: (plan.positions[r], plan.tokens[r]) for s, r in plan.row_of_slot.items()}
        seen = {}
        for group in group_chunks(plan.chunks, call_cost):
            for row, visible in zip(group.rows, group.visible(None), strict=True):
                seen[row] = sorted(cached[slot] for slot in group.slots()[visible])
        assert plan.logit_rows
        assert sorted(seen) == list(range(len(plan.tokens)))
        assert scheduler.tree.size <= capacity
        for job, rows in plan.logit_rows.items():
            guess = plan.guesses.get(job, [])
            for ahead in range(len(guess) + 1):
                assert seen[rows[ahead]] == list(enumerate(job.tokens + guess[:ahead]))
            job.append(Token(rng.randrange(3), 1.0, 1.0))
        for job in [job for job in jobs if job.done or rng.random() < 0.1]:
            jobs.remove(job)
            scheduler.release(job)
    assert scheduler.tree.held == 0


@given(st.lists(requests, max_size=10), st.integers(0, 30), st.integers(1, 20), st.randoms())
def test_each_recurrent_state_has_read_exactly_its_own_prefix(arrivals, snapshots, max_rows, rng):
    scheduler, jobs = Scheduler(30, snapshots=Snapshots(snapshots), short_length=6), []
    states = {}  # place -> the tokens that its state has read
    while arrivals or jobs:
        while arrivals and (not jobs or rng.random() < 0.5):
            jobs.append(Job(arrivals.pop(), frozenset(), lambda message: None))
        plan, read = scheduler.plan(jobs, max_rows), {}
        for wave in plan.waves:
            starts = [states[place] for place in wave.sources] or [[]] * len(wave.rows)
            for state, rows, target in zip(starts, wave.rows, wave.targets, strict=True):
                for row in rows:
                    state = read[row] = [*state, (plan.tokens[row], plan.is_long[row])]
                states[target] = state
        assert sorted(read) == list(range(len(plan.tokens)))
        for job, [row] in plan.logit_rows.items():
            assert read[row] == [(token, len(job.tokens) > 6) for token in job.tokens]
            job.append(Token(rng.randrange(3), 1.0, 1.0))
        for job in [job for job in jobs if job.done or rng.random() < 0.1]:
            jobs.remove(job)
            scheduler.release(job)
    assert scheduler.tree.held == 0


def test_forks_share_an_attention_call_and_strangers_do_not():
    prompt = list(range(500))
    paths = [[*prompt, 900], list(range(1000, 1500)), [*prompt, 901]]
    chunks = [Chunk(path, range(row, row + 1)) for row, path in enumerate(paths)]
    assert [group.rows for group in group_chunks(chunks, call_cost=100)] == [[0, 2], [1]]
