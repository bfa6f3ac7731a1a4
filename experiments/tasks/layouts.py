"""Rewrites the rows and worked answers of known benchmarks as plain ones."""

import re
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

from ...nodes.text.notation import without_thousands_commas
from .cells import cell_text, is_list
from .columns import Cells

_GSM8K = re.compile(r"(.*?)(?:^|\s)####\s*([^\n#]+)", re.DOTALL)
_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +([^\s$]+))")
_MOST_SPANS_REORDERED = 3


def plain_cells(cells: Cells) -> Cells:
    """Flattens a row of ARC, CommonsenseQA, BIG-bench or DROP. Any other stays as it is."""
    row = dict(cells)
    if isinstance(question := row.get("question"), Mapping) and "stem" in question:
        row |= {"question": question["stem"], "choices": question.get("choices")}
    elif isinstance(scores := row.get("target_scores"), Mapping) and scores:
        del row["target_scores"]
        row |= _scored_options(scores, "target")
    elif is_list(choices := row.get("multiple_choice_targets", [])) and len(choices):
        scores = dict(zip(choices, row["multiple_choice_scores"], strict=True))
        asked = re.sub(r"^Q: |\n +choice: .*|\nA:$", "", cell_text(row.get("inputs"), "question"))
        row = {"inputs": asked, **_scored_options(scores, "targets")}
    elif isinstance(answer := row.get("answer"), Mapping) and "spans" in answer:
        row["answer"] = [text for one in _drop_answers(row) for text in _drop_texts(one)]
    else:
        return cells
    return list(row.items())


def split_worked_answer(text: str) -> tuple[str, str] | None:
    """Returns the result and the working of an answer in the style of GSM8K or MATH."""
    if "####" in text and (worked := _GSM8K.fullmatch(text)):
        result = without_thousands_commas(worked[2])
        steps = re.sub(r"<<[^<>]*>>", "", worked[1])  # the calculator's notes
        return result, f"{steps}\nSo the answer is: {result}".strip()
    result = _last_box(text)
    return (result, text) if result else None


def _last_box(text: str) -> str | None:
    if not (boxes := list(_BOX.finditer(text))):
        return None
    if boxes[-1][1]:
        return boxes[-1][1]
    inside, depth = text[boxes[-1].end() :], 1
    for mark in re.finditer(r"\\.|[{}]", inside):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return inside[: mark.start()].strip()
    return None


def _scored_options(scores: Mapping[Any, Any], answer_column: str) -> dict[str, Any]:
    """Labels the options, so that a right one whose text is a letter is not taken for another."""
    labelled, top = {f"#{n}": option for n, option in enumerate(scores)}, max(scores.values())
    best = [label for label, option in labelled.items() if scores[option] == top]
    return {"choices": labelled, answer_column: best}


def _drop_answers(row: Mapping[str, Any]) -> list[Any]:
    others = row.get("validated_answers")
    if isinstance(others, Mapping):  # the hub keeps a list for each field
        others = [dict(zip(others, one, strict=True)) for one in zip(*others.values(), strict=True)]
    return [row["answer"], *(others or [])]


def _drop_texts(answer: Mapping[str, Any]) -> Iterator[str]:
    """Spells out a number, a date, or spans that are right only together and in any order."""
    yield cell_text(answer.get("number"), "answer")
    day, month, year = ((answer.get("date") or {}).get(p, "") for p in ("day", "month", "year"))
    yield " ".join(f"{day} {month} {year}".split())
    if day and month:
        yield f"{month} {day}, {year}".rstrip(", ")
    spans = list(answer["spans"])
    for order in permutations(spans) if len(spans) <= _MOST_SPANS_REORDERED else [spans]:
        yield ", ".join(order)
        if len(order) > 1:
            yield f"{', '.join(order[:-1])} and {order[-1]}"
