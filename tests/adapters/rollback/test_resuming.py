"""The stack survives a checkpoint."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langchain_core.messages import message_to_dict, messages_from_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from backtrail.adapters.rollback.stack import STACK_VERSION
from support.bank import Bank, Playing, told

TESTS = Path(__file__).parents[2]
THREAD = {"configurable": {"thread_id": "1"}}
REPLIES = [["pay ada"], ["pay eve"], ["pay zed"], ["pay ada", "pay bob"], "Done."]
CALLS = ["pay ada", "pay eve", "pay zed", "pay bob"]

KILLED = f"""
import os, signal, sys
from langgraph.checkpoint.sqlite import SqliteSaver
from support.bank import Bank, Playing

class Dying(Playing):
    def _generate(self, *args, **options):
        if len(self.asked) == 3:
            print(*bank.ledger, sep=",", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return super()._generate(*args, **options)

bank = Bank()
with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
    agent = bank.agent(Dying(replies={REPLIES}), checkpointer=saver)
    agent.invoke({{"messages": "Go."}}, {THREAD}, durability="sync")
"""


@pytest.mark.slow
def test_a_process_killed_in_a_rollback_resumes_with_each_effect_done_once(tmp_path):
    command = [sys.executable, "-c", KILLED, tmp_path / "db"]
    killed = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert (killed.returncode, killed.stdout) == (-9, "pay ada,pay eve,pay zed\n")
    bank, model = Bank(), Playing(replies=[["pay eve"], *REPLIES[3:]])
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        state = bank.agent(model, checkpointer=SqliteSaver(connection)).invoke(None, THREAD)
    assert bank.ledger == ["pay bob"]
    assert told(state["messages"])[1::2] == [*CALLS, "Done."]


def crashed(saver, bank, step):
    model = Playing(replies=[*REPLIES[:step], ConnectionError()])
    agent = bank.agent(model, checkpointer=saver)
    with pytest.raises(ConnectionError):
        agent.invoke({"messages": "Go."}, THREAD)
    return agent.get_state(THREAD).values


@pytest.mark.parametrize("step", range(len(REPLIES)))
def test_a_crash_at_any_step_changes_nothing(saver, step):
    bank = Bank()
    crashed(saver, bank, step)
    state = bank.agent(Playing(replies=REPLIES[step:]), checkpointer=saver).invoke(None, THREAD)
    assert told(state["messages"])[1::2] == [*CALLS, "Done."]
    assert bank.ledger == CALLS
    assert json.loads(json.dumps(state["rollback"])) == state["rollback"]


def resumed(stored, replies):
    bank = Bank()
    agent = bank.agent(Playing(replies=replies), checkpointer=InMemorySaver())
    values = {**stored, "messages": messages_from_dict(stored["messages"])}
    agent.update_state(THREAD, values, as_node="tools")
    return bank, told(agent.invoke(None, THREAD)["messages"])


@pytest.mark.parametrize("version", range(1, STACK_VERSION + 1))
def test_every_stored_stack_still_resumes(saver, version):
    """The first run of a new version writes its sample."""
    sample = TESTS / f"samples/rollback-{version}.json"
    if version == STACK_VERSION and not sample.exists():
        values = crashed(saver, Bank(), 3)
        messages = [message_to_dict(one) for one in values["messages"]]
        sample.write_text(json.dumps({**values, "messages": messages}, indent=1) + "\n")
    bank, history = resumed(json.loads(sample.read_text()), [["pay ada"], "Sorry."])
    assert bank.ledger == []
    assert sorted(history[1::2]) == ["Sorry.", *CALLS[:3]]
    assert "Error: no account 'eve'" in history


def test_a_newer_stack_is_refused():
    stored = json.loads((TESTS / "samples/rollback-1.json").read_text())
    stored["rollback"]["version"] = STACK_VERSION + 1
    with pytest.raises(ValueError, match="Upgrade backtrail"):
        resumed(stored, ["Done."])
