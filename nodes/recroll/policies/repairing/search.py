"""Writes replies until one has an answer that has not been rejected."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from .....llm_backends import Token
from ....answers.answer import Reasoning
from ....answers.choices import Choices, opening_of
from ....answers.formats import Start, format_of
from ....answers.votes import agreeing
from ....decoding.forks import WIDE_RANKS
from ....decoding.transcript import Transcript
from ....decoding.writing import derive_seed, replayed
from ....prompt.following_up import followed_up
from ....runtime.settings import changed
from ...state import Move, RecRollState, Reply, rejected_answers
from ...strategies import RecRollRun, temperature_of
from ...trace.summary import fit
from ...writing import round_label
from ..findings import findings
from .ranking import Lead, ranked_leads, within
from .replies import Played, stored

_MOST_FORKS, _MOST_SAMPLES = 8, 3
_WEIGHT_OF_A_RESTART = 0.5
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
        self._shown, self.spent = "", 0
        # The words before a block often commit the model to what was wrong in it.
        self._fresh = Lead("restart", opening_of(run), _WEIGHT_OF_A_RESTART)

    def leads(self) -> list[Lead]:
        stays = self._form.must_be_whole or bool(self._latest.named)
        return list(islice(ranked_leads(self._rounds, self._fresh, stays=stays), _MOST_FORKS))

    async def next_reply(self) -> Found | None:
        rejected, passed_over = rejected_answers(self._all), list[int]()
        async with aclosing(self._tries()) as tries:
            async for lead, text in tries:
                is_cut_off, label = text.finish_reason == "length", round_label(self._state)
                reasoning = Reasoning(text.text, text.token_ids, is_cut_off, label)
                answer = (await self._form.extract(self._run, reasoning)).text
                if answer and not agreeing(answer, rejected, self._form.same):
                    reply: Reply = {
                        **stored(text),
                        "given": len(lead.tokens),
                        "weight": lead.weight,
                        "was_pointed_at": lead.was_pointed_at,
                        "passed_over": passed_over,
                        "shown": self._shown,
                    }
                    return Found(lead.move, text, reply)
                passed_over.append(lead.key)
        return None

    async def _tries(self) -> AsyncGenerator[tuple[Lead, Transcript]]:
        run, fresh = self._run, self._fresh
        if informed := await run.call(self._informed):
            self._shown = self._latest.message
            tokens = await self._mended(informed) if self._latest.spans else fresh.tokens
            lead = Lead(
                "inform", tokens, _WEIGHT_OF_A_RESTART, was_pointed_at=bool(self._latest.spans)
            )
            yield lead, await self._complete(informed, tokens)
        if not self._latest.choices.region:  # a refusal, or words in place of a call
            yield fresh, await self._complete(run, fresh.tokens)
        for lead in await run.call(self.leads):
            yield lead, await self._complete(run, lead.tokens)
        for draw in range(_MOST_SAMPLES):
            seed = derive_seed(run.settings.seed, self._state["round"], draw)
            options = {"temperature": temperature_of(run.settings), "seed": seed}
            yield fresh, await self._complete(run, fresh.tokens, **options)

    def _informed(self) -> RecRollRun | None:
        """Returns a run in which the user has answered with the message, if it is time for that."""
        run, latest = self._run, self._latest
        shown = [played.reply["shown"] for played in self._rounds]
        wait = self._form.blind_repairs
        if not findings([latest.round]) or latest.message in shown or latest.named:
            return None
        if len(shown) <= wait or any(shown[-1 - wait :]):
            return None
        message = _REQUEST.format(fit(run, latest.message, keep_end=True))
        prompt = followed_up(run, latest.choices.text.token_ids, message)
        if len(prompt) + run.settings.max_new_tokens > run.tokenizer.context_window:
            return None
        return replace(run, task={**run.task, "token_ids": prompt})

    async def _mended(self, informed: RecRollRun) -> list[Token]:
        """Has the model write the faulty part again, and forks there if it writes the same."""
        old, span = self._latest.choices, self._latest.spans[0]
        places = old.places(span)
        limit = min(places.stop, informed.settings.max_new_tokens)
        brief = replace(informed, settings=changed(informed.settings, {"max_new_tokens": limit}))
        text = await self._complete(brief, old.text.tokens[: places.start])
        forks = []
        if text.token_ids[: places.stop - 1] == old.text.token_ids[: places.stop - 1]:
            again = Transcript(brief.tokenizer, text.context, max_tokens=0)
            replayed(again, [*text.received, *old.text.received[len(text.received) :]])
            forks = within(Choices(self._run, again), span)
        return max(forks, key=lambda one: one[0])[1].tokens if forks else text.received

    async def _complete(
        self, run: RecRollRun, tokens: Sequence[Token], **options: Any
    ) -> Transcript:
        start, label = Start(tokens, is_constrained=True), round_label(self._state)
        text = await self._form.write(run, start, label, ranks=WIDE_RANKS, **options)
        self.spent += max(0, len(text.tokens) - len(tokens)) + bool(tokens) + text.discarded
        return text
