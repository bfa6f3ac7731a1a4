"""Finds a multiple-choice question's options among its cells."""

import ast
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from .cells import cell_text, is_blank, is_list
from .options import LETTERS, Options
from .task import fingerprint

_LISTS = re.compile(r"(answer)?(choices|options)|endings")
_ONE_OF_SEVERAL = re.compile(
    r"(|(?:answer)?(?:option|choice)s?|opt?|ending|sol|ans|answer|alternative)([a-z]|\d\d?)"
)
_WRONG = re.compile(r"distractors?\d*|(incorrect|wrong)(answer|option|choice)s?\d*")
LOOKS_LIKE_OPTIONS = re.compile(
    rf"(?!is|num).*((?<!ad)option(?!al)|choice).*|alternatives|candidates|{_WRONG.pattern}"
)
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s+(?=['"]))?""")
_LABEL = r"\(?{} ?[).:]"
_OWN_LETTERS = [re.compile(f"(?:{_LABEL.format(letter)})+", re.IGNORECASE) for letter in LETTERS]


def find_options(spare: Mapping[str, Any], gold: str) -> Options | None:
    """Reads the options from the cells with no other role, which are given by their keys."""
    for name, value in spare.items():
        if _LISTS.fullmatch(name) and not is_blank(value):
            return _checked(*_from_one_cell(name, value))
    if labelled := _column_group(spare):
        options = _checked(list(labelled.values()), [])
        return options and replace(options, column_labels=list(labelled))
    wrong = [
        one
        for name, value in spare.items()
        if _WRONG.fullmatch(name) and (is_list(value) or name[-1].isdigit())
        for one in (value if is_list(value) else [value])
        if not is_blank(one)
    ]
    if not (wrong and gold):
        return None
    # In the file's order, the right one would always be first.
    mixed = sorted([gold, *wrong], key=lambda option: fingerprint([gold, str(option)]))
    return _checked(mixed, [gold if option is gold else "" for option in mixed])


def _checked(values: Sequence[Any], labels: Sequence[Any]) -> Options | None:
    texts = [cell_text(value, "option") for value in values]
    while texts and not texts[-1]:
        texts.pop()
    # AQuA's options carry their letters.
    found = [mark.match(text) for mark, text in zip(_OWN_LETTERS, texts, strict=False)]
    if len(found) == len(texts) and all(found):
        texts = [mark.string[mark.end() :].strip() for mark in found if mark]
    names = [cell_text(label, "label") for label in labels[: len(texts)]]
    return Options(texts, names) if len(texts) > 1 else None


def _from_one_cell(name: str, value: Any) -> tuple[list[Any], list[Any]]:
    """Returns the options and any labels of a list, an object, or a CSV file's text."""
    if isinstance(value, str):
        value = _parsed(name, value.strip())
    if isinstance(value, Mapping):
        if is_list(value.get("text")):
            return list(value["text"]), list(value.get("label", []))
        return list(value.values()), list(value)
    if not is_list(value):
        return [], []
    if all(isinstance(one, Mapping) and "text" in one for one in value):
        return [one["text"] for one in value], [one.get("label") for one in value]
    return list(value), []


def _parsed(name: str, text: str) -> Any:
    if text.startswith(("[", "{")):
        # pandas writes an array as `array([…], dtype=object)`, or with no commas.
        bare = re.sub(r"array\((?=\[)|(?<=\]),\s+dtype=[^)]{1,20}\)", "", text)
        try:
            return ast.literal_eval(_QUOTED.sub(lambda one: one[1] + "," * bool(one[2]), bare))
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            raise ValueError(f"its {name} are not a valid list: {text[:40]!r}.") from None
    lettered = re.split(rf"(?:^|[,;|]? |\n){_LABEL.format('[A-Ja-j]')}", text)
    if len(lettered) > 2 and not lettered[0]:
        return lettered[1:]
    return next((text.split(mark) for mark in "\n|;," if mark in text), text)


def _column_group(spare: Mapping[str, Any]) -> dict[str, Any]:
    """Finds columns such as A and B, `option_a` and `option_b`, or `choice0` and `choice1`."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in spare.items():
        if found := _ONE_OF_SEVERAL.fullmatch(name):
            groups[found[1]][found[2]] = value
    for prefix, group in groups.items():
        for labels in (ascii_lowercase, map(str, range(100)), map(str, range(1, 100))):
            order = list(labels)
            if order[0] in group and order[1] in group:
                # Without a prefix, a column such as `x` or `n` is something else.
                order = order if prefix else order[: len(LETTERS)]
                present = [label for label in order if label in group]
                if present != order[: len(present)]:
                    raise ValueError(f"its option columns skip one: {', '.join(present)}.")
                return {label: group[label] for label in present}
    return {}
