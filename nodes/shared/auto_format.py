"""Finds out whether a turn wants a short answer, code or an open reply, by having the model try.

It is asked for the answer at once. If that leaves doubt, it begins its own reply, and is asked
again.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ..decoding import thinking
from ..decoding.generate import new_transcript, write
from ..decoding.score import probs_of
from ..decoding.transcript import FinishReason, Transcript, spelt
from ..prompt.encode import encode_request
from ..runtime.arguments import stages_given
from ..runtime.run import Run
from ..sources.index import sources_of
from ..text import english
from ..text.numbers import magnitudes
from ..text.words import has_a_result, words_in

Kind = Literal["short", "code", "text"]

_CLEARLY, _RATHER, _PERHAPS = 0.7, 0.5, 0.35
_TOKENS_TRIED, _TOKENS_OF_AN_ANSWER = 48, 32
_WORDS_OF_A_BRIEF_ANSWER, _TOKENS_OF_AN_ANSWER_IN_A_CHAT = 6, 14
_PAST_A_SENTENCE = re.compile(r"[^\s:].*\n|[.!?]\s|[\u3002\uff01\uff1f].")
_FENCE = ":\n\n```"
_LEAST, _LEAST_CONTRAST = 1e-12, 1.0


class FormatPrior(NamedTuple):
    """How readily the model would begin its reply with a short answer, and with code.

    Models differ in how sharp their probabilities are, so each is on the scale of two reference
    requests to the same model: 0 is a poem, and 1 a sum or a function.
    """

    short: float
    code: float


async def kind_of_turn(run: Run[Any]) -> tuple[Kind, int]:
    """Returns the kind of answer for the run's task, and the tokens that finding it took."""
    past_thinking = run.task["token_ids"] + thinking.closing(run, [])
    task: Any = {**run.task, "token_ids": past_thinking, "thinking": False}
    trial = _Trial(replace(run.quiet.unrecorded, task=task))
    return await trial.kind(), trial.tokens


class _Trial:
    def __init__(self, run: Run[Any]) -> None:
        self.run, self.tokens = run, 0
        # A number that an earlier turn gave is recalled, and not worked out.
        self.told = (
            run.task["question"] if run.task.get("is_first_turn") else sources_of(run.task).text
        )
        given = stages_given(run.strategies)
        # Whoever checks answers expects one.
        self.is_checked = "verifier" in given or getattr(run.settings, "self_check", False)
        self.is_chat = run.task["from_messages"] and not self.is_checked

    async def kind(self) -> Kind:
        if not (prior := await format_prior(self.run)):
            return await self._without_a_prior()
        if prior.code >= max(_CLEARLY, prior.short):
            return "code"
        at_once = await self._line_after(_answer_lead(self.run))
        if prior.code < _PERHAPS:
            if has_a_result(self.told, at_once) and prior.short >= _RATHER:
                return "short"
            if self.is_chat and not _is_brief(at_once) and prior.short < _RATHER:
                return "text"
        reply, answer = await self._reply_and_answer()
        if "```" in reply and prior.code >= _PERHAPS / 2:
            return "code"
        if self._is_short(prior, at_once, reply, answer):
            return "short"
        # A verifier would reject the refusal that a small model often gives in place of code.
        return "code" if self.is_checked and prior.code >= _PERHAPS else "text"

    async def _without_a_prior(self) -> Kind:
        if not (self.run.task["from_messages"] or self.is_checked):
            return "short"
        reply, answer = await self._reply_and_answer()
        return "code" if "```" in reply else "short" if answer or not self.is_chat else "text"

    def _is_short(self, prior: FormatPrior, at_once: str, reply: str, answer: str) -> bool:
        """Judges the two answers. They may differ, since that is when a search pays."""
        task, is_likely, is_brief = self.run.task, prior.short >= _RATHER, _is_brief(at_once)
        results = sum(has_a_result(self.told, one) for one in (at_once, answer))
        is_a_sum = len(magnitudes(task["question"])) > 1 and bool(magnitudes(at_once + answer))
        if results + is_likely + is_a_sum >= 2 or (is_a_sum and is_brief):
            return True
        # Under instructions or after earlier replies, a fact wants its sentence.
        if self.is_chat and ("sources" in task or not task.get("is_first_turn")):
            return False
        first, second = set(words_in(at_once)), set(words_in(answer))
        # A reply that is all answer, such as a translation, has no reasoning to search.
        if self.is_chat and set(words_in(reply)) in (first, second):
            return False
        repeated = first & second & set(words_in(reply))
        news = repeated - set(words_in(task["question"]))
        agree = bool(news) or repeated == first == second
        if is_brief and (news == first or (agree and not self.is_chat)):
            return True
        return is_likely and ((is_brief and bool(answer)) or (bool(news) and not self.is_chat))

    async def _reply_and_answer(self) -> tuple[str, str]:
        """Returns how the greedy reply begins, and the answer that the template draws from that."""
        run = self.run
        reply = new_transcript(run, [], min(_TOKENS_TRIED, run.settings.max_new_tokens))
        await write(run, reply, {"part": "trunk"})
        self.tokens += len(reply.tokens)
        template = run.tokenizer.encode(run.settings.answer_template)
        return reply.text, await self._line_after(reply.token_ids + template)

    async def _line_after(self, ids: list[int]) -> str:
        """Returns the sentence with which the model goes on; blank unless it is soon over."""
        room = self.run.tokenizer.context_window - len(self.run.task["token_ids"]) - len(ids)
        limit = min(room, _TOKENS_OF_AN_ANSWER_IN_A_CHAT if self.is_chat else _TOKENS_OF_AN_ANSWER)
        if limit < 1:
            return ""
        line = new_transcript(self.run, ids, limit, ends_before=_past_a_sentence)
        await write(self.run, line, {"part": "answer"})
        self.tokens += len(line.tokens)
        # What begins on a line of its own and then goes on is a poem, a list or a letter.
        goes_on = "\n" in line.text and not line.end
        return "" if goes_on or line.finish_reason == "length" else line.text.strip(": .\n")


def _past_a_sentence(line: Transcript) -> FinishReason | None:
    return "stop" if _PAST_A_SENTENCE.search(line.text) else None


def _is_brief(answer: str) -> bool:
    return 0 < len(words_in(answer)) <= _WORDS_OF_A_BRIEF_ANSWER


def _answer_lead(run: Run[Any]) -> list[int]:
    """Returns the tokens that lead a reply straight to its answer."""
    is_after_a_label = bool(run.task["stop"])  # "A:", where there is no chat template
    return spelt(run.tokenizer, " " * is_after_a_label + english.ANSWER_LEAD)


async def format_prior(run: Run[Any]) -> FormatPrior | None:
    """Measures the task's prompt. Returns None if the model treats all the references alike."""
    lead, fence = _answer_lead(run), spelt(run.tokenizer, _FENCE)
    requests = english.POEM_REQUEST, english.SUM_REQUEST, english.CODE_REQUEST
    prompts = [(await run.call(encode_request, run, request))[0] for request in requests]
    prompts.append(run.task["token_ids"])
    if max(map(len, prompts)) + len(lead + fence) >= run.tokenizer.context_window:
        return None
    probs = await run.gather([probs_of(run, prompt, lead + fence) for prompt in prompts])
    poem, of_sum, _, own = (_log(one[: len(lead)]) for one in probs)
    prose, _, of_code, own_fence = (_log(one[-1:]) for one in probs)
    if min(of_sum - poem, of_code - prose) < _LEAST_CONTRAST:
        return None
    return FormatPrior((own - poem) / (of_sum - poem), (own_fence - prose) / (of_code - prose))


def _log(probs: Sequence[float]) -> float:
    return math.fsum(math.log(max(prob, _LEAST)) for prob in probs)
