"""The search in a turn with tools: first whether to call, and then the call's values.

A model commits to calling at its first token, before it has met the arguments. So the odds of that
token are multiplied by two more signs: how sure the model was of the call that it then wrote, and
how near the tool's description is to the request. Neither has a weight that was fitted.
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....llm_backends.auxiliary.embeddings import embed
from ...decoding.transcript import Transcript
from ...formats import Start
from ...prompt.instructions import callable_tools
from ...runtime.state import Update
from ...sources.evidence import is_long
from ...sources.ids import is_coined, question_instead
from ...sources.index import Sources
from ...voting.clusters import cosine
from ..state import Stem
from ..stems import label, make_draft, start_of, stem_of
from .constrained import ConstrainedSearch

# The most by which a tool's relevance multiplies or divides the odds of calling. The embedder knows
# nothing of the model or of other languages, so it only tips a close decision.
_RELEVANCE_ODDS = 4.0


class ToolCallSearch(ConstrainedSearch):
    name = "calling"

    def suits(self) -> bool:
        return self.form.calls_tools

    def among(self, starts: list[Start]) -> list[Start]:
        """Returns the call or the reply, or both if a verifier can choose between them."""
        if self._offers_both():
            return starts
        # A call is drafted if relevance could lift its probability above a half.
        calls = [s for s in starts if s.is_constrained and s.chance > 1 / (1 + _RELEVANCE_ODDS)]
        return super().among(calls if calls and self._reconsiders() else starts[:1])

    async def branch(self, stem: Stem) -> Update:
        """Writes the call, and then a reply if the call turns out invalid or the worse choice."""
        run = self.run
        path, evidence = await self.ground(stem, await self.write(stem, **self.sampling(stem)))
        drafts = [make_draft(stem, path, evidence)]
        if "floors" in run.steering:  # writing an untried call has already searched its forks
            return {"drafts": drafts}
        ranks = [stem["ranks"][0] + (self.settings.k if self.is_sampled else 1)]
        other = stem_of(run, ranks, Start(chance=1 - evidence.get("confidence", 0.0)))
        may_ask = evidence and not self._offers_both()
        words = await question_instead(run, path, label(other)) if may_ask else None
        if not words and (reply := await self._reply_instead(start_of(stem), path)):
            other = stem_of(run, ranks, reply)
            words = await self.write(other)
        if words:
            return {"drafts": [make_draft({**stem, "chance": 0.0}, path), make_draft(other, words)]}
        # Only a verifier can show that another call is better.
        forks = await self.forks(stem, path, evidence) if self.strategies.verifier else []
        return {"forks": forks, "drafts": drafts}

    def _offers_both(self) -> bool:
        return self.settings.k > 1 and not self.is_sampled and bool(self.strategies.verifier)

    def _reconsiders(self) -> bool:
        """Tells whether the search may overrule the model's first token on whether to call.

        Later turns are left to the model, since a follow-up need not resemble its tool. So is a
        format that it knows only from the prompt, as it is unsure of any call in that.
        """
        task, calls = self.run.task, self.run.chat.calls
        searches = self.settings.k > 1 and self.paths_start not in ("sampled", "beam")
        is_fair = task.get("is_first_turn", False) and calls.template_lists_tools
        return searches and is_fair and not self.strategies.verifier

    async def _reply_instead(self, call: Start, path: Transcript) -> Start | None:
        """Returns the start of a reply in words, if the call is invalid or the less likely."""
        run, chance, is_cut_off = self.run, call.chance, path.finish_reason == "length"
        if not (call.is_constrained and chance < 1):
            return None
        is_checked = not (is_cut_off or self._offers_both())
        if not (is_checked and await run.call(self.form.misfit, run, path.text)):
            if not self._reconsiders():
                return None
            if draft := self.form.read(run, path.text, is_cut_off):
                chance = await run.call(self._chance_of_calling, chance, draft, path.probs)
            if chance >= 0.5:
                return None
        starts = await self.form.starts(run, is_greedy=False)
        return next((replace(s, chance=1 - chance) for s in starts if not s.is_constrained), None)

    def _chance_of_calling(self, chance: float, draft: str, probs: Sequence[float]) -> float:
        """Updates the first token's `chance` by the drafted calls, their `probs` and tools."""
        calls, told = json.loads(draft), Sources((self.run.task["question"],))
        # A string that is composed, and not looked up, is unlikely in any one wording.
        values = _strings([call["arguments"] for call in calls])
        is_composed = any(is_long(text) or is_coined(text, told) for text in values)
        weight = chance * (1.0 if is_composed else math.prod(probs))
        if weight / _RELEVANCE_ODDS <= 1 - chance < weight * _RELEVANCE_ODDS:
            weight *= self._relevance({call["name"] for call in calls})
        return weight / (weight + 1 - chance)

    def _relevance(self, names: set[str]) -> float:
        """Reads the nearest tool's cosine with the request as a probability, and gives its odds."""
        tools = [
            f"{tool['name'].replace('_', ' ').replace('.', ' ')}: {tool['description']}"
            for tool in callable_tools(self.settings)
            if tool["name"] in names
        ]
        asked, *described = embed([self.run.task["question"], *tools], self.strategies.embeddings)
        nearness = max(cosine(asked, vector) for vector in described)
        least = 1 / (1 + _RELEVANCE_ODDS)
        nearness = min(max(nearness, least), 1 - least)
        return nearness / (1 - nearness)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
