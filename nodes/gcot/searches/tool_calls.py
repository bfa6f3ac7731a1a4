"""The search in a turn with tools: first whether to call, and then the call's values."""

from dataclasses import replace

from ...decoding.transcript import Transcript
from ...formats import Start
from ...formats.untried import untried_of
from ...prompt.instructions import callable_tools
from ...runtime.state import Evidence, Update
from ...sources.clarify import question_instead
from ..state import Stem
from ..stems import label, make_draft, start_of, stem_of
from .constrained import Constrained
from .whether_to_call import chance_of_calling, is_worth_drafting


class Calling(Constrained):
    name = "calling"

    def suits(self) -> bool:
        return self.form.calls_tools

    def among(self, starts: list[Start]) -> list[Start]:
        """Returns the call or the reply, or both if a verifier can choose between them."""
        if self._offers_both():
            return starts
        calls = [one for one in starts if one.is_constrained and is_worth_drafting(one.chance)]
        return super().among(calls if calls and self._reconsiders() else starts[:1])

    async def with_forks(self, stem: Stem, path: Transcript, evidence: Evidence) -> Update:
        """Forks the call, or writes the reply if the call turns out invalid or the worse choice."""
        if untried_of(self.run.steering):  # writing the path has already searched its forks
            return {"drafts": [make_draft(stem, path, evidence)]}
        started = self.settings.k if self.paths_start == "sampled" else 1
        ranks, call = [stem["ranks"][0] + started], start_of(stem)
        other = stem_of(self.run, ranks, Start(chance=1 - evidence.get("confidence", 0.0)))
        may_ask = evidence and not self._offers_both()
        words = await question_instead(self.run, path, label(other)) if may_ask else None
        if not words and (reply := await self._reply_instead(call, path)):
            other = stem_of(self.run, ranks, reply)
            words = await self.write(other)
        if not words:
            return await super().with_forks(stem, path, evidence)
        return {"drafts": [make_draft({**stem, "chance": 0.0}, path), make_draft(other, words)]}

    def _offers_both(self) -> bool:
        searches = self.settings.k > 1 and self.paths_start != "sampled"
        return searches and bool(self.strategies.verifier)

    def _reconsiders(self) -> bool:
        """Tells whether the search may overrule the model's first token on whether to call.

        Later turns are left to the model, since a follow-up need not resemble its tool. So is a
        format that it knows only from the prompt, as it is unsure of any call in that.
        """
        searches = self.settings.k > 1 and self.paths_start not in ("sampled", "beam")
        is_fair = (
            self.run.task.get("is_first_turn", False) and self.run.chat.calls.template_lists_tools
        )
        return searches and is_fair and not self.strategies.verifier

    async def _reply_instead(self, call: Start, path: Transcript) -> Start | None:
        run, chance = self.run, call.chance
        is_cut_off = path.finish_reason == "length"
        if not (call.is_constrained and chance < 1):
            return None
        if not (is_cut_off or self._offers_both()) and await run.call(
            self.form.misfit, run, path.text
        ):
            starts = await self.form.starts(run, is_greedy=False)
            return next((start for start in starts if not start.is_constrained), None)
        if not self._reconsiders():
            return None
        if draft := self.form.read(run, path.text, is_cut_off):
            signs = (draft, path.probs, self.run.task["question"], callable_tools(self.settings))
            chance = await run.call(chance_of_calling, chance, *signs, self.strategies.embeddings)
        if chance >= 0.5:
            return None
        starts = await self.form.starts(run, is_greedy=False)
        return next((replace(s, chance=1 - chance) for s in starts if not s.is_constrained), None)
