"""The search for code that the user's `execute` runs. Each result decides what is tried next."""

from collections.abc import Coroutine, Iterator
from itertools import repeat
from typing import Any, NamedTuple

from ...decoding.fork_search import fork_search
from ...decoding.forks import WIDE_RANKS, Fork, shared_length
from ...decoding.transcript import Transcript
from ...formats import Start
from ...formats.answer_forks import Choices, meaning_of
from ...runtime.state import Update
from ...shared.frontier import Frontier
from ..review import FIRST_WAVE
from ..state import Stem
from ..stems import make_draft, stem_of
from .code import CodeSearch


class _Try(NamedTuple):
    stem: Stem
    text: Transcript


class ExecutingSearch(CodeSearch):
    name = "executing"

    def suits(self) -> bool:
        return bool(self.strategies.execute) and super().suits()

    async def branch(self, stem: Stem) -> Update:
        """Tries the likeliest forks, up to `k` paths, for as long as one could change the vote."""
        run, executor, frontier = self.run, self.strategies.execute, Frontier(self.run)
        assert executor
        drafts, records = list[Any](), list[Any]()
        own = await self._try(stem)
        numbers = iter(range(2, self.room_for_forks + 2))

        def complete(fork: Fork) -> Coroutine[Any, Any, _Try]:
            # No coroutine itself, so that a wave is numbered in order, and not by its threads.
            begun = stem_of(run, [*stem["ranks"], next(numbers)], Start(fork.tokens, 1.0, True))
            # A fork of a fork is shown where it leaves the model's own reply.
            begun["valley"] = shared_length(begun["token_ids"], own.text.token_ids) + 2
            begun["reused_tokens"] = fork.place
            return self._try(begun)

        async def executed(tried: _Try) -> list[Fork]:
            text, draft = tried.text, make_draft(*tried)
            code, fault = self.form.read(run, text.text, text.finish_reason == "length"), None
            if code:
                meaning = await run.call(meaning_of, run, text.pieces, text.probs_with_end)
                draft["execution"] = await executor.execution(run, code, meaning, records)
                fault = draft["execution"]["error"]
            drafts.append(draft)
            records.append({**draft, "answer": code})
            choices, given = await run.call(Choices, run, text), len(tried.stem["token_ids"])
            return await run.call(frontier.add, choices, given, code, fault)

        def waves() -> Iterator[int]:
            while room := self.room_for_forks + 1 - len(drafts):
                # A verifier is asked later, and may reject all that has been found.
                scores = repeat(0.0 if self.strategies.verifier else None)
                if not (count := len(frontier.worth_trying(records, scores))):
                    return
                yield min(count, room, self.settings.wave_size or FIRST_WAVE)

        await fork_search(
            run,
            await executed(own),
            complete=complete,
            passes=lambda tried: False,  # only the vote can tell, once a wave has been run
            budget=waves(),
            rank=frontier.promise,
            expand=executed,
        )
        return {"drafts": drafts}

    async def _try(self, stem: Stem) -> _Try:
        return _Try(stem, await self.write(stem, ranks=WIDE_RANKS))
