"""The one search for another continuation, with numbers in place of a model's texts."""

from itertools import repeat

from backtrail.llm_backends.common.blocking import run_blocking
from backtrail.nodes.decoding.fork_search import fork_search
from backtrail.nodes.runtime.run import Run


async def itself(start):
    return start


def search(starts, passes, complete=itself, **options):
    run = Run(*[None] * 5)
    return run_blocking(fork_search(run, starts, complete=complete, passes=passes, **options))


def test_it_returns_all_that_pass_in_the_first_wave_that_has_any():
    found = search(range(10), lambda n: n % 2 == 0, budget=[1, 3, 6], rank=lambda n: n)
    assert found == ([8, 6], [9, 8, 7, 6])


def test_it_ends_with_its_budget_or_its_starts():
    assert search([1, 2, 3], lambda n: False, budget=[1, 1]) == ([], [1, 2])
    assert search([1, 2, 3], lambda n: False, budget=repeat(2)) == ([], [1, 2, 3])


def test_a_start_that_gives_nothing_is_not_tested():
    async def complete(start):
        return start or None

    assert search([0, 1], lambda n: n > 0, complete, budget=repeat(1)) == ([1], [1])


def test_the_forks_of_a_failure_come_before_older_starts_of_equal_rank():
    async def expand(tried):
        return [10 * tried] if tried < 10 else []

    found = search([1, 2], lambda n: n == 2, budget=repeat(1), expand=expand)
    assert found.tried == [1, 10, 2]
