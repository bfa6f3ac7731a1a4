"""Chooses an agent's next step.

The model goes its own way, with every error in sight, until it would stop on a failed guess. That
step is then rolled back to a lookup. After a rollback the agent may change only what the user has
named, since it would not have got that far alone.
"""

import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AnyMessage, ToolCall, ToolMessage

from .arguments import Arguments, not_to_repeat, without_repeats
from .history import as_not_done, new_steps, with_note, without
from .model_calls import ModelCaller, calls_to_run, likeliest_untried, message_of, with_calls
from .stack import (
    AgentStep,
    Call,
    Outcome,
    Stack,
    calls_in,
    has_run,
    is_a_change,
    new_call,
    open_steps,
    push,
)
from .targets import Targets
from .tool_calls import is_the_tools_own, may_have_acted


@dataclass
class StepChooser:
    """One execution of the agent's model node. It changes `stack` as it goes."""

    stack: Stack
    shown: Sequence[AnyMessage]
    """The request's messages, which other middleware may have trimmed."""
    model: ModelCaller
    arguments: Arguments
    targets: Targets
    judge: Callable[[ToolCall, ToolMessage], Awaitable[str | None]]
    """Returns the error of a call that has failed."""
    read_only: Collection[str]
    max_rollbacks: int
    min_probability: float

    async def record_results(self, messages: Sequence[AnyMessage]) -> None:
        for message, answered in new_steps(messages, self.stack):
            calls = [await self._judged(call, result) for call, result in answered]
            step = push(self.stack, str(message.id), calls)
            step["probability"] = message.response_metadata.get("vote_share")
            # Any other way could be a way around a person's decision.
            self.stack["gave_up"] |= any(call["outcome"] == "refused" for call in calls)

    async def next_step(self) -> ModelResponse:
        if not self._rolled_back() and (own := await self._own_step()):
            return own
        if self._has_a_failed_guess():
            self.stack["steps"][-1]["rolled_back"] = True
        while not self._must_give_up():
            if response := await self._attempt():
                return response
        return await self._give_up()

    async def _judged(self, call: ToolCall, result: ToolMessage | None) -> Call:
        if result is None or not is_the_tools_own(result):
            outcome: Outcome = "refused" if result and result.status == "error" else "done"
            return new_call(call, outcome, read_only=call["name"] in self.read_only)
        error = await self.judge(call, result)
        is_unknown = call["name"] not in self.read_only and may_have_acted(result)
        outcome = "done" if error is None else "unknown" if is_unknown else "failed"
        return new_call(call, outcome, error or "", read_only=call["name"] in self.read_only)

    async def _own_step(self) -> ModelResponse | None:
        """Returns what the agent would do alone, or None if a rollback should take its place."""
        may_roll_back, has_guessed = self._may_roll_back(), self._has_a_failed_guess()
        response = await self.model.ask(
            self.shown, {"can_look_up": may_roll_back}, is_streamed=not has_guessed
        )
        calls, fresh = calls_to_run(response), self._without_repeats(response)
        if has_guessed and not (fresh and calls):
            return None
        if repeats := [c for c in calls if not (fresh and c in calls_to_run(fresh))]:
            push(self.stack, str(uuid.uuid4()), [new_call(call, "repeat") for call in repeats])
        if not fresh:
            noted = with_note(self.shown, calls)
            again = self._without_repeats(await self.model.ask(noted))
            return again or await self._reply(noted)
        changes = [call for call in calls_to_run(fresh) if call["name"] not in self.read_only]
        would_ask = may_roll_back and self.model.is_grounded
        if would_ask and any(map(self.targets.has_a_made_up_id, changes)):
            return self._hold_back(changes, "unnamed")
        return fresh

    async def _attempt(self) -> ModelResponse | None:
        """Returns a step to take, or else changes the stack so that the next attempt differs."""
        view = without(self.shown, self._rolled_back())
        if not self.stack["steps"][-1]["rolled_back"]:
            response = await self.model.ask(view, {"can_look_up": True})
            if not calls_to_run(response):  # it must not reply with a part of the history hidden
                return self._hold_back([], "repeat")
        elif not (response := await self._alternative(view)):
            self.stack["gave_up"] = True
            return None
        if not (fresh := self._without_repeats(response)):
            return self._hold_back(calls_to_run(response), "repeat")
        if not all(map(self._is_safe, calls_to_run(fresh))):
            return self._hold_back(calls_to_run(fresh), "unnamed")
        return fresh

    async def _alternative(self, view: Sequence[AnyMessage]) -> ModelResponse | None:
        """Asks for an unused lookup, however unlikely, or for the change that the model wanted."""
        if not (failures := open_steps(self.stack)):
            return None
        since = calls_in(self.stack["steps"][self.stack["steps"].index(failures[0]) :])
        floors = dict.fromkeys({*self.read_only} - {call["name"] for call in since}, 0.0)
        if any(call["outcome"] == "done" for call in since):
            wanted = (call["name"] for call in calls_in(failures) if not call["read_only"])
            floors |= dict.fromkeys(wanted, self.min_probability)
        tried = [*not_to_repeat(self.stack, self.arguments), *(c for c in since if not has_run(c))]
        return await likeliest_untried(self.model, view, tried, floors) if floors else None

    async def _give_up(self) -> ModelResponse:
        """Has the model reply after the whole history, and an error for what was left undone."""
        self.stack["gave_up"] = True
        # The lookups that a rollback added are not part of the user's job.
        first, failures = self._rolled_back()[0], open_steps(self.stack)
        undone = [c for s in failures for c in s["calls"] if s is first or not c["read_only"]]
        ran = [call for call in calls_in(self.stack["steps"]) if has_run(call)]
        is_plain = ran and ran[-1]["outcome"] != "done" and all(map(has_run, undone))
        errors = [] if is_plain else as_not_done(undone[-1:], list(filter(is_a_change, ran)))
        messages = [*self.shown, *errors]
        # Without its tools in the prompt, a small model says that it has none.
        response = await self.model.ask(messages)
        return await self._reply(messages) if calls_to_run(response) else response

    async def _reply(self, messages: Sequence[AnyMessage]) -> ModelResponse:
        # `create_agent` overrides the choice of tool when it wants a structured reply.
        options: Any = (
            {"tools": []} if self.model.request.response_format else {"tool_choice": "none"}
        )
        response = await self.model.ask(messages, **options)
        if not (calls := calls_to_run(response)):
            return response
        names = ", ".join(dict.fromkeys(call["name"] for call in calls))
        text = f"The agent was stopped, as it would only make a call to {names} that may not run."
        message = message_of(with_calls(response, []))
        return ModelResponse([message.model_copy(update={"content": text})])

    def _has_a_failed_guess(self) -> bool:
        """Tells whether the last step may be rolled back: each call is a failed guess or lookup."""
        calls = calls_in(self.stack["steps"][-1:])
        return (
            bool(calls)
            and self._may_roll_back()
            and all(call["outcome"] == "failed" for call in calls)
            and all(call["read_only"] or self.targets.is_a_failed_guess(call) for call in calls)
        )

    def _must_give_up(self) -> bool:
        last = self.stack["steps"][-1]
        has_an_error = any(call["outcome"] != "done" for call in last["calls"])
        is_spent = len(self._rolled_back()) > self.max_rollbacks
        return self.stack["gave_up"] or is_spent or (has_an_error and not last["rolled_back"])

    def _may_roll_back(self) -> bool:
        has_room = len(self._rolled_back()) < self.max_rollbacks and not self.stack["gave_up"]
        return has_room and self.model.can_search and bool(self.read_only)

    def _is_safe(self, call: ToolCall) -> bool:
        if call["name"] not in self.read_only:
            return self.targets.are_named(call)
        # A lookup that failed on the user's own value can only have been of the wrong tool.
        failures = calls_in(open_steps(self.stack))
        refused = [one for one in failures if one["read_only"] and not self.targets.guesses(one)]
        values = [leaf.value for one in refused for leaf in self.arguments.leaves(one)]
        is_the_same = any(leaf.value in values for leaf in self.arguments.leaves(call))
        is_of_use = is_the_same or refused != failures or not failures
        return is_of_use and self.targets.may_look_up(call)

    def _rolled_back(self) -> list[AgentStep]:
        return [step for step in self.stack["steps"] if step["rolled_back"]]

    def _hold_back(self, calls: Sequence[ToolCall], why: Outcome) -> None:
        held = [new_call(call, why, read_only=call["name"] in self.read_only) for call in calls]
        push(self.stack, str(uuid.uuid4()), held, rolled_back=True)

    def _without_repeats(self, response: ModelResponse) -> ModelResponse | None:
        """Drops the calls that repeat another. Returns None if all of them do."""
        calls = message_of(response).tool_calls
        fresh = without_repeats(calls, not_to_repeat(self.stack, self.arguments), self.arguments)
        if fresh == calls:
            return response
        return with_calls(response, fresh) if fresh else None
