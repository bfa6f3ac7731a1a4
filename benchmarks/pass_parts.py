"""Splits the engine's time into its parts."""

import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from backtrail.llm_backends.local.native.choice import kernels
from backtrail.llm_backends.local.native.library import Library
from backtrail.llm_backends.local.runners import tree
from backtrail.llm_backends.local.runners.batched_model import BatchedModel


@contextmanager
def timing_parts(parts: dict[str, float]) -> Generator[None]:
    """Fills `parts` with the block's seconds, unless the engine lacks its own kernels."""
    if not (library := kernels()):
        yield
        return
    spent = Counter[str]()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            start, name = time.perf_counter(), function.__name__
            result = function(*args)
            spent[args[1] if name == "call" else name] += time.perf_counter() - start
            return result

        return call

    start, attended = time.perf_counter(), library.seconds_attending
    with ExitStack() as stack:
        for owner, name in [(Library, "call"), (BatchedModel, "logits"), (tree, "select")]:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield
    attention = library.seconds_attending - attended
    in_kernels = spent["run_layer"] + spent["multiply"] + spent["attend"]
    parts |= {
        "products": in_kernels - attention,
        "attention": attention,
        "the rest of the forward pass": spent["logits"] - in_kernels,
        "choosing tokens": spent["select"],
        "between passes": time.perf_counter() - start - spent["logits"] - spent["select"],
    }
