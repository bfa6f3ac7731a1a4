"""Chooses an agent's next step: it rolls back, tries another way, goes further back or gives up."""

import os
import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.messages.ai import UsageMetadata, add_usage

from ...nodes.answers.formats.untried import Tried, Untried
from ...nodes.prompt.conversation import call_id
from ..chat import ChatReasoner
from . import stack as stacks
from .history import History, with_only
from .notes import with_note
from .running import is_the_tools_own
from .stack import Call, Outcome, Stack, Step, earlier, has, not_to_repeat, open_failures, plain

X = os.environ.get("X", "")
TRIES_AT_A_PLACE = 3

Ask = Callable[[ModelRequest[Any], Untried | None, bool], Awaitable[ModelResponse]]
"""Calls the model. The last argument says whether its reply may be streamed as it is written."""


@dataclass
class Stepping:
    """One execution of the agent's model node. It changes `stack` and `history` as it goes."""

    request: ModelRequest[Any]
    stack: Stack
    history: History
    ask_model: Ask
    judge: Callable[[ToolCall, ToolMessage], Awaitable[str | None]]
    read_only: Collection[str]
    max_rollbacks: int
    min_probability: float
    usage: UsageMetadata | None = None

    async def next_step(self) -> ModelResponse:
        """Returns the model's response, after the messages that change the history."""
        await self._record_results()
        response = None
        while not response and self._may_go_on():
            response = await self._attempt()
        response = response or await self._give_up()
        result = [
            one.model_copy(update={"usage_metadata": self.usage}) if one.type == "ai" else one
            for one in response.result
        ]
        return replace(response, result=[*self.history.updates, *result])

    async def _record_results(self) -> None:
        for message, results in self.history.new_steps(self.stack):
            calls = [await self._judged(c, results.get(c["id"] or "")) for c in message.tool_calls]
            self._push(str(message.id), calls, rolled_back=False)
        step = stacks.top(self.stack)
        is_failed = step and all(call["outcome"] == "failed" for call in step["calls"])
        if step and is_failed and self._may_go_on() and self.history.ends_with(step):
            self.history.take_out(step)

    async def _judged(self, call: ToolCall, result: ToolMessage | None) -> Call:
        if result is None or not is_the_tools_own(result):
            outcome = "refused" if result and result.status == "error" else "done"
            return {**self._call(call, outcome), "read_only": False}
        error = await self.judge(call, result)
        return self._call(call, "done" if error is None else "failed", error or "")

    def _may_go_on(self) -> bool:
        steps = self.stack["steps"]
        if self.stack["gave_up"] or any(has(step, "refused") for step in steps):
            return False
        return sum(step["rolled_back"] for step in steps) <= self.max_rollbacks

    async def _attempt(self) -> ModelResponse | None:
        """Returns a step to take, or else records a dead end."""
        tried = stacks.tried_here(self.stack)
        if len(tried) >= TRIES_AT_A_PLACE:
            return self._go_further_back()
        is_stuck = bool(open_failures(self.stack))
        if tried and is_stuck and self._can_search():
            return await self._likeliest_untried(tried) or self._go_further_back()
        notes = self._notes(tried)
        if "Q" in X and self._can_search():
            notes = [c for c in notes if c["outcome"] == "repeat"]
        response = await self._ask(notes, is_streamed=not (tried or is_stuck))
        calls = _message(response).tool_calls
        if fresh := self._without_repeats(response):
            if calls or not is_stuck or response.structured_response is not None:
                return fresh
            if not self._can_search() or "R" in X:
                self.stack["gave_up"] = True
                return None
        repeats = [self._call(call, "repeat") for call in calls]
        self._push(str(uuid.uuid4()), repeats, rolled_back=True)
        return None

    async def _likeliest_untried(self, tried: Sequence[Step]) -> ModelResponse | None:
        known = not_to_repeat(self.stack)
        names = [getattr(tool, "name", "") for tool in self.request.tools]
        floors = {name: self.min_probability for name in names if name not in self.read_only}
        wanted = Untried([Tried(c["name"], c["args"], c["error"]) for c in known], floors)
        notes = self._notes(tried)
        n = len(tried)
        orders = [notes]
        if "0" in X: orders = [[]]
        if "1" in X and n == 1: orders = [[], notes]
        for shown in orders:
            response = await self._ask(shown, wanted, tool_choice=self.request.tool_choice or "any")
            message = _message(response)
            probability = message.response_metadata.get("confidence", 0.0)
            if "V" in X: print("   ", self.request.messages[0].text[:30], len(shown), [(c["name"], c["args"]) for c in message.tool_calls], round(probability, 4), message.usage_metadata["output_tokens"], flush=True)
            if message.tool_calls and all(probability >= floors.get(c["name"], 0) for c in message.tool_calls):
                if fresh := self._without_repeats(response):
                    return fresh
        return None

    def _go_further_back(self) -> None:
        step = stacks.top(self.stack)
        if step and stacks.may_be_hidden(step) and self.history.ends_with(step) and open_failures(self.stack):
            self.history.take_out(step)
        else:
            self.stack["gave_up"] = True

    async def _give_up(self) -> ModelResponse:
        """Shows the model the real error, and lets it do anything but repeat a call."""
        self.stack["gave_up"] = True
        if not self.stack.get("restored"):
            for step in open_failures(self.stack)[:1]:
                self.history.put_back(step)
                self.stack["restored"] = True
        response = await self._ask([], is_streamed=True)
        if fresh := self._without_repeats(response):
            return fresh
        repeats = [self._call(call, "repeat") for call in _message(response).tool_calls]
        response = await self._ask(repeats, tool_choice="none")
        return self._without_repeats(response) or _with_calls(response, [])

    async def _ask(
        self,
        notes: Sequence[Call],
        wanted: Untried | None = None,
        *,
        is_streamed: bool = False,
        **options: Any,
    ) -> ModelResponse:
        request = self.request.override(messages=with_note(self.history.shown, notes), **options)
        response = await self.ask_model(request, wanted, is_streamed)
        if usage := _message(response).usage_metadata:
            self.usage = add_usage(self.usage, usage)
        return response

    def _notes(self, tried: Sequence[Step]) -> list[Call]:
        failed = [call for step in open_failures(self.stack) for call in step["calls"]]
        return failed + [c for step in tried for c in step["calls"] if c["outcome"] != "failed" and not earlier(c, failed)]

    def _without_repeats(self, response: ModelResponse) -> ModelResponse | None:
        """Drops the calls that repeat another. Returns None if all of them do."""
        calls, known, fresh = _message(response).tool_calls, not_to_repeat(self.stack), []
        for call in calls:
            if not earlier(call, known):
                fresh.append(call)
                known.append(self._call(call, "done"))
        if calls and not fresh:
            return None
        return response if fresh == calls else _with_calls(response, fresh)

    def _can_search(self) -> bool:
        return isinstance(self.request.model, ChatReasoner) and "N" not in X

    def _call(self, call: ToolCall, outcome: Outcome, error: str = "") -> Call:
        return Call(
            id=call["id"] or "",
            name=call["name"],
            args=plain(call["args"]),
            outcome=outcome,
            error=error,
            read_only=call["name"] in self.read_only,
        )

    def _push(self, id: str, calls: list[Call], *, rolled_back: bool) -> None:
        after = stacks.place(self.stack)
        step = Step(id=id, after=after, calls=calls, rolled_back=rolled_back, messages=[])
        self.stack["steps"].append(step)


def _message(response: ModelResponse) -> AIMessage:
    return next(one for one in response.result if isinstance(one, AIMessage))


def _with_calls(response: ModelResponse, calls: Sequence[ToolCall]) -> ModelResponse:
    own = _message(response)
    result = [with_only(own, calls) if one is own else one for one in response.result]
    return replace(response, result=result)
