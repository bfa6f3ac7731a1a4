"""Lists a run's questions with each method's answer and picture, within a size that opens well."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .report import Report

MAX_ANSWERS = 20_000
MAX_PICTURE_CHARACTERS = 5_000_000
_QUESTION_CHARACTERS, _ANSWER_CHARACTERS = 400, 200


@dataclass(frozen=True)
class Answer:
    method: str
    answer: str
    score: float
    picture: str | None


@dataclass(frozen=True)
class Question:
    id: int
    text: str
    gold: str
    answers: list[Answer]


@dataclass(frozen=True)
class Listing:
    questions: list[Question]
    notes: list[str]


def list_questions(
    report: Report, draw: Callable[[Mapping[str, Any]], str], *, share: float
) -> Listing:
    """Lists the questions, using this `share` of the page's room for pictures."""
    table = report.run.to_pandas(metric=report.metric_key).fillna({"error": ""})
    ids = sorted(set(table.id))
    listed = ids[: max(1, MAX_ANSWERS // len(report.summary))]
    rows = list(table[table.id.isin(listed)].itertuples())
    answered = sorted((row for row in rows if not row.error), key=lambda row: (row.score, row.id))
    pictures, room = {}, share * MAX_PICTURE_CHARACTERS
    for row in answered:
        picture = draw(report.run.result(row.method, row.id))
        if (room := room - len(picture)) < 0:
            break
        pictures[row.method, row.id] = picture

    questions: dict[int, Question] = {}
    for row in rows:
        gold = _shortened(" | ".join(row.gold), _ANSWER_CHARACTERS)
        question = Question(row.id, _shortened(row.question, _QUESTION_CHARACTERS), gold, [])
        text = f"Failed with {row.error}" if row.error else row.answer or "(none)"
        picture = pictures.get((row.method, row.id))
        answer = Answer(row.method, _shortened(text, _ANSWER_CHARACTERS), row.score, picture)
        questions.setdefault(row.id, question).answers.append(answer)

    notes = ["Click an answer to see how it was reached."]
    if len(pictures) < len(answered):
        notes.append(
            f"There is room for {len(pictures):,} of {len(answered):,} pictures, lowest scores "
            "first. For any other, use show(results.result(method, id))."
        )
    if len(listed) < len(ids):
        notes.append(f"These are the first {len(listed):,} of {len(ids):,}. The CSV file has all.")
    return Listing([questions[id] for id in listed], notes)


def _shortened(text: str, limit: int) -> str:
    """Shortens a text by cutting out its middle, since a question follows its passage."""
    return text if len(text) <= limit else f"{text[: limit // 4]} … {text[-3 * limit // 4 :]}"
