"""Reads the input `passages`, and finds those that answer the question.

A small model cannot say whether a passage holds an answer, but it does show it: after the right
passage, the question itself is far likelier than after none.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from langchain_core.documents import Document

from ..decoding import thinking
from ..decoding.forks import shared_length
from ..decoding.probes import label_probs
from ..decoding.score import probs_of
from ..decoding.transcript import spelt
from ..prompt.encode import TEXT_INPUTS, encode_turns
from ..prompt.size import PromptTooLongError, check_size
from ..runtime.run import Run

MAX_PASSAGES = 256

_CHECK = "\nDoes the text above answer this question? Answer yes or no."
_CLAIM = "Text: {}\nClaim: {}\nDoes the text state the claim? Answer yes or no."
_YES_OR_NO = ["Yes", "yes", "No", "no"]
_QUESTIONS = (
    "- Who designed the tower?\n- Can I pay by card?\n- warranty period\n"
    "- Tell me where the river rises.\n- Wie hoch ist der Berg?\n-"
)
_REQUESTS = (
    "- Can you sum this up?\n- Turn the text into a letter.\n- summary\n"
    "- Give me a simpler version.\n- Übersetze den Absatz.\n-"
)
_CHARACTERS_OF_A_REQUEST = 200
_FEWEST_TOKENS, _MOST_TOKENS_READ, _LEAST = 4, 64, 1e-6
# A logistic regression over the design rows of benchmarks/xquad.py, rounded.
_GAIN_WEIGHT, _CHECK_WEIGHT, _USUAL_GAIN_WEIGHT = 2.2, 0.8, -1.6
# What passages on the same topic usually gain, and the most: others may hold the answer too.
_USUAL_GAIN, _GREATEST_USUAL_GAIN = 0.3, 1.2
_NEARLY_AS_GOOD, _CHARACTERS_ALWAYS_READ = 1.5, 600


def read_passages(state: Mapping[str, Any]) -> list[str] | None:
    """Returns the passages' texts, or None if the input has no such key."""
    if (given := state.get("passages")) is None:
        return None
    # A retriever may find nothing, but a form sends all its other inputs empty too.
    if given == [] and any(state.get(key) in ("", []) for key in TEXT_INPUTS):
        return None
    if not isinstance(given, list | tuple):
        raise ValueError(f"passages must be a list, not a {type(given).__name__}.")
    if len(given) > MAX_PASSAGES:
        raise ValueError(f"There are {len(given)} passages, and the limit is {MAX_PASSAGES}.")
    texts = []
    for index, passage in enumerate(given):
        match passage:
            # Over HTTP and in Studio, a Document is an object.
            case (str() as text) | Document(page_content=text) | {"page_content": str() as text}:
                texts.append(text)
            case _:
                kind = type(passage).__name__
                raise ValueError(f"Passage {index} must be text or a Document, not a {kind}.")
    return texts


async def asks_something(run: Run[Any], request: str) -> bool:
    """Tells a question or a search from a request to write, by the list that it fits better."""
    ids = spelt(run.tokenizer, f" {request.strip()[-_CHARACTERS_OF_A_REQUEST:]}\n")
    lists = [run.tokenizer.encode_prompt(one, verbatim=False) for one in (_QUESTIONS, _REQUESTS)]
    if max(map(len, lists)) + len(ids) >= run.tokenizer.context_window:
        return True
    logs = [_log_likelihood(run, one + ids, range(len(one), len(one + ids))) for one in lists]
    as_a_question, as_a_request = await run.gather(logs)
    return as_a_question >= as_a_request


async def passages_that_answer(
    run: Run[Any], question: str, passages: Sequence[str]
) -> tuple[list[int], float]:
    """Returns the passages to read, as indices and best first, and the chance of an answer."""
    indices = [i for i, text in enumerate(passages) if text.strip() and text not in passages[:i]]
    if not indices:
        return [], 0.0
    prompts = [
        await run.call(_prompt, run, text, question)
        for text in ["", *map(passages.__getitem__, indices)]
    ]
    alone, *logs = await run.gather([_log_likelihood(run, *prompt) for prompt in prompts])
    checks = await run.gather([_log_odds_of_yes(run, ids) for ids, _ in prompts[1:]])
    gains = [log - alone for log in logs]
    odds = [_GAIN_WEIGHT * g + _CHECK_WEIGHT * c for g, c in zip(gains, checks, strict=True)]
    best = odds.index(max(odds))
    usual = fmean(gains[:best] + gains[best + 1 :] or [_USUAL_GAIN])
    support = odds[best] + _USUAL_GAIN_WEIGHT * min(max(usual, 0.0), _GREATEST_USUAL_GAIN)
    # A question in two parts may need two passages, and a few short ones distract little.
    are_few = sum(len(passages[index]) for index in indices) <= _CHARACTERS_ALWAYS_READ
    kept = [
        index
        for own, gain, index in sorted(zip(odds, gains, indices, strict=True), reverse=True)
        if are_few or own >= odds[best] - _NEARLY_AS_GOOD or gain >= gains[best] / 2 > 0
    ]
    return kept, (1 + math.tanh(support / 2)) / 2


async def doubt_of(run: Run[Any], claim: str, text: str) -> float | None:
    """Asks whether a text states a claim. Returns how far the log odds of yes fall short.

    Models lean to yes or to no, so the odds are set against those of the text as its own claim.
    Returns None if the question does not fit the window, or the model says neither.
    """
    arguments = {**run.settings.template_args, "enable_thinking": False}

    def prompt(claim: str) -> list[int]:
        turn = {"role": "user", "content": _CLAIM.format(text, claim)}
        ids = encode_turns([turn], run.tokenizer, arguments)[0]
        return ids + thinking.skipping(run, ids)

    prompts = [await run.call(prompt, one) for one in (claim, text)]
    if max(map(len, prompts)) >= run.tokenizer.context_window:
        return None
    own, mark = await run.gather([label_probs(run, ids, _YES_OR_NO) for ids in prompts])
    return _log_odds(mark) - _log_odds(own) if any(own) and any(mark) else None


def _prompt(run: Run[Any], passage: str, question: str) -> tuple[list[int], range]:
    """Encodes the check of one passage. Also returns where the question is, but its first token."""
    arguments = {**run.settings.template_args, "enable_thinking": False}
    check_size(len(passage) + len(question), passage + question, run.tokenizer, verbatim=False)

    def encoded(rest: str) -> list[int]:
        turn = {"role": "user", "content": f"{passage}\n\nQuestion:{rest}"}
        return encode_turns([turn], run.tokenizer, arguments)[0]

    ids = encoded(f" {question}{_CHECK}")
    ids += thinking.skipping(run, ids)
    if len(ids) >= (window := run.tokenizer.context_window):
        raise PromptTooLongError(
            f"A passage and the question have {len(ids)} tokens, and the model's context window "
            f"holds {window}. Split the passages."
        )
    start, end = (shared_length(ids, encoded(rest)) for rest in ("", f" {question}\t"))
    return ids, range(max(start + 1, end - _MOST_TOKENS_READ), max(end, start + 2))


async def _log_likelihood(run: Run[Any], ids: list[int], places: range) -> float:
    probs = await probs_of(run, ids[: places.start], ids[places.start : places.stop])
    # One lucky word must not decide for a query of two.
    return math.fsum(math.log(max(prob, _LEAST)) for prob in probs) / max(
        len(probs), _FEWEST_TOKENS
    )


async def _log_odds_of_yes(run: Run[Any], ids: list[int]) -> float:
    return _log_odds(await label_probs(run, ids, _YES_OR_NO))


def _log_odds(probs: Sequence[float]) -> float:
    return math.log((sum(probs[:2]) + _LEAST) / (sum(probs[2:]) + _LEAST))
