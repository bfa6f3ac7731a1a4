"""Has the model ask for an argument that it could only make up, in place of making the call."""

from dataclasses import replace
from typing import Any

from ...llm_backends import Token
from ..decoding.generate import new_transcript, replayed, write
from ..decoding.transcript import Transcript, spelt
from ..formats import Start, format_of
from ..formats.constrained import unstopped
from ..formats.leaves import Leaf
from ..prompt.follow_up import with_a_note
from ..runtime.events import Label
from ..runtime.run import Run
from .ids import must_be_asked_for
from .index import sources_of

_NOTE = "Do not call a tool yet: the value of `{}` is unknown. Ask me for it in one short question."


async def question_instead(run: Run[Any], call: Transcript, label: Label) -> Transcript | None:
    """Returns the model's question, if a call holds a made-up id and the turn may be a reply."""
    form, settings = format_of(run.task), run.settings
    if settings.tool_choice != "auto" or settings.response_schema is not None:
        return None
    if not (names := await run.call(_made_up, run, call.text)):
        return None
    prompt = await run.call(with_a_note, run, _NOTE.format("` and `".join(names)))
    if len(prompt) + settings.max_new_tokens > run.tokenizer.context_window:
        return None
    told = replace(run, task={**run.task, "token_ids": prompt})
    starts: list[Start] = await form.starts(told, is_greedy=False)
    if not (words := [start for start in starts if not start.is_constrained]):
        return None
    said = new_transcript(told, [], settings.max_new_tokens, stop=run.chat.calls.markers[:1])
    await write(told, replayed(said, words[0].tokens), label)
    question = replayed(unstopped(run), [*_words_before(run, call), *said.tokens])
    question.finish_reason = said.finish_reason
    return question if said.text.strip() else None


def _words_before(run: Run[Any], call: Transcript) -> list[Token]:
    """Returns what the model said before its call, which may have been streamed."""
    end, _ = format_of(run.task).region(run, call.text) or (0, 0)
    if not (words := call.text[:end].rstrip()):
        return []
    return [Token(id, 1.0, 1.0) for id in spelt(run.tokenizer, f"{words}\n")]


def _made_up(run: Run[Any], text: str) -> list[str]:
    def is_made_up(leaf: Leaf) -> bool:
        if leaf.must_be_quoted:
            return leaf.lacks_its_quotation(sources_of(run.task))
        if run.settings.grounding == "off" or leaf.is_left_alone or run.steering.get("can_look_up"):
            return False
        return must_be_asked_for(leaf, sources_of(run.task), run.settings.tools)

    leaves = format_of(run.task).leaves(run, text) if format_of(run.task).calls_tools else []
    return list(dict.fromkeys(leaf.name for leaf in leaves if is_made_up(leaf)))
