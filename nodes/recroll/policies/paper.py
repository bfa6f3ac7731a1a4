"""The paper's policy: roll back, and put a summary or other feedback in place of the rest."""

from collections.abc import Sequence

from ....llm_backends.protocol import is_partial
from ...decoding.forks import forks_at
from ...runtime.state import Update
from ..attempt import view_attempt
from ..state import Round
from ..strategies import feedback_name
from ..trace.rollback import checked_rollback, roll_back
from ..trace.segments import trace_ids
from ..trace.summary import ask_for_summary, fit, removed_text, write_summary
from .base import Policy
from .tracebacks import built_in_traceback


class Summarising(Policy):
    name = "summarising"

    async def trace_back(self) -> Update:
        state, most = self.state, self.most_to_keep()
        if function := self.strategies.traceback:
            keep = checked_rollback(await self.run.call(function, view_attempt(state, None)), state)
        else:
            keep = await built_in_traceback(state, self.run, most)
        return {"rollback_to": min(keep, most)}

    async def feed_back(self, keep: int) -> Update:
        state, run, keep = self.state, self.run, min(keep, self.most_to_keep())
        name, verdict = feedback_name(self.settings), state["current"]["verdict"]
        message = verdict["message"].strip() if verdict and name != "summary" else ""
        if function := self.strategies.feedback:
            result, spent = await run.call(function, view_attempt(state, keep)), 0
        elif name == "second_token":
            result, spent = await self._second_token(keep), 1
        elif name == "verifier":
            result, spent = fit(run, message), 0
        else:
            result, spent = await self.summarise(keep, message)
        return roll_back(state, run, keep, result, spent)

    async def summarise(self, keep: int, message: str) -> tuple[str, int]:
        """Returns a summary of the removed text, and how many tokens the model generated for it."""
        state, run, name = self.state, self.run, feedback_name(self.settings)
        summary, spent = "", 0
        if chat_model := self.strategies.summariser:
            summary = await ask_for_summary(state, run, keep, chat_model, message)
        elif name != "carry_over":
            summary, spent = await write_summary(state, run, keep, message)
        summary = summary or fit(run, removed_text(state, keep), keep_end=True)
        # A small model's summary often ignores the message, so it also goes in as it is.
        if name == "informed_summary" and message not in summary:
            summary = f"{message}\n{summary}".strip()
        return fit(run, summary), spent

    def fallback(self, rounds: Sequence[Round], winner: Round) -> str:
        return next((played["summary"] for played in reversed(rounds) if played["summary"]), "")

    async def _second_token(self, keep: int) -> list[int]:
        """Returns SDLG's replacement: the second likeliest token, or the first if that was taken.

        A token that is only part of a character is passed over, since a segment holds whole ones.
        """
        trace, tokenizer = self.state["trace"], self.run.tokenizer
        context = self.run.task["token_ids"] + trace_ids(trace[:keep])
        ranks = range(1, len(tokenizer.end_ids) + 11)
        first, second, *others = await forks_at(self.run, context, [], [0], ranks)
        unwanted = {*trace_ids(trace[keep:])[:1], *tokenizer.end_ids}
        ids = [fork.token.id for fork in (second, first, *others)]
        return [id for id in ids if id not in unwanted and not is_partial(id, tokenizer)][:1]
