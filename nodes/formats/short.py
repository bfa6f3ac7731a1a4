"""A short answer, such as a number or a name, extracted from reasoning by rule or by the model."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from ..decoding import thinking
from ..decoding.early_exit import reason
from ..decoding.generate import new_transcript, write
from ..decoding.transcript import FinishReason, Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from ..text import Span, equivalence, extraction
from ..text.reading import is_quoted
from ..text.words import WORDS_OF_A_PHRASE, word_count
from .base import Answer, AnswerFormat, Extractor, Reasoning, Start

# How far past `max_answer_tokens` an answer may run to finish its word or number.
_MAX_EXTRA_TOKENS = 16
_FINISHED_SUMS = re.compile(r"(?:[\d.,$ ()*/+\u00d7\u00f7-]++=)++ ?(-?\$?\d[^=*/+]*)")
_UNFINISHED_NUMBER = re.compile(r"\d[\d,./]{0,999}$")


class ShortAnswer(AnswerFormat):
    name = "short"
    has_parts = False
    follows_reasoning = is_voted_on = True

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        text = new_transcript(run, [], run.settings.token_limit).replay(start.tokens)
        await reason(run, text, label, **options)
        return text

    async def extract(self, run: Run[Any], reasoning: Reasoning) -> Answer:
        """Takes the answer by the user's extractor, else by their pattern, else by `extraction`."""
        settings, text, extractor = run.settings, reasoning.text, run.strategies.extractor
        if extractor and (answer := await _by_user(run, extractor, text)):
            return answer
        pattern = settings.answer_pattern
        span = await run.call(extraction.by_pattern, text, pattern) if pattern else None
        if span or settings.extraction == "rule":
            return _at(text, span or extraction.by_rule(text))
        reasoning = replace(reasoning, label={**reasoning.label, "part": "answer"})
        if settings.extraction == "template":
            return await _ask_as_published(run, reasoning)
        if answer := _marked(text, run.chat.close_thinking):
            return answer
        # Asked again, a model may give only the last row of a grid that was its whole reply.
        reply = text.rpartition(run.chat.close_thinking)[2].strip()
        grid, _ = _answer_lines(reply)
        if "\n" in grid and grid.split() == reply.split() and not reasoning.is_cut_off:
            return Answer(grid, _span_of(reply, text))
        # Asked again, a model only shortens such a quotation, or makes a quiz's letter of it.
        is_a_phrase = not reasoning.is_cut_off and word_count(text) <= WORDS_OF_A_PHRASE
        if is_a_phrase and is_quoted(run.task["question"], text):
            return Answer(extraction.undressed(text.strip()), _span_of(text.strip(), text))
        answer = await _ask_carefully(run, reasoning)
        if answer.text:
            return answer
        span = extraction.concluded(text, run.task["question"], is_cut_off=reasoning.is_cut_off)
        return Answer(
            extraction.undressed(_at(text, span).text),
            span,
            generated_tokens=answer.generated_tokens,
        )

    def same(self, first: str, second: str) -> bool:
        return equivalence.same_answer(first, second)

    def render(self, run: Run[Any], answer: str, written: str) -> tuple[str, str]:
        reasoning = written.strip()
        if reasoning in ("", answer):
            return answer, ""
        if run.settings.reply != "full":
            return answer, run.chat.without_thinking_tags(reasoning)
        return f"{reasoning}\n\n{run.settings.answer_template.strip()} {answer}", ""


def answer_room(run: Run[Any]) -> int:
    """Counts the tokens that `extract` needs after the reasoning."""
    template = run.tokenizer.encode(run.settings.answer_template)
    return len(thinking.closing(run, [])) + len(template) + run.settings.max_answer_tokens


def _at(text: str, span: Span | None) -> Answer:
    return Answer(text[slice(*span)] if span else "", span)


def _marked(text: str, close_thinking: str) -> Answer | None:
    """Takes a boxed or tagged answer, unless the model went on to something else."""
    thought = text.rfind(close_thinking)
    has_reply = thought >= 0 and extraction.has_substance(text[thought + len(close_thinking) :])
    span = extraction.marked(text, thought if has_reply else 0)
    if not span or extraction.is_taken_back(text, span[1]):
        return None
    answer, span = extraction.with_listed_boxes(text, span)
    return Answer(extraction.undressed(answer), span)


async def _by_user(run: Run[Any], extractor: Extractor, text: str) -> Answer | None:
    found = await run.call(extractor, text)
    if found is None:
        return None
    if not isinstance(found, str):
        raise ValueError(f"extractor must return text or None, not {found!r}.")
    return Answer(found.strip(), _span_of(found.strip(), text))


def _span_of(answer: str, text: str) -> Span:
    """Finds the answer's last occurrence, or gives the whole text if it has none."""
    start = text.rfind(answer)
    return (start, start + len(answer)) if start >= 0 else (0, len(text))


async def _ask_as_published(run: Run[Any], reasoning: Reasoning) -> Answer:
    """Appends the answer template to the reasoning, and takes one line of the reply."""
    after = [*reasoning.token_ids, *run.tokenizer.encode(run.settings.answer_template)]
    line = new_transcript(
        run,
        after,
        run.settings.max_answer_tokens,
        ends_before=lambda line: "stop" if "\n" in line.text.lstrip() else None,
    )
    await write(run, line.replay(reasoning.answer_start), reasoning.label)
    return Answer(line.text.strip(), written=line, generated_tokens=len(line.tokens))


async def _ask_carefully(run: Run[Any], reasoning: Reasoning) -> Answer:
    """Asks for the answer after closing any thought, and trims the reply to the answer itself."""
    ids, limit = list(reasoning.token_ids), run.settings.max_answer_tokens
    # The model would take half a number for the result.
    while reasoning.is_cut_off and ids and run.tokenizer.decode(ids[-1:]).strip().isdecimal():
        ids.pop()
    ids += thinking.closing(run, ids) + run.tokenizer.encode(run.settings.answer_template)
    room = run.tokenizer.context_window - len(run.task["token_ids"]) - len(ids)
    written = new_transcript(
        run, ids, min(limit + _MAX_EXTRA_TOKENS, room), ends_before=partial(_runs_past, limit)
    )

    def has_ended() -> bool:
        return "\n" in "".join(written.pieces[-1:]) and _answer_lines(written.text)[1]

    await write(run, written.replay(reasoning.answer_start), reasoning.label, pause=has_ended)
    text, _ = _answer_lines(written.text)
    if len(written.tokens) == written.max_tokens:
        text = _UNFINISHED_NUMBER.sub("", text)
    if marked := _marked(text, run.chat.close_thinking):
        text = marked.text
    text = extraction.trimmed(extraction.without_restatement(text.strip(), run.task["question"]))
    # The model first finished the step that it was on, or did all the work only now.
    if (reasoning.is_cut_off or text.count("=") > 1) and (worked := _FINISHED_SUMS.fullmatch(text)):
        text = worked[1]
    answer = extraction.undressed(text)
    span = _span_of(answer if answer in written.text else text, written.text)
    return Answer(answer, span, written, generated_tokens=len(written.tokens))


def _runs_past(limit: int, answer: Transcript) -> FinishReason | None:
    """Returns "length" if the answer is past `limit` and its last token starts a word."""
    starts_word = re.match(r"\s+[^\W\d]|\n", answer.pieces[-1])
    return "length" if len(answer.tokens) > limit and starts_word else None


def _answer_lines(text: str) -> tuple[str, bool]:
    """Gives the first line with substance, or the grid that it opens, and whether it has ended."""
    if text.lstrip().lower().startswith("<answer>"):  # its lines end where the tag closes
        return text.strip(), "</answer>" in text.lower()
    *lines, unfinished = text.split("\n")
    kept: list[str] = []
    for line in lines:
        if kept and _cell_count(line) != _cell_count(kept[0]):
            return "\n".join(kept), True
        if kept or extraction.has_substance(line):
            kept.append(line.strip())
            if not _cell_count(line):
                return kept[0], True
    if _cell_count(unfinished) if kept else extraction.has_substance(unfinished):
        kept.append(unfinished.strip())
    return "\n".join(kept), False


def _cell_count(line: str) -> int:
    """Counts a grid row's cells, or returns 0 if the line is no row of a grid."""
    cells = re.findall(r"-?\w+", line)
    is_row = re.fullmatch(r"[\w\s,|&\[\]\\-]+", line) and all(
        len(cell) == 1 or cell.lstrip("-").isdecimal() for cell in cells
    )
    return len(cells) if is_row and len(cells) > 1 else 0
