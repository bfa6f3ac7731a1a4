import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has GNU OpenMP.")

START = """
import os, time, torch
from backtrail.llm_backends.common.openmp import dismiss_idle_workers
torch.set_num_threads(2)
threads = lambda: len(os.listdir("/proc/self/task"))
compute = lambda: torch.ones(2**20).exp().sum()
"""


def printed(program):
    command = [sys.executable, "-c", START + program]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout.split()


@pytest.mark.slow
def test_workers_end_and_torch_still_computes():
    program = """
first, busy = compute(), threads()
dismiss_idle_workers()
time.sleep(0.5)
print(busy - threads(), bool(compute() == first))
"""
    assert printed(program) == ["1", "True"]


@pytest.mark.slow
def test_a_forked_child_does_not_wait_for_its_parents_workers():
    program = """
compute()
if not os.fork():
    dismiss_idle_workers()
    os._exit(0)
print(os.wait()[1])
"""
    assert printed(program) == ["0"]
