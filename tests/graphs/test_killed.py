"""A process that dies by SIGKILL in mid-run. Run as a script, this file is that process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from support.scripts import ASKED, RETRY, RETRY_SETTINGS, VALLEY, Recording, Vectors, thread

QUESTION = {"question": "Who?"}


def create(method, backend_class=Recording, **options):
    if method == "gcot":
        settings = GCoTSettings.paper(k=3)
        return create_gcot(backend_class(VALLEY), settings, embeddings=Vectors(), **options)
    settings = RecRollSettings.paper(**RETRY_SETTINGS, max_rounds=3)
    return create_recroll(backend_class(RETRY), settings, **options)


class Dying(Recording):
    """At the fork's answer, or the second round's summary."""

    def stream(self, request):
        if self.load_tokenizer().decode(request.context).endswith((f"directs{ASKED}", "e|sum:")):
            time.sleep(3)  # for the other branches to finish
            os.kill(os.getpid(), signal.SIGKILL)
        return super().stream(request)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gcot", "recroll"])
def test_a_new_process_repeats_nothing_that_was_finished(tmp_path, method):
    path = str(tmp_path / "run.db")
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    died = subprocess.run([sys.executable, __file__, method, path], env=env)
    assert died.returncode == -signal.SIGKILL

    whole = create(method)
    with SqliteSaver.from_conn_string(path) as saver:
        resumed = create(method, checkpointer=saver)
        assert resumed.invoke(None, thread()) == whole.invoke(QUESTION)
    if method == "gcot":
        assert resumed.backend.contexts == [f"Q: Who?\nA: Von Trier directs{ASKED}"]
    else:
        assert resumed.backend.contexts == whole.backend.contexts[-4:]


if __name__ == "__main__":
    with SqliteSaver.from_conn_string(sys.argv[2]) as saver:
        create(sys.argv[1], Dying, checkpointer=saver).invoke(QUESTION, thread())
