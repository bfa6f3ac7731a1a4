"""A fork that the user asks for: which tokens could stand at a place, and how to go on there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from typing_extensions import TypedDict

from ...llm_backends import Token
from ...llm_backends.protocol import Grammar, Request, check_token_ids
from ..decoding.transcript import Transcript, spelt
from ..formats import JsonValue, Start, format_of
from ..formats.labels import Labels
from ..runtime.run import Run
from ..runtime.state import PreparedTask
from ..voting.self_check import check_room


class NextToken(TypedDict):
    text: str
    token_id: int
    prob: float
    path: int | None
    """The index of a path or round that has taken it there."""


@dataclass(frozen=True)
class Place:
    """The point after the first `position` tokens of `source`, which follows the run's prompt."""

    run: Run[Any]
    source: Sequence[Token]
    position: int
    tried: Sequence[Sequence[int]]
    """The ids of each path or round, with its prompt, and with an end token if it ended."""

    @cached_property
    def kept(self) -> list[Token]:
        return list(self.source[: self.position])

    @cached_property
    def context(self) -> list[int]:
        return [*self.run.task["token_ids"], *(token.id for token in self.kept)]

    async def alternatives(self, count: int) -> list[NextToken]:
        """Lists the likeliest tokens here, among those that the answer's form allows."""
        if isinstance(format_of(self.run.task), Labels):
            probs, labels = dict[int, float](), await self._labels()
            for label in (one for one in labels if one.tokens[self.position :]):
                id = label.tokens[self.position].id
                probs[id] = probs.get(id, 0.0) + label.chance / (sum(s.chance for s in labels) or 1)
            ranked = sorted(probs.items(), key=lambda pair: -pair[1])[:count]
        else:
            step = await self._step(self.context, await self._grammar(self.kept), count)
            ranked = [(token.id, token.prob) for token in step.alternatives if token.prob]
        decode, last = self.run.tokenizer.decode, self.context[-1:]
        return [
            NextToken(
                text=decode([*last, id])[len(decode(last)) :] or decode([id]),
                token_id=id,
                prob=prob,
                path=self._taken_by([id]),
            )
            for id, prob in ranked
        ]

    async def start(self, text: str | int | None) -> Start:
        """Returns the kept tokens and then `text`, or else the likeliest token that is untried."""
        run, form = self.run, format_of(self.run.task)
        ids = await self._untried() if text is None else self._ids_of(text)
        if isinstance(form, Labels):
            return await self._label_with(ids)
        if not (self.kept or ids):
            return (await form.starts(run, is_greedy=True))[0]
        with_room(run, self.position + len(ids), 1)  # refuses a long text before it is scored
        grammar = await self._grammar([*self.kept, *(Token(id, 1.0, 1.0) for id in ids)])
        tokens = await run.score(self.context, ids) if ids else []
        if grammar:
            tokens = await self._under(grammar, tokens)
        # A turn with tools first decides between a call and words.
        starts = await form.starts(run, is_greedy=False)
        alike = (start.chance for start in starts if start.is_constrained == bool(grammar))
        return Start([*self.kept, *tokens], next(alike, 0.0), is_constrained=bool(grammar))

    def _taken_by(self, ids: Sequence[int]) -> int | None:
        """Finds a path or round that goes on with `ids` here. All end tokens count as one."""
        ends = self.run.tokenizer.end_ids
        begun = [*self.context, *(min(ends) if id in ends else id for id in ids)]
        return next((i for i, one in enumerate(self.tried) if one[: len(begun)] == begun), None)

    async def _untried(self) -> list[int]:
        size = len(self.context)
        taken = {ids[size] for ids in self.tried if ids[size:] and ids[:size] == self.context}
        for token in await self.alternatives(len(taken) + len(self.run.tokenizer.end_ids) + 1):
            if token["path"] is None:
                return [token["token_id"]]
        raise ValueError("Every token that the model could write there has been tried.")

    def _ids_of(self, text: str | int) -> list[int]:
        tokenizer = self.run.tokenizer
        if not isinstance(text, str):
            check_token_ids([text], tokenizer, "text")
            return [text]
        if text and self._spelled(self.kept).boundaries[-1] < self.position:
            raise ValueError("That position is inside a character of several tokens.")
        return spelt(tokenizer, text) if text else []

    def _spelled(self, tokens: Sequence[Token]) -> Transcript:
        return Transcript.finished(self.run.tokenizer, self.run.task["token_ids"], tokens)

    async def _labels(self) -> list[Start]:
        """Lists the labels that begin with the kept tokens, likeliest first."""
        starts = await format_of(self.run.task).starts(self.run, is_greedy=False)
        kept = [token.id for token in self.kept]
        return [one for one in starts if [t.id for t in one.tokens[: self.position]] == kept]

    async def _label_with(self, ids: Sequence[int]) -> Start:
        """Returns the label that is spelt so, or else the likeliest that begins so."""
        begun = self._spelled([*self.kept, *(Token(id, 1.0, 1.0) for id in ids)]).text.strip()
        labels = {self._spelled(one.tokens).text.strip(): one for one in await self._labels()}
        if found := labels.get(begun) or next(
            (one for text, one in labels.items() if text.startswith(begun)), None
        ):
            return found
        raise ValueError(f"No label begins with {begun!r:.200}.")

    async def _grammar(self, begun: Sequence[Token]) -> Grammar | None:
        """Returns the grammar that holds after `begun`; none for words, also before a call."""
        run, form = self.run, format_of(self.run.task)
        if not isinstance(form, JsonValue):
            return None
        text, source = self._spelled(begun), self._spelled(self.source)
        # Too little of a call may be kept to be known for one.
        region = await run.call(form.region, run, source.text)
        is_inside = region and region[0] < source.offset_of(self.position)
        must_call = form.calls_tools and run.settings.tool_choice != "auto"
        if is_inside or must_call or await run.call(form.region, run, text.text):
            return await form.grammar_of(run, source if is_inside else text)
        return None

    async def _under(self, grammar: Grammar, tokens: Sequence[Token]) -> list[Token]:
        """Renormalises scored tokens as the grammar does, and refuses those that it forbids."""
        context, found, ends = list(self.context), [], self.run.tokenizer.end_ids
        try:
            for token in tokens:
                if len(context) >= grammar.start:
                    step = await self._step(context, grammar, 1)
                    prob = min(1.0, token.prob / step.allowed) if step.allowed else 0.0
                    token = step if step.id == token.id else Token(token.id, prob, step.gap)
                found.append(replace(token, alternatives=()))
                context.append(token.id)
            if context[-1] not in ends:
                await self._step(context, grammar, 1)
        except ValueError as error:
            text = self._spelled([*self.kept, *tokens]).text
            raise ValueError(f"The schema allows no answer that has {text[-80:]!r}.") from error
        return found

    async def _step(self, context: Sequence[int], grammar: Grammar | None, count: int) -> Token:
        ranks, found = range(1, min(count, self.run.tokenizer.vocab_size) + 1), list[Token]()
        request = Request(list(context), max_new_tokens=1, ranks=ranks, grammar=grammar)
        await self.run.decode(request, lambda token: found.append(token) or False)
        return found[0]


def tried_ids(run: Run[Any], ids: Sequence[int], finish_reason: str) -> list[int]:
    """Returns a path's or a round's entry in `Place.tried`."""
    end = sorted(run.tokenizer.end_ids)[:1] if finish_reason == "stop" else []
    return [*run.task["token_ids"], *ids, *end]


def with_room(run: Run[Any], begun: int, limit: int) -> PreparedTask:
    """Returns the task of a fork that starts with `begun` tokens.

    It may have `limit` tokens in all, or that many more if it starts at the limit.
    """
    window = run.tokenizer.context_window
    free = window - len(run.task["token_ids"])
    free -= check_room(run) if format_of(run.task).follows_reasoning else 0
    if begun >= free:
        raise ValueError(f"The fork leaves no room for an answer in a context window of {window}.")
    return {**run.task, "max_new_tokens": min(limit if begun < limit else begun + limit, free)}
