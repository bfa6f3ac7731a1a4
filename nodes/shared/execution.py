"""Hands code to the user's `execute`, and turns what comes back into evidence that state holds."""

import math
import numbers
import reprlib
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from ..formats.answer_forks import Meaning
from ..runtime.run import Run
from ..runtime.state import Execution
from ..runtime.verdict import described
from ..text.words import request_in, stems_of_names
from ..voting.candidate import Record

Execute = Callable[[str, str], Any]

_MAX_RESULTS_KEPT = 1024


class Executor:
    """The user's function, with the results of the runs in progress.

    A result may be any object, so state holds only a number that equal results share. The objects
    stay here, like the KV cache in a backend, and one that is lost is computed again.
    """

    def __init__(self, function: Execute) -> None:
        self._function, self._lock = function, threading.Lock()
        self._results: dict[tuple[str, str, str], object] = {}

    async def execution(
        self, run: Run[Any], code: str, meaning: Meaning, earlier: Sequence[Record]
    ) -> Execution:
        """Runs `code`, unless one of the `earlier` paths or rounds has it, and compares results."""
        question = run.task["question"]
        used = stems_of_names(request_in(question)) & stems_of_names(meaning.text)
        log_prob = sum(math.log(max(prob, sys.float_info.min)) for prob in meaning.probs)
        own = {"log_prob": log_prob, "length": len(meaning.places), "words_used": len(used)}
        executed = [one for one in earlier if "execution" in one]
        if same := next((one for one in executed if one["answer"] == code), None):
            return Execution(**{**same["execution"], **own})
        try:
            result = await run.call(self._function, question, code)
        except Exception as error:
            if not executed:
                raise
            result = error  # a fork that breaks the function must not cost the code that ran
        if isinstance(result, BaseException):
            return Execution(
                result="", error=described(result), is_empty=False, outcome=None, **own
            )
        if isinstance(result, Iterator):
            raise _not_comparable(result)
        await run.call(_are_equal, result, result)  # refused at once, and not at the first fork
        shown, is_empty = reprlib.repr(result), await run.call(holds_nothing, result)
        firsts = {one["execution"]["outcome"]: one for one in reversed(executed)}
        firsts.pop(None, None)
        outcome = len(firsts)
        for number, first in firsts.items():
            if await run.call(_are_equal, result, await self._result_of(run, first)):
                outcome = number
                break
        else:
            self._keep((question, code, shown), result)
        return Execution(result=shown, error=None, is_empty=is_empty, outcome=outcome, **own)

    def forget(self, question: str) -> None:
        """Frees the results of a run that has ended."""
        with self._lock:
            self._results = {key: one for key, one in self._results.items() if key[0] != question}

    async def _result_of(self, run: Run[Any], record: Record) -> object:
        key = run.task["question"], record["answer"], record["execution"]["result"]
        try:
            return self._results[key]
        except KeyError:
            pass
        result = await run.call(self._function, *key[:2])
        self._keep(key, result)
        return result

    def _keep(self, key: tuple[str, str, str], result: object) -> None:
        with self._lock:
            self._results[key] = result
            if len(self._results) > _MAX_RESULTS_KEPT:
                del self._results[next(iter(self._results))]


def with_executor(functions: Mapping[str, Any]) -> dict[str, Any]:
    """Wraps the `execute` among a graph's functions, if there is one."""
    execute = functions.get("execute")
    return {**functions, "execute": None if execute is None else Executor(execute)}


def holds_nothing(result: object) -> bool:
    """Tells whether a result has only None, zeros, blanks and errors, as a count of no rows has.

    False is something. A mapping needs something in a key and in a value, so that neither the
    names of columns nor the counts of a `Counter` make it full.
    """
    seen: dict[int, object] = {}
    waiting = [result]
    while waiting:
        if id(one := waiting.pop()) in seen:
            continue
        seen[id(one)] = one
        if isinstance(one, str | bytes):
            is_full = bool(one.strip())
        elif isinstance(one, Mapping):
            is_full = False
            has_keys = any(not isinstance(key, tuple) or not holds_nothing(key) for key in one)
            waiting += one.values() if has_keys else []
        elif isinstance(one, Collection):
            is_full = False
            waiting.extend(one)
        else:
            is_zero = isinstance(one, numbers.Number) and one is not False and not one
            is_full = not (one is None or is_zero or isinstance(one, BaseException))
        if is_full:
            return False
    return True


def _are_equal(first: object, second: object) -> bool:
    try:
        return bool(first == second)
    except (TypeError, ValueError) as error:  # such as an array's, which is one truth for each item
        raise _not_comparable(first) from error


def _not_comparable(result: object) -> TypeError:
    return TypeError(
        "execute must return an exception or a value that == compares, such as a list of rows, "
        f"not a {type(result).__name__}."
    )
