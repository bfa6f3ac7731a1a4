"""Tells a guessed value from a given one, and whether the user named what a call would change."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import regex
from langchain_core.messages import AnyMessage, ToolCall

from ...nodes.formats.leaves import Leaf
from ...nodes.sources.evidence import is_long
from ...nodes.sources.ids import is_invented, is_named_as_an_id, must_be_asked_for
from ...nodes.sources.index import Sources
from ...nodes.text.words import bare
from .arguments import Arguments
from .history import steps_in
from .records import Record, records_in
from .stack import AgentStep, Call, Stack, has_run, open_steps

Words = frozenset[str]

_NAME = regex.compile(r"(?<=[\w,] )\p{Lu}\p{Ll}{2,}")


class Targets:
    """Checks calls against a conversation. The `system` prompt counts as said by the user."""

    def __init__(
        self, messages: Sequence[AnyMessage], system: str, arguments: Arguments, stack: Stack
    ) -> None:
        self._messages, self._arguments, self._stack = messages, arguments, stack
        self._system = system
        # An earlier request may name something that this one does not mean.
        self._request = next((one.text for one in reversed(messages) if one.type == "human"), "")

    def guesses(self, call: ToolCall | Call) -> list[Leaf]:
        """Lists a call's strings and ids that neither the user nor a tool gave."""

        def is_a_guess(leaf: Leaf) -> bool:
            is_id = is_named_as_an_id(leaf)
            if is_id and not re.search(r"\d", str(leaf.value)):  # such as a title given as an id
                return not self._results.find(leaf.value)
            return (is_id or isinstance(leaf.value, str)) and not self._told.find(leaf.value)

        leaves = (leaf for leaf in self._arguments.leaves(call) if bare(str(leaf.value)))
        return [leaf for leaf in leaves if leaf.is_open and is_a_guess(leaf)]

    def is_a_failed_guess(self, call: Call) -> bool:
        """Tells whether the error quotes a guessed value. If not, it is a refusal or a timeout."""
        named = {leaf.pointer for leaf in self._arguments.named_in(call["error"], call)}
        return any(leaf.pointer in named for leaf in self.guesses(call))

    def has_a_made_up_id(self, call: ToolCall) -> bool:
        """Tells whether a graph with grounding would ask the user in place of this call."""
        described = [tool.args for tool in self._arguments.tools.values()]
        leaves = (leaf for leaf in self._arguments.leaves(call) if not leaf.is_left_alone)
        return any(must_be_asked_for(leaf, self._told, described) for leaf in leaves)

    def may_look_up(self, call: ToolCall) -> bool:
        """Allows a lookup without guesses, whose ids all belong to records that the user named."""
        given = Sources((self._system, self._request))
        ids = (a for a in self._arguments.leaves(call) if is_named_as_an_id(a))
        chosen = (leaf for leaf in ids if not given.find(leaf.value))
        return not self.guesses(call) and all(
            self._is_singled_out(a, [], frozenset()) for a in chosen
        )

    def are_named(self, call: ToolCall) -> bool:
        """Tells whether the request gives each value of a call, or singles out its record."""
        leaves, given = self._arguments.leaves(call), Sources((self._system, self._request))
        failed = [c for c in self._meant(open_steps(self._stack)) if c["name"] == call["name"]]
        wanted = [leaf for before in failed for leaf in self._arguments.leaves(before)]
        stated = _words(leaf.value for leaf in leaves if given.find(leaf.value))

        def is_named(leaf: Leaf) -> bool:
            earlier = [one.value for one in wanted if one.pointer == leaf.pointer]
            if given.find(leaf.value):
                return True
            if any(_holds(record, leaf) for record, _ in self._records):
                return self._is_singled_out(leaf, earlier, stated)
            # A converted value or a flag stays as the model first wrote it, and a text is composed.
            is_own = leaf.value in earlier or is_long(leaf.value)
            return is_own and not is_invented(leaf, self._told, [])

        def mends(before: Call) -> bool:
            """Requires that the rejected value is replaced by one that a lookup returned."""
            blamed = {one.pointer for one in self._arguments.named_in(before["error"], before)}
            replacing = (leaf for leaf in leaves if leaf.pointer in blamed)
            return any(_holds(record, leaf) for leaf in replacing for record, _ in self._records)

        # If the request has a name that nothing has matched, the record may be the wrong one.
        values = [
            leaf.value
            for one in (call, *(c for c, _ in self._successes()))
            for leaf in self._arguments.leaves(one)
        ]
        known = _words([*values, self._results.text])
        is_understood = bool(leaves) and _words(_NAME.findall(self._request)) <= known
        return (
            is_understood
            and all(map(is_named, leaves))
            and all(map(mends, filter(has_run, failed)))
        )

    def _is_singled_out(self, leaf: Leaf, replaced: Sequence[object], stated: Words) -> bool:
        """Tells whether the request describes a value's record better than any other of its kind.

        The request describes a record if it has one of the record's values, or the words of a
        `replaced` guess such as `team_lunch`. Words `stated` in other arguments do not count.
        """
        request = Sources((self._request,))
        asked = {w for w in _words([self._request]) - stated if len(w) > 2 or not w.isalpha()}
        calls = self._meant(self._stack["steps"])
        tried = {_words([a.value]) & asked for c in calls for a in self._arguments.leaves(c)}
        guessed = {_words([one]) & asked for one in replaced}

        def description(record: Record, lookup: Words) -> Words:
            said = (one for one in record.described if len(str(one)) > 2 and request.find(one))
            own = _words(record.described)
            found = _words(said).union(*(words for words in guessed if words <= own))
            if len(record.own) == 1:  # nothing but the value, so only the lookup tells what it is
                return (found | lookup) - stated
            # A list's filter, such as the day, fits the wrong record too.
            return found - lookup - stated if record.is_listed else found

        def fits(record: Record, lookup: Words) -> bool:
            """Refuses a partial match, such as the record Ada Berg for "Ada Reed"."""
            own, known = description(record, lookup), _words(record.described) | lookup
            return all(words <= known for words in tried if words & own or words in guessed)

        others = [pair for pair in self._records if not _holds(pair[0], leaf)]
        found = [pair for pair in self._records if _holds(pair[0], leaf) and description(*pair)]
        return any(fits(*pair) for pair in found) and all(
            description(*other) < description(*pair)
            for pair in found
            for other in others
            if other[0].kind == pair[0].kind
        )

    def _meant(self, steps: Sequence[AgentStep]) -> list[Call]:
        """Lists the calls that ran, and the model's own that was held back for a lookup."""
        first = next(step for step in self._stack["steps"] if step["rolled_back"])
        return [call for step in steps for call in step["calls"] if step is first or has_run(call)]

    @cached_property
    def _records(self) -> list[tuple[Record, Words]]:
        """Lists the records that tools returned, each with the request's words in its lookup."""
        asked = _words([self._request])
        return [
            (record._replace(kind=(call["name"], *record.kind)), by)
            for call, result in self._successes()
            if not self.guesses(call)  # a guessed id may be someone else's
            for by in [_words(leaf.value for leaf in self._arguments.leaves(call)) & asked]
            for record in records_in(result)
        ]

    @cached_property
    def _results(self) -> Sources:
        return Sources(tuple(result for _, result in self._successes()))

    @cached_property
    def _told(self) -> Sources:
        said = (one.text for one in self._messages if one.type in ("human", "system"))
        return Sources((self._system, *said, self._results.text))

    def _successes(self) -> Iterator[tuple[ToolCall, str]]:
        failed = {s["id"] for s in self._stack["steps"] if s["rolled_back"]}
        for message, calls in steps_in(self._messages):
            for call, result in calls if message.id not in failed else ():
                if result and result.status != "error":
                    yield call, result.text


def _holds(record: Record, leaf: Leaf) -> bool:
    """Finds a value in a record. An order and a customer may share a number, so its kind counts."""
    value, is_a_number = bare(str(leaf.value)), str(leaf.value).isdecimal()
    kind = bare(leaf.name).rpartition("id")[0] if is_a_number and is_named_as_an_id(leaf) else ""
    keys = (bare(key) for key, one in record.own.items() if bare(str(one)) == value)
    # A key such as `id` says nothing, and the tool's name then has to.
    return any(kind in (key if key[:-2].isalpha() else bare(str(record.kind))) for key in keys)


def _words(values: Iterable[object]) -> Words:
    return frozenset(w for one in values for w in re.findall(r"[^\W_]+", str(one).casefold()))
