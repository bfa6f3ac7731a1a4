"""Reads the input `passages`, and finds those that answer the question.

A small model judges badly whether a passage holds an answer. A better sign is the passage's gain:
how much it raises the mean log probability of the question's own tokens.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.documents import Document

from ..decoding.forks import shared_length
from ..decoding.score import label_probs, token_probs
from ..decoding.transcript import spelt
from ..prompt.encode import PromptTooLongError, check_size, encode_request
from ..runtime.run import Run
from ..runtime.state import TEXT_INPUTS
from ..text import english
from ..text.words import QUESTION_MARK
from ..voting.selector.features import Features, floored_log, logistic
from .index import MAX_VALUE_LENGTH

MAX_PASSAGES = 256
_MAX_QUESTION_TOKENS = 64
# A shorter question counts as this long, so that one lucky word cannot decide.
_FEWEST_TOKENS = 4
# A logistic regression over the design rows of benchmarks/xquad.py, rounded.
_GAIN_WEIGHT, _CHECK_WEIGHT = 2.2, 0.8
_LEAD_OF_A_QUESTION_MARK = 0.35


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
    """Tells a question from a request to write, by which list of examples it continues better."""
    ids = spelt(run.tokenizer, f" {request.strip()}\n")[-_MAX_QUESTION_TOKENS:]
    examples = (english.EXAMPLE_QUESTIONS, english.EXAMPLE_REQUESTS)
    lists = [run.tokenizer.encode_prompt(one, verbatim=False) for one in examples]
    if max(map(len, lists)) + len(ids) >= run.tokenizer.context_window:
        return True
    as_a_question, as_a_request = await run.gather([_mean_log_prob(run, one, ids) for one in lists])
    lead = _LEAD_OF_A_QUESTION_MARK * bool(QUESTION_MARK.search(request))
    return as_a_question + lead >= as_a_request


async def passages_that_answer(
    run: Run[Any], question: str, passages: Sequence[str]
) -> tuple[list[int], float]:
    """Returns the passages to read, as indices and best first, and the chance of an answer."""
    indices = [i for i, text in enumerate(passages) if text.strip() and text not in passages[:i]]
    if not indices:
        return [], 0.0
    texts = ["", *(passages[index] for index in indices)]
    prompts = [await run.call(_check_prompt, run, text, question) for text in texts]
    logs = await run.gather([_mean_log_prob(run, ids[: at.start], ids[at]) for ids, at in prompts])
    checks = await run.gather([_log_odds_of_yes(run, ids) for ids, _ in prompts[1:]])
    gains = [log - logs[0] for log in logs[1:]]
    odds = [_GAIN_WEIGHT * g + _CHECK_WEIGHT * (c or 0) for g, c in zip(gains, checks, strict=True)]
    best, *others = sorted(range(len(indices)), key=odds.__getitem__, reverse=True)
    # A question in two parts may need two passages. Any other only distracts a small model.
    rivals = [i for i in others if logistic(odds[i]) >= logistic(odds[best]) / 2]
    kept = [best, *(i for i in others if i in rivals or gains[i] >= gains[best] / 2 > 0)]
    return [indices[i] for i in kept], logistic(odds[best])


async def check_answer(run: Run[Any], question: str, source: str, answer: str) -> Features:
    """Asks how well a cited text foretells the question, and whether it states the answer.

    A word of the question that the text leaves unexpected is often a subject that it is not about.
    """
    check = english.ANSWER_CHECK.format(answer[:MAX_VALUE_LENGTH])
    try:
        ids, at = await run.call(_check_prompt, run, source, question, check)
    except PromptTooLongError:
        return {}
    bare, bare_at = await run.call(_check_prompt, run, "", question)
    probs = await token_probs(run, ids[: at.start], ids[at])
    without = await _mean_log_prob(run, bare[: bare_at.start], bare[bare_at])
    return {
        "gain": _mean_of_logs(probs) - without,
        "least_expected": floored_log(min(probs, default=1.0)),
        "check": await _log_odds_of_yes(run, ids) or 0.0,
    }


async def doubt_of(run: Run[Any], claim: str, text: str) -> float:
    """Asks whether a text states a claim, and returns how far the log odds of yes fall short.

    Models lean to yes or to no, so the odds are compared with those for the text as its own claim.
    """
    questions = [english.CLAIM_CHECK.format(text, one) for one in (claim, text)]
    prompts = [(await run.call(encode_request, run, question))[0] for question in questions]
    if max(map(len, prompts)) >= run.tokenizer.context_window:
        return 0.0
    own, baseline = await run.gather([_log_odds_of_yes(run, ids) for ids in prompts])
    return 0.0 if own is None or baseline is None else max(0.0, baseline - own)


def _check_prompt(
    run: Run[Any], passage: str, question: str, check: str = english.PASSAGE_CHECK
) -> tuple[list[int], slice]:
    """Encodes one passage's check. Also returns where the question is, but its first token."""
    check_size(len(passage) + len(question), passage + question, run.tokenizer, verbatim=False)

    def encoded(rest: str) -> list[int]:
        return encode_request(run, english.PASSAGE_AND_QUESTION.format(passage, rest))[0]

    ids = encoded(f" {question}{check}")
    if len(ids) >= (window := run.tokenizer.context_window):
        raise PromptTooLongError(
            f"A passage and the question have {len(ids)} tokens, and the model's context window "
            f"holds {window}. Split the passages."
        )
    start, end = (shared_length(ids, encoded(rest)) for rest in ("", f" {question}\t"))
    return ids, slice(max(start + 1, end - _MAX_QUESTION_TOKENS), max(end, start + 2))


async def _mean_log_prob(run: Run[Any], context: list[int], ids: list[int]) -> float:
    return _mean_of_logs(await token_probs(run, context, ids))


def _mean_of_logs(probs: Sequence[float]) -> float:
    return math.fsum(map(floored_log, probs)) / max(len(probs), _FEWEST_TOKENS)


async def _log_odds_of_yes(run: Run[Any], ids: list[int]) -> float | None:
    """Returns None if neither yes nor no is among the likeliest tokens."""
    probs = await label_probs(run, ids, [*english.YES, *english.NO])
    yes, no = sum(probs[: len(english.YES)]), sum(probs[len(english.YES) :])
    return floored_log(yes) - floored_log(no) if yes or no else None
