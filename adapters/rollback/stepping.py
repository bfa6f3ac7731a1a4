"""Chooses an agent's next step: it rolls back, tries another way, goes further back or gives up."""

import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import ToolCall, ToolMessage

from .alternatives import likeliest_untried
from .asking import Asking, calls_to_run, message_of, with_calls
from .history import History
from .notes import with_note
from .repeats import without_repeats
from .running import is_the_tools_own
from .stack import (
    Call,
    Outcome,
    Stack,
    Step,
    has,
    is_overtaken,
    new_call,
    not_to_repeat,
    open_failures,
    push,
    top,
    tried_here,
)

NOTES_AT_A_PLACE = 3
"""How many steps a model that is only given notes may try after one history."""


@dataclass
class Stepping:
    """One execution of the agent's model node. It changes `stack` and `history` as it goes."""

    stack: Stack
    history: History
    model: Asking
    judge: Callable[[ToolCall, ToolMessage], Awaitable[str | None]]
    """Returns the error of a call that has failed."""
    read_only: Collection[str]
    max_rollbacks: int
    min_probability: float

    async def next_step(self) -> ModelResponse:
        """Returns the model's response, after the messages that change the history."""
        await self._record_results()
        self._roll_back_what_failed()
        response = None
        while not (response or self.stack["gave_up"]):
            response = await self._attempt()
        response = self.model.with_all_usage(response or await self._give_up())
        return replace(response, result=[*self.history.updates, *response.result])

    async def _record_results(self) -> None:
        for message, results in self.history.new_steps(self.stack):
            calls = [await self._judged(c, results.get(c["id"] or "")) for c in message.tool_calls]
            step = push(self.stack, str(message.id), calls)
            step["probability"] = message.response_metadata.get("confidence")
            if has(step, "refused"):  # any other way could be a way around that decision
                self.stack["gave_up"] = True

    async def _judged(self, call: ToolCall, result: ToolMessage | None) -> Call:
        if result is None or not is_the_tools_own(result):
            return new_call(call, "refused" if result and result.status == "error" else "done")
        error = await self.judge(call, result)
        outcome: Outcome = "done" if error is None else "failed"
        return new_call(call, outcome, error or "", read_only=call["name"] in self.read_only)

    def _roll_back_what_failed(self) -> None:
        step = top(self.stack)
        if step and has(step, "failed") and self.history.ends_with(step) and self._has_room():
            if has(step, "done"):
                step = self._split_off_failures(step)
            self.history.take_out(step)

    def _split_off_failures(self, step: Step) -> Step:
        """Makes a step of its own of the calls that failed beside others."""
        failed = [call for call in step["calls"] if call["outcome"] == "failed"]
        step["calls"] = [call for call in step["calls"] if call["outcome"] != "failed"]
        part = push(self.stack, f"{step['id']}-failed", failed)
        self.history.split(step, part)
        return part

    def _has_room(self) -> bool:
        """Tells whether one more step may be rolled back, and gives up if not."""
        spent = sum(step["rolled_back"] for step in self.stack["steps"])
        self.stack["gave_up"] |= spent >= self.max_rollbacks
        return not self.stack["gave_up"]

    async def _attempt(self) -> ModelResponse | None:
        """Returns a step to take, or else changes the stack so that the next attempt differs."""
        tried, is_stuck = tried_here(self.stack), bool(open_failures(self.stack))
        if tried and self.model.can_search:
            options = (self.read_only, self.min_probability)
            if found := await likeliest_untried(self.model, self.stack, self.history, *options):
                return self._fresh(found)
            if is_stuck:
                return self._go_further_back()
        if len(tried) >= NOTES_AT_A_PLACE:
            return self._go_further_back()
        # A note leads a small model astray where the search can keep it from the failed call.
        noted = tried if self.model.can_search else [*open_failures(self.stack), *tried]
        messages = with_note(self.history.shown, [call for s in noted for call in s["calls"]])
        response = await self.model.ask(messages, is_streamed=not (tried or is_stuck))
        calls = calls_to_run(response)
        if (calls or not is_stuck) and (fresh := self._fresh(response)):
            return fresh
        # It has repeated itself, or would end the turn with a failure that is out of sight.
        if not (calls or self.model.can_search):
            self.stack["gave_up"] = True
        elif self._has_room():
            repeats = [new_call(call, "repeat") for call in calls]
            push(self.stack, str(uuid.uuid4()), repeats)["rolled_back"] = True
        return None

    def _go_further_back(self) -> None:
        step = top(self.stack)
        may_go = step and all(call["read_only"] for call in step["calls"])
        is_needed = not all(is_overtaken(self.stack, one) for one in open_failures(self.stack))
        if not (step and may_go and is_needed and self.history.ends_with(step)):
            self.stack["gave_up"] = True
        elif self._has_room():
            self.history.take_out(step)

    async def _give_up(self) -> ModelResponse:
        """Shows the model the real errors, and lets it do anything but repeat a call."""
        for step in open_failures(self.stack):
            self.history.put_back(step)
        response = await self.model.ask(self.history.shown, is_streamed=True)
        if fresh := self._fresh(response):
            return fresh
        repeats = [new_call(call, "repeat") for call in calls_to_run(response)]
        response = await self.model.ask(with_note(self.history.shown, repeats), tool_choice="none")
        return self._fresh(response) or _stopped(response, repeats)

    def _fresh(self, response: ModelResponse) -> ModelResponse | None:
        """Drops the calls that repeat another. Returns None if all of them do."""
        calls = message_of(response).tool_calls
        fresh = without_repeats(calls, not_to_repeat(self.stack), self.model.request.tools)
        if fresh == calls:
            return response
        return with_calls(response, fresh) if fresh else None


def _stopped(response: ModelResponse, repeats: Sequence[Call]) -> ModelResponse:
    """Ends the turn of a model that calls even when it is told not to."""
    names = ", ".join(dict.fromkeys(call["name"] for call in repeats))
    text = f"The agent was stopped, as it would only repeat its call to {names}."
    message = message_of(with_calls(response, []))
    return ModelResponse([message.model_copy(update={"content": text})])
