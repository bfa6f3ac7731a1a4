"""Which changes to a user's function count, and which are only its state."""

import json
import os
import re
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda

from backtrail.graphs.fingerprint import fingerprint_of, same_fingerprint
from backtrail.training.folder import FunctionWatcher
from backtrail.training.rewards import weighted_rewards


def typed(source, **names):
    """Defines `check` as a notebook's cell does, with no file behind it."""
    exec(source, names)
    return names["check"]


def reading(value):
    return lambda text: value


def limited(text, limit):
    return len(text) < limit


@dataclass
class Limit:
    limit: int
    calls: int = 0

    def __call__(self, text, example=None):
        self.calls += 1
        return self.fits(text)

    def fits(self, text):
        return len(text) < self.limit


def counting(n):
    calls, seen, known, tally, lock = 0, [], {}, Counter(), threading.Lock()
    state = {"calls": 0, "limit": n}

    def note(into, text):
        into.append(text)

    def check(text):
        nonlocal calls
        with lock:
            calls += 1
        note(seen, text)
        tally.update(text)
        state["calls"] += 1
        check.last = getattr(check, "last", "") + text
        return known.setdefault(text, len(text) < state["limit"])

    return check


def chat_model():
    return FakeListChatModel(responses=["a", "b", "c"])


def asking(runnable):
    return lambda text: runnable.invoke(text)


KINDS = {
    "constant": lambda n: typed(f"def check(text): return {n}"),
    "operator": lambda n: typed(f"def check(text): return text {'<>'[n - 1]} 'a'"),
    "keyword": lambda n: typed(f"def check(text): return dict({'ab'[n - 1]}=1)"),
    "inner code": lambda n: typed(f"def check(text): return [c in {{'a', '{n}'}} for c in text]"),
    "helper": lambda n: typed(f"def inner(): return {n}\ndef check(text): return inner()"),
    "global": lambda n: typed("def check(text): return [WORDS for _ in text]", WORDS=["a", n]),
    "default": lambda n: lambda text, *, limit=n: limit,
    "one line": lambda n: [lambda text: text.upper(), lambda text: text.lower()][n - 1],
    "set": lambda n: reading({"red", "green", "blue", str(n)}),
    "large table": lambda n: reading({key: key * (key != 500 or n) for key in range(999)}),
    "pattern": lambda n: reading(re.compile("a" * 300 + str(n))),
    "pattern's method": lambda n: re.compile(str(n)).search,
    "path": lambda n: reading(Path(str(n))),
    "array": lambda n: reading(np.array([n, 5])),
    "large array": lambda n: reading(np.insert(np.zeros(5000), 2500, n)),
    "data frame": lambda n: reading(pd.DataFrame({"a": [*"x" * 99, str(n), *"x" * 99], "b": 0})),
    "function": lambda n: reading(reading(n)),
    "namespace": lambda n: typed("def check(text): return A.pay", A=SimpleNamespace(pay=n)),
    "partial": lambda n: partial(limited, limit=n),
    "partial of a list": lambda n: partial(lambda words, text: text in words, ["a", n]),
    "instance": Limit,
    "method": lambda n: Limit(n).fits,
    "cached": lambda n: cache(reading(n)),
    "stateful": counting,
    "runnable": lambda n: asking(RunnableLambda(reading(n))),
    "prompt": lambda n: asking(ChatPromptTemplate([("user", f"{n} {{q}}")]) | chat_model()),
    "bound option": lambda n: asking(chat_model().bind(user=str(n))),
}


def stored_after_use(function):
    watched = FunctionWatcher({"reward": function})
    function("some text")
    return json.loads(json.dumps(watched.digests({})))


def difference(function, stored):
    return FunctionWatcher({"reward": function}).difference(stored)


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_is_noticed_and_use_is_not(kind):
    stored = stored_after_use(used := KINDS[kind](1))
    used("more text")
    assert difference(used, stored) is difference(KINDS[kind](1), stored) is None
    assert difference(KINDS[kind](2), stored).startswith("another reward")


@pytest.mark.parametrize("kind", KINDS)
def test_one_digest_does_the_same_without_seeing_the_function_run(kind):
    first = fingerprint_of(used := KINDS[kind](1))
    used("some text")
    assert fingerprint_of(used) == fingerprint_of(KINDS[kind](1)) == first
    # A table that the function writes to is left out whole.
    assert same_fingerprint(first, fingerprint_of(KINDS[kind](2))) == (kind == "stateful")


def test_an_objects_options_count_even_if_its_code_does_not_name_them():
    one, other = Limit(1), Limit(1)
    one.mode, other.mode = "strict", "lax"
    assert fingerprint_of(one) != fingerprint_of(other)


def test_an_agent_is_known_by_its_prompt():
    agents = [create_agent(chat_model(), [], system_prompt=words) for words in "aab"]
    agents[0].invoke({"messages": "Hi"})
    one, same, other = map(fingerprint_of, agents)
    assert one == same != other


@pytest.mark.parametrize(
    ("stored", "is_same"),
    [
        ("limited #a7d558bb #0c1d2e3f", True),
        ("partial #a7d558bb", True),
        ("limited #a7d558bb0c1d@v2-cpython-399", True),
        ("limited_more #a7d558bb", False),
        ("other #a7d558bb0c1d@v2-cpython-399", False),
    ],
)
def test_a_fingerprint_of_another_version_is_compared_by_name(stored, is_same):
    now = fingerprint_of(partial(limited, limit=1))
    assert same_fingerprint(stored, now) == same_fingerprint(now, stored) == is_same


def test_the_digests_in_a_stored_training_can_still_be_compared():
    record = json.loads((Path(__file__).parents[1] / "samples/training-3.json").read_text())
    if not record["versions"]["python"].startswith("{}.{}.".format(*sys.version_info)):
        pytest.skip("The sample holds another Python's bytecode.")
    stored = {"reward": record["functions"]["verifier"]}
    assert difference(lambda attempt: attempt.round == 2, stored) is None
    assert difference(lambda attempt: attempt.round == 3, stored) == "another reward"


def test_what_cannot_change_the_result_does_not_count():
    source = "def check(text):\n{}    return A.pay"
    stored = stored_after_use(typed(source.format(""), A=SimpleNamespace(pay=1, steps=1)))
    reworded = source.format('    """Pays."""\n    # always\n')
    assert difference(typed(reworded, A=SimpleNamespace(pay=1, steps=2)), stored) is None


def test_a_cache_that_was_full_from_the_start_is_state_too():
    source = "def check(text):\n    if text not in KNOWN: KNOWN[text] = 1\n    return KNOWN[text]"
    stored = stored_after_use(typed(source, KNOWN={"some text": 1}))
    assert difference(typed(source, KNOWN={}), stored) is None


def test_a_changed_value_is_named_and_no_value_is_stored():
    stored = stored_after_use(reading({"sk-name": "sk-value"}))
    assert "sk-" not in str(stored)
    assert difference(reading({"sk-name": "other"}), stored) == "another reward (see its value)"


def everything_stored():
    return [[fingerprint_of(make(1)), stored_after_use(make(1))] for make in KINDS.values()]


@pytest.mark.slow
def test_another_process_stores_the_same():
    code = (
        f"import json, runpy; t = runpy.run_path({__file__!r}); "
        "print(json.dumps(t['everything_stored']()))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert json.loads(printed) == everything_stored()


def test_each_reward_gets_a_name_of_its_own():
    def score(result, example, pay=1):
        return pay

    rewards = [score, partial(score, pay=2), lambda *_: 3, lambda *_: 4, Limit(0), Limit(0)]
    assert {one.__name__: one("", None) for one in weighted_rewards(rewards)} == {
        "score_2": 1,
        "score_3": 2,
        "<lambda>": 3,
        "<lambda>_2": 4,
        "Limit": 0,
        "Limit_2": 0,
    }


def test_sorting_a_copy_of_an_argument_hides_no_list():
    def metric_for(gold):
        def metric(answer, example):
            answer = answer.split()
            answer.sort()
            return answer == gold

        return metric

    assert fingerprint_of(metric_for(["a"])) == fingerprint_of(metric_for(["a"]))
    assert fingerprint_of(metric_for(["a"])) != fingerprint_of(metric_for(["b"]))


def test_a_method_that_is_reached_by_super_counts():
    def verifier_for(limit):
        class Base:
            def __call__(self, attempt):
                return len(attempt.answer) < limit

        class Own(Base):
            def __call__(self, attempt):
                return super().__call__(attempt)

        return Own()

    assert fingerprint_of(verifier_for(1)) == fingerprint_of(verifier_for(1))
    assert fingerprint_of(verifier_for(1)) != fingerprint_of(verifier_for(2))
