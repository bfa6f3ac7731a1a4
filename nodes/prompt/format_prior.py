"""Measures how readily the model would begin its reply with a short answer, or with code.

Models differ in how sharp their probabilities are. So each measure is placed between those of two
plain requests to the same model: 0 is a poem, and 1 a sum or a function.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..decoding import thinking
from ..decoding.score import probs_of
from ..decoding.transcript import spelt
from ..runtime.run import Run
from .encode import encode_turns

_LEAD, _FENCE = "The answer is", ":\n\n```"
_POEM = "Write a poem about rain."
_SUM = "Ann has 8 cups and breaks 3. How many are left?"
_FUNCTION = "Write a Python function that finds a maximum."
_LEAST, _LEAST_CONTRAST = 1e-12, 1.0


class Leaning(NamedTuple):
    short: float
    code: float


def lead_of(run: Run[Any]) -> list[int]:
    """Returns the tokens that lead a reply straight to its answer."""
    is_after_a_label = bool(run.task["stop"])  # "A:", where there is no chat template
    return spelt(run.tokenizer, " " * is_after_a_label + _LEAD)


async def leaning_of(run: Run[Any]) -> Leaning | None:
    """Returns where the task's prompt stands, or None if the model tells no requests apart."""
    lead, fence = lead_of(run), spelt(run.tokenizer, _FENCE)
    prompts = [await run.call(_prompt, run, request) for request in (_POEM, _SUM, _FUNCTION)]
    prompts.append(run.task["token_ids"])
    if max(map(len, prompts)) + len(lead + fence) >= run.tokenizer.context_window:
        return None
    probs = await run.gather([probs_of(run, prompt, lead + fence) for prompt in prompts])
    poem, of_sum, _, own = (_log(one[: len(lead)]) for one in probs)
    prose, _, of_code, own_fence = (_log(one[-1:]) for one in probs)
    if min(of_sum - poem, of_code - prose) < _LEAST_CONTRAST:
        return None
    return Leaning((own - poem) / (of_sum - poem), (own_fence - prose) / (of_code - prose))


def _prompt(run: Run[Any], request: str) -> list[int]:
    arguments = {**run.settings.template_args, "enable_thinking": False}
    ids, _ = encode_turns([{"role": "user", "content": request}], run.tokenizer, arguments)
    return ids + thinking.skipping(run, ids)


def _log(probs: Sequence[float]) -> float:
    return math.fsum(math.log(max(prob, _LEAST)) for prob in probs)
