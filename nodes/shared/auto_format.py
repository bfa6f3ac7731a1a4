"""Finds out whether a turn wants a short answer, code or an open reply, by having the model try.

Three signals are read, the cheapest first: the format prior, the answer that the model gives at
once, and the answer that it draws from the start of its own reply.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ..decoding import thinking
from ..decoding.generate import new_transcript, write
from ..decoding.score import MIN_PROB, token_probs
from ..decoding.transcript import FinishReason, Transcript, spelt
from ..prompt.encode import encode_request
from ..runtime.checks import stages_given
from ..runtime.run import Run
from ..sources.index import sources_of
from ..text import english
from ..text.numbers import magnitudes
from ..text.words import WORDS_OF_A_PHRASE, WORDS_OF_A_RESULT, has_a_result, words_in

Kind = Literal["short", "code", "text"]

_CLEAR_PRIOR, _LIKELY_PRIOR, _POSSIBLE_PRIOR = 0.7, 0.5, 0.35
_MIN_CONTRAST = 1.0  # between the reference requests, in nats
_TRIAL_TOKENS = 48
_PAST_A_SENTENCE = re.compile(r"[^\s:].*\n|[.!?]\s|[\u3002\uff01\uff1f].")


class FormatPrior(NamedTuple):
    """How readily the model would begin its reply with a short answer, and with code.

    Models differ in how sharp their probabilities are, so each is on the scale of two reference
    requests to the same model: 0 is a poem, and 1 a sum or a function.
    """

    short: float
    code: float


async def format_prior(run: Run[Any]) -> FormatPrior | None:
    """Measures the task's prompt. Returns None if the model treats all the references alike."""
    lead, fence = _answer_lead(run), spelt(run.tokenizer, ":\n\n```")
    requests = english.POEM_REQUEST, english.SUM_REQUEST, english.CODE_REQUEST
    prompts = [(await run.call(encode_request, run, request))[0] for request in requests]
    prompts.append(run.task["token_ids"])
    if max(map(len, prompts)) + len(lead + fence) >= run.tokenizer.context_window:
        return None
    probs = await run.gather([token_probs(run, prompt, lead + fence) for prompt in prompts])
    poem, of_sum, _, own = (_log_prob(one[: len(lead)]) for one in probs)
    prose, _, of_code, own_fence = (_log_prob(one[-1:]) for one in probs)
    if min(of_sum - poem, of_code - prose) < _MIN_CONTRAST:
        return None
    return FormatPrior((own - poem) / (of_sum - poem), (own_fence - prose) / (of_code - prose))


async def kind_of_turn(run: Run[Any]) -> tuple[Kind, int]:
    """Returns the kind of answer for the run's task, and the tokens that finding it took."""
    past_thinking = run.task["token_ids"] + thinking.closing(run, [])
    task: Any = {**run.task, "token_ids": past_thinking, "thinking": False}
    trial = _Trial(replace(run.quiet.unrecorded, task=task))
    return await trial.kind(), trial.tokens


class _Trial:
    def __init__(self, run: Run[Any]) -> None:
        self.run, self.tokens, task = run, 0, run.task
        # A number from an earlier turn is recalled, not worked out, so it is no result.
        self.given = task["question"] if task.get("is_first_turn") else sources_of(task).text
        has_verifier = "verifier" in stages_given(run.strategies)
        # A user who checks answers wants an answer, and not a chat.
        self.is_checked = has_verifier or getattr(run.settings, "self_check", False)
        self.is_chat = task["from_messages"] and not self.is_checked

    async def kind(self) -> Kind:
        if not (prior := await format_prior(self.run)):
            return await self._without_a_prior()
        if prior.code >= max(_CLEAR_PRIOR, prior.short):
            return "code"
        at_once = await self._sentence_after(_answer_lead(self.run))
        if prior.code < _POSSIBLE_PRIOR:
            if has_a_result(self.given, at_once) and prior.short >= _LIKELY_PRIOR:
                return "short"
            if self.is_chat and not _is_brief(at_once) and prior.short < _LIKELY_PRIOR:
                return "text"
        reply, answer = await self._reply_and_answer()
        if "```" in reply and prior.code >= _POSSIBLE_PRIOR / 2:
            return "code"
        if self._is_short(prior.short >= _LIKELY_PRIOR, at_once, reply, answer):
            return "short"
        # A verifier would reject the refusal that a small model often gives in place of code.
        return "code" if self.is_checked and prior.code >= _POSSIBLE_PRIOR else "text"

    async def _without_a_prior(self) -> Kind:
        if not (self.run.task["from_messages"] or self.is_checked):
            return "short"
        reply, answer = await self._reply_and_answer()
        return "code" if "```" in reply else "short" if answer or not self.is_chat else "text"

    def _is_short(self, is_likely: bool, at_once: str, reply: str, answer: str) -> bool:
        """Judges the two answers. They need not agree: a search pays most when they do not."""
        task, is_brief = self.run.task, _is_brief(at_once)
        results = sum(has_a_result(self.given, one) for one in (at_once, answer))
        is_a_sum = len(magnitudes(task["question"])) > 1 and bool(magnitudes(at_once + answer))
        if results + is_likely + is_a_sum >= 2 or (is_a_sum and is_brief):
            return True
        # After a system prompt or earlier replies, even a fact is expected as a whole sentence.
        if self.is_chat and ("sources" in task or not task.get("is_first_turn")):
            return False
        first, second, replied = (set(words_in(text)) for text in (at_once, answer, reply))
        # A reply that is all answer, such as a translation, has no reasoning to search.
        if self.is_chat and replied in (first, second):
            return False
        repeated = first & second & replied
        added = repeated - set(words_in(task["question"]))
        agree = bool(added) or repeated == first == second
        if is_brief and (added == first or (agree and not self.is_chat)):
            return True
        return is_likely and ((is_brief and bool(answer)) or (bool(added) and not self.is_chat))

    async def _reply_and_answer(self) -> tuple[str, str]:
        """Returns how the greedy reply begins, and the answer that the template draws from that."""
        run = self.run
        reply = new_transcript(run, [], min(_TRIAL_TOKENS, run.settings.token_limit))
        await write(run, reply, {"part": "trunk"})
        self.tokens += len(reply.tokens)
        template = run.tokenizer.encode(run.settings.answer_template)
        return reply.text, await self._sentence_after(reply.token_ids + template)

    async def _sentence_after(self, ids: list[int]) -> str:
        """Returns the sentence with which the model goes on, or "" if it is a long one."""
        room = self.run.tokenizer.context_window - len(self.run.task["token_ids"]) - len(ids)
        if room < 1:
            return ""
        line = new_transcript(self.run, ids, min(room, _TRIAL_TOKENS), ends_before=self._ends)
        await write(self.run, line, {"part": "answer"})
        self.tokens += len(line.tokens)
        # What begins on a line of its own and then goes on is a poem, a list or a letter.
        goes_on = "\n" in line.text and not line.end
        return "" if goes_on or line.finish_reason == "length" else line.text.strip(": .\n")

    def _ends(self, line: Transcript) -> FinishReason | None:
        if _PAST_A_SENTENCE.search(line.text):
            return "stop"
        return "length" if self.is_chat and len(words_in(line.text)) > WORDS_OF_A_RESULT else None


def _is_brief(answer: str) -> bool:
    return 0 < len(words_in(answer)) <= WORDS_OF_A_PHRASE


def _answer_lead(run: Run[Any]) -> list[int]:
    """Returns the tokens that lead a reply straight to its answer."""
    is_after_a_label = bool(run.task["stop"])  # "Answer:", where there is no chat template
    return spelt(run.tokenizer, " " * is_after_a_label + english.ANSWER_LEAD)


def _log_prob(probs: Sequence[float]) -> float:
    return math.fsum(math.log(max(prob, MIN_PROB)) for prob in probs)
