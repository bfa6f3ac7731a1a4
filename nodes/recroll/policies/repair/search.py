"""Writes replies until one has an answer that has not been rejected."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from .....llm_backends import Token
from ....decoding.forks import WIDE_RANKS
from ....decoding.generate import derive_seed, replayed
from ....decoding.transcript import Transcript
from ....formats import Start, format_of
from ....formats.answer import Reasoning
from ....formats.answer_forks import Choices, opening_of
from ....prompt.follow_up import followed_up
from ....runtime.settings import changed
from ....voting.groups import agreeing
from ...state import Move, RecRollState, Reply, rejected_answers
from ...strategies import RecRollRun, temperature_of
from ...trace.summary import fit
from ...writing import round_label
from ..findings import findings
from .ranking import Lead, ranked_leads, within
from .replies import Played, stored

_MOST_FORKS, _MOST_SAMPLES = 8, 3
_WEIGHT_OF_A_RESTART, _TOKENS_OF_A_TRIAL = 0.5, 24
_REQUEST = "That was rejected:\n{}\nCorrect it."


@dataclass(frozen=True)
class Found:
    move: Move
    text: Transcript
    reply: Reply


class Search:
    """One search for the next round's reply. `spent` counts the tokens of all that it wrote."""

    def __init__(self, state: RecRollState, run: RecRollRun, rounds: Sequence[Played]) -> None:
        self._state, self._run, self._rounds = state, run.quiet, rounds
        self._form, self._latest = format_of(run.task), rounds[-1]
        self._all = [*state["history"], state["current"]]
        self._shown, self._passed_over, self.spent = "", list[int](), 0
        # The words before a block often commit the model to what was wrong in it.
        self._fresh = Lead("restart", opening_of(run), _WEIGHT_OF_A_RESTART)

    def leads(self) -> list[Lead]:
        stays = self._form.must_be_whole or bool(self._latest.named)
        return list(islice(ranked_leads(self._rounds, self._fresh, stays=stays), _MOST_FORKS))

    async def next_reply(self) -> Found | None:
        rejected = rejected_answers(self._all)
        async with aclosing(self._tries()) as tries:
            async for lead, text in tries:
                is_cut_off, label = text.finish_reason == "length", round_label(self._state)
                reasoning = Reasoning(text.text, text.token_ids, is_cut_off, label)
                answer = (await self._form.extract(self._run, reasoning)).text
                if answer and not self._repeats(lead, answer, rejected):
                    reply: Reply = {
                        **stored(text),
                        "given": len(lead.tokens),
                        "weight": lead.weight,
                        "was_pointed_at": lead.was_pointed_at,
                        "passed_over": self._passed_over,
                        "shown": self._shown,
                    }
                    return Found(lead.move, text, reply)
                self._passed_over.append(lead.key)
        return None

    def _repeats(self, lead: Lead, answer: str, rejected: dict[int, str]) -> bool:
        same = [rejected[index] for index in agreeing(answer, rejected, self._form.same)]
        # A message may well be about a parameter's name or a docstring, which a vote ignores.
        if (lead.was_pointed_at or lead.move == "inform") and not self._form.must_be_whole:
            return any("".join(answer.split()) == "".join(one.split()) for one in same)
        return bool(same)

    async def _tries(self) -> AsyncGenerator[tuple[Lead, Transcript]]:
        run, fresh, wait = self._run, self._fresh, self._form.blind_repairs
        shown = [played.reply["shown"] for played in self._rounds]
        is_news = self._latest.message not in shown
        if wait:
            is_due = is_news and len(shown) > wait and not any(shown[-1 - wait :])
        else:
            is_due = is_news or bool(self._latest.spans)
        if is_due and not self._latest.named and (told := await self._inform()):
            yield told
        if not self._latest.choices.region:  # a refusal, or words in place of a call
            yield fresh, await self._complete(run, fresh.tokens)
        for lead in await run.call(self.leads):
            if tokens := await self._unless_retreading() if lead is fresh else lead.tokens:
                yield lead, await self._complete(run, tokens)
        if told := await self._inform(afresh=True):
            yield told
        for draw in range(_MOST_SAMPLES):
            seed = derive_seed(run.settings.seed, self._state["round"], draw)
            options = {"temperature": temperature_of(run.settings), "seed": seed}
            yield fresh, await self._complete(run, fresh.tokens, **options)

    async def _unless_retreading(self) -> list[Token]:
        """Begins a restart, and returns nothing if its answer begins as an earlier one did."""
        run, given = self._run, self._fresh.tokens
        text = await self._complete(_limited(run, len(given) + _TOKENS_OF_A_TRIAL), given)
        begun = text.text[slice(*self._form.region(run, text.text) or (0, 0))].strip()
        if text.finish_reason == "length" and any(
            begun and played["answer"].startswith(begun) for played in self._all
        ):
            self._passed_over.append(self._fresh.key)
            return []
        return text.received

    async def _inform(self, *, afresh: bool = False) -> tuple[Lead, Transcript] | None:
        """Writes a reply with the message in sight, unless that says nothing or does not fit."""
        latest, is_pointed = self._latest, bool(self._latest.spans) and not afresh
        if afresh and self._shown and not latest.spans:  # that has just been written
            return None
        if not (informed := await self._run.call(self._informed)):
            return None
        self._shown = latest.message
        if self._form.calls_tools and not latest.choices.region:  # words may be mended as words
            start, *_ = await self._form.starts(informed, is_greedy=True)
            lead = Lead("inform", [], _WEIGHT_OF_A_RESTART)
            return lead, await self._complete(informed, start.tokens, start.is_constrained)
        tokens = await self._mended(informed) if is_pointed else self._fresh.tokens
        lead = Lead("inform", tokens, _WEIGHT_OF_A_RESTART, is_pointed)
        return lead, await self._complete(informed, tokens)

    def _informed(self) -> RecRollRun | None:
        """Returns a run in which the user has answered the last reply with the message."""
        run, latest = self._run, self._latest
        if not findings([latest.round]):
            return None
        reply = latest.choices.text.token_ids
        prompt = followed_up(run, reply, _REQUEST.format(fit(run, latest.message, keep_end=True)))
        if (room := run.tokenizer.context_window - len(prompt)) <= len(reply):
            return None
        return _limited(replace(run, task={**run.task, "token_ids": prompt}), room)

    async def _mended(self, informed: RecRollRun) -> list[Token]:
        """Has the model write the faulty part again, and forks there if it writes the same."""
        old, span = self._latest.choices, self._latest.spans[0]
        places = old.places(span)
        brief = _limited(informed, places.stop)
        text = await self._complete(brief, old.text.tokens[: places.start])
        forks = []
        if text.token_ids[: places.stop - 1] == old.text.token_ids[: places.stop - 1]:
            again = Transcript(brief.tokenizer, text.context, max_tokens=0)
            replayed(again, [*text.received, *old.text.received[len(text.received) :]])
            forks = within(Choices(self._run, again), span)
        return max(forks, key=lambda one: one[0])[1].tokens if forks else text.received

    async def _complete(
        self, run: RecRollRun, tokens: Sequence[Token], in_form: bool = True, **options: Any
    ) -> Transcript:
        start, label = Start(tokens, is_constrained=in_form), round_label(self._state)
        text = await self._form.write(run, start, label, ranks=WIDE_RANKS, **options)
        self.spent += max(0, len(text.tokens) - len(tokens)) + bool(tokens) + text.discarded
        return text


def _limited(run: RecRollRun, tokens: int) -> RecRollRun:
    limit = min(tokens, run.settings.max_new_tokens)
    return replace(run, settings=changed(run.settings, {"max_new_tokens": limit}))
