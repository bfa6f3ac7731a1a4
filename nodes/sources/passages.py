"""Answers from the input `passages`: finds those that answer the question, and cites them.

A small model judges badly whether a passage holds an answer. A better sign is the passage's gain:
how much it raises the mean log probability of the question's own tokens.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import regex
from langchain_core.documents import Document

from ..decoding.forks import shared_length
from ..decoding.score import label_probs, token_probs
from ..decoding.transcript import spelt
from ..prompt.encode import PromptTooLongError, check_size, encode_request
from ..runtime.run import Run
from ..runtime.state import TEXT_INPUTS, Citation, Update
from ..text import english
from ..text.words import UNSPACED, WORD
from ..voting.selector.features import floored_log

MAX_PASSAGES = 256
_MAX_QUESTION_TOKENS = 64
# A shorter question counts as this long, so that one lucky word cannot decide.
_FEWEST_TOKENS = 4
# A logistic regression over the design rows of benchmarks/xquad.py, rounded.
_GAIN_WEIGHT, _CHECK_WEIGHT, _OTHERS_GAIN_WEIGHT = 2.2, 0.8, -1.6
# Other passages gain by sharing the topic. Above this, they probably hold the answer too.
_GAIN_BY_TOPIC = 1.2
_CHARACTERS_ALWAYS_READ = 600

# A full stop after a digit or a short, capitalised word may end an ordinal or a title. One
# before a number or a word in lower case ends an abbreviation, as in Unicode's rules for sentences.
_SENTENCE = regex.compile(
    r"\S.*?(?<=\S)(?:(?<=(?:(?:\p{L}{4}|\b\p{Ll}{2,3}|\d{4}|[\p{Pe}\p{Pf}\"%])\.|[!?؟।])"
    r"[\p{Pe}\p{Pf}\"]?)(?=\s++\P{Ll})"
    r"(?!(?<=\.)[^\S\n]++(?:\p{Lu}{3} )?[^\p{L}\d\n]{0,2}[\p{SB=Numeric}\p{SB=Lower}])"
    r"|(?<=[\u3002\uff01\uff1f])"
    r"|(?=[^\S\n]*+\n\s*+(?:(?<=\n\n)|[-*\p{Lu}\d])|\s*+\Z))",
    regex.DOTALL,
)
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
# The share of a sentence's words, weighed by their rarity, that its source must have.
_LEAST_SHARED = 0.25
_WEIGHT_OF_THE_QUESTION = 0.3
# See `_doubt_of`. Below the first a paraphrase is cited, and above the second a copy is not.
_SLIGHT_DOUBT, _GRAVE_DOUBT = 1.2, 5.0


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
    return as_a_question >= as_a_request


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
    by_topic = min(max(fmean([gains[i] for i in others] or [0.0]), 0.0), _GAIN_BY_TOPIC)
    # A question in two parts may need two passages, and a few short ones distract little.
    are_few = sum(map(len, texts)) <= _CHARACTERS_ALWAYS_READ
    rivals = [i for i in others if _sigmoid(odds[i]) >= _sigmoid(odds[best]) / 2]
    kept = [best, *(i for i in others if are_few or i in rivals or gains[i] >= gains[best] / 2 > 0)]
    return [indices[i] for i in kept], _sigmoid(odds[best] + _OTHERS_GAIN_WEIGHT * by_topic)


def _sigmoid(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2


def _check_prompt(run: Run[Any], passage: str, question: str) -> tuple[list[int], slice]:
    """Encodes one passage's check. Also returns where the question is, but its first token."""
    check_size(len(passage) + len(question), passage + question, run.tokenizer, verbatim=False)

    def encoded(rest: str) -> list[int]:
        return encode_request(run, english.PASSAGE_AND_QUESTION.format(passage, rest))[0]

    ids = encoded(f" {question}{english.PASSAGE_CHECK}")
    if len(ids) >= (window := run.tokenizer.context_window):
        raise PromptTooLongError(
            f"A passage and the question have {len(ids)} tokens, and the model's context window "
            f"holds {window}. Split the passages."
        )
    start, end = (shared_length(ids, encoded(rest)) for rest in ("", f" {question}\t"))
    return ids, slice(max(start + 1, end - _MAX_QUESTION_TOKENS), max(end, start + 2))


async def _mean_log_prob(run: Run[Any], context: list[int], ids: list[int]) -> float:
    probs = await token_probs(run, context, ids)
    return math.fsum(map(floored_log, probs)) / max(len(probs), _FEWEST_TOKENS)


async def _log_odds_of_yes(run: Run[Any], ids: list[int]) -> float | None:
    """Returns None if neither yes nor no is among the likeliest tokens."""
    probs = await label_probs(run, ids, [*english.YES, *english.NO])
    yes, no = sum(probs[: len(english.YES)]), sum(probs[len(english.YES) :])
    return floored_log(yes) - floored_log(no) if yes or no else None


async def cited(run: Run[Any], output: Mapping[str, Any], *, is_kept: bool) -> Update:
    """Returns the output keys that cite the passages, or else abstain.

    Without support, a question's answer is blanked, unless it `is_kept`, as an object is.
    """
    task = run.task
    passages, support = dict(enumerate(task.get("passages", []))), task.get("support", 1.0)
    fields = output["fields"].values()
    is_looked_up = any(isinstance(f["value"], str) or f["source"] for f in fields)
    if is_looked_up or output["tool_calls"]:
        citations = cite_fields(fields)
    else:
        citations = cite_words(output["answer"], task["question"], passages)
        if task.get("support", 0.0) >= 0.5 and output["answer"]:
            citations = await _checked(run, output["answer"], citations)
    if output["tool_calls"] or (citations and support >= 0.5):
        return {"citations": citations}
    is_kept = is_kept or ("support" not in task and any(map(str.strip, passages.values())))
    withheld = {} if is_kept else {"answer": "", "unsupported": []}
    return {"abstained": True, **withheld}


async def _checked(run: Run[Any], reply: str, citations: list[Citation]) -> list[Citation]:
    """Asks the model about a reply that may be a paraphrase, or may have swapped its subject."""
    if not citations:
        passages = enumerate(run.task.get("passages", []))
        read = [_citation(index, text, 0) for index, text in passages if text.strip()]
        doubts = await run.gather([_doubt_of(run, reply, one["quote"]) for one in read])
        best = min((one for one in doubts if one is not None), default=math.inf)
        return [read[doubts.index(best)]] if best < _SLIGHT_DOUBT else []
    source = " ".join(one["quote"] for one in citations)
    is_suspect = _swaps_words(reply, run.task["question"], source)
    doubt = await _doubt_of(run, reply, source) if is_suspect else None
    return [] if doubt and doubt > _GRAVE_DOUBT else citations


async def _doubt_of(run: Run[Any], claim: str, text: str) -> float | None:
    """Asks whether a text states a claim, and returns how far the log odds of yes fall short.

    Models lean to yes or to no, so the odds are compared with those for the text as its own claim.
    Returns None if the question does not fit the window, or the model says neither.
    """
    questions = [english.CLAIM_CHECK.format(text, one) for one in (claim, text)]
    prompts = [(await run.call(encode_request, run, question))[0] for question in questions]
    if max(map(len, prompts)) >= run.tokenizer.context_window:
        return None
    own, baseline = await run.gather([_log_odds_of_yes(run, ids) for ids in prompts])
    return None if own is None or baseline is None else baseline - own


def cite_words(reply: str, question: str, passages: Mapping[int, str]) -> list[Citation]:
    """Cites for each sentence of a reply the one that shares the most rare words with it.

    The question's words count too, but less, so that a bare yes has a citation.
    """
    quotes = [(i, quote) for i, text in passages.items() for quote in _SENTENCE.finditer(text)]
    sentences = [(_citation(i, quote[0], quote.start()), _terms(quote[0])) for i, quote in quotes]
    counts = Counter(term for _, terms in sentences for term in terms)
    asked, found = _terms(question), list[Citation]()

    def weight(terms: set[str]) -> float:
        return math.fsum(
            (_WEIGHT_OF_THE_QUESTION if term in asked else 1.0) / max(1, counts[term]) ** 0.5
            for term in terms
        )

    for said in map(_terms, _SENTENCE.findall(reply) if sentences else ()):
        best, terms = max(sentences, key=lambda pair: weight(pair[1] & (said | asked)))
        wanted = said if weight(said & terms) else asked
        if weight(wanted & terms) >= _LEAST_SHARED * weight(wanted) > 0:
            found.append(best)
        # A sentence of a summary may join several, so it also cites any that it mostly repeats.
        repeated = ((one, own) for one, own in sentences if len(said & own) > 1)
        found += [one for one, own in repeated if weight(own & said) > weight(own - said)]
    keys = [(one["passage"], one["quote"]) for one in found]
    return [one for index, one in enumerate(found) if keys[index] not in keys[:index]]


def _swaps_words(reply: str, question: str, source: str) -> bool:
    """Tells whether a reply copies its source, but puts the question's words in place of some.

    They may be synonyms. They may also be another subject, as "Logs" for "Backups".
    """
    said, own = _terms(reply), _terms(source)
    return bool(said & _terms(question) - own) and len(own) / 2 <= len(said & own) < len(own)


def cite_fields(fields: Iterable[Mapping[str, Any]]) -> list[Citation]:
    """Cites the source of each field that was quoted from a passage."""
    places = ((f["passage"], f["source"], f["start"]) for f in fields if f["passage"] is not None)
    return [_citation(*place) for place in dict.fromkeys(places)]


def _citation(passage: int, quote: str, start: int) -> Citation:
    return Citation(passage=passage, quote=quote, start=start, end=start + len(quote))


def _terms(text: str) -> set[str]:
    """Returns a text's words, and pairs of characters in a script without spaces."""
    words = WORD.findall(text.casefold())
    pairs = (a + b for a, b in pairwise(words) if _UNSPACED.match(a))
    return {*words, *pairs}
