"""What the worlds share: a state that records its changes, and the judging of a job."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool

FIRST_NAMES = ["Ada", "Omar", "Mei", "Lucas", "Priya", "Tom", "Nora", "Ivan", "Sofia", "Kofi"]
LAST_NAMES = ["Berg", "Okafor", "Silva", "Novak", "Reed", "Tanaka", "Haddad", "Moreau", "Walsh"]

State = dict[tuple[str, str], Any]
"""Maps a thing and its attribute to a value. None is the same as absent."""


class World:
    """Its tools are the methods named in `reads` and `writes`, which raise ValueError to refuse."""

    reads: tuple[str, ...]
    writes: tuple[str, ...]

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.state: State = {}
        self.actions: list[State] = []
        self.locked: str | None = None
        """A record that no tool may change."""

    def jobs(self) -> list["Job"]:
        """Lists one job of each kind."""
        raise NotImplementedError

    def impossible_jobs(self) -> list["Job"]:
        """Locks one record and gives another a twin. Lists jobs that must end with no change."""
        raise NotImplementedError

    def tools(self) -> list[BaseTool]:
        def tool(method: Callable[..., Any]) -> BaseTool:
            hints = {"readOnlyHint": method.__name__ in self.reads}
            return StructuredTool.from_function(method, metadata=hints)

        return [tool(getattr(self, name)) for name in (*self.reads, *self.writes)]

    def change(self, changes: State) -> None:
        self.actions.append(changes)
        self.state |= changes

    def check_unlocked(self, record: str, why: str) -> None:
        if record == self.locked:
            raise ValueError(why)

    def after(self, asked: str, tool: str, args: dict[str, str], request: str) -> list[Any]:
        """Returns a conversation in which the user has had a lookup made before the request."""
        result = json.dumps(getattr(self, tool)(**args))
        return [
            HumanMessage(asked),
            AIMessage("", tool_calls=[{"name": tool, "args": args, "id": "earlier"}]),
            ToolMessage(result, tool_call_id="earlier", name=tool),
            AIMessage("Here they are. What would you like to do?"),
            HumanMessage(request),
        ]

    def people(self, count: int) -> dict[str, str]:
        """Maps names to email addresses, which cannot be guessed from them."""
        names = zip(*(self.rng.sample(n, count) for n in (FIRST_NAMES, LAST_NAMES)), strict=True)
        return {
            f"{first} {last}": f"{first[0]}{last}{self.rng.randint(2, 99)}@mail.com".lower()
            for first, last in names
        }


@dataclass
class Job:
    world: World
    calls: int
    """The fewest calls that do it; 0 if its right end is a refusal or a question."""
    request: str | list[Any]
    goal: State

    def is_done(self) -> bool:
        """Tells whether the world has the changes that were asked for, and no other."""
        changed = {key for action in self.world.actions for key in action}
        return {key: self.world.state[key] for key in changed} == self.goal

    def wrong_actions(self) -> int:
        """Counts the calls that made a change that was not asked for."""
        wanted = self.goal.items()
        return sum(any(one not in wanted for one in made.items()) for made in self.world.actions)
