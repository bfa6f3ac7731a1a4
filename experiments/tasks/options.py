"""Finds a multiple-choice question's options, letters them, and finds the right ones."""

import ast
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any

from .columns import cell_text, is_blank, is_list
from .task import Example, fingerprint

LETTERS = "ABCDEFGHIJ"
_HUB_MMLU = {"question", "subject", "choices", "answer"}

_LISTS = re.compile(r"(answer)?(choices|options)|endings")
_ONE_OF_SEVERAL = re.compile(
    r"(|(?:answer)?(?:option|choice)s?|opt?|ending|sol|ans|answer|alternative)([a-z]|\d\d?)"
)
_WRONG = re.compile(r"distractors?\d*|(incorrect|wrong)(answer|option|choice)s?\d*")
_LOOKS_LIKE_OPTIONS = re.compile(
    rf"(?!is|num).*((?<!ad)option(?!al)|choice).*|alternatives|candidates|{_WRONG.pattern}"
)
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s+(?=['"]))?""")
_LABEL = r"\(?{} ?[).:]"
_OWN_LETTERS = [re.compile(f"(?:{_LABEL.format(letter)})+", re.IGNORECASE) for letter in LETTERS]


@dataclass(frozen=True)
class Options:
    """One question's options, with the file's own names for them."""

    texts: list[str]
    labels: Sequence[str] = ()
    """Given beside each option, as in ARC. A gold answer is then one of these."""
    column_labels: Sequence[str] = ()
    """The ends of their columns' names, such as the 1 of `option1`."""

    def named_by(self, gold: str, first_number: int | None) -> int | None:
        """Finds the option that `gold` names. With `first_number`, a number is a position."""
        if gold in self.labels:
            return self.labels.index(gold)
        if first_number is not None and _is_position(gold):
            index = int(gold) - first_number
            return index if 0 <= index < len(self.texts) else None
        letters = list(LETTERS[: len(self.texts)])
        lettered = [f"{letter}) {text}" for letter, text in zip(letters, self.texts, strict=False)]
        readings = (
            (gold.strip("().").upper(), letters),
            (gold, self.texts),
            (gold.casefold(), [text.casefold() for text in self.texts]),
            (re.sub(r"^\(?(\w)[).:] *", r"\1) ", gold), lettered),
        )
        return next((names.index(name) for name, names in readings if name in names), None)


def first_number(rows: Sequence[tuple[str, Options]], column_keys: set[str]) -> int | None:
    """Tells whether a file's gold answers count the options from 0 or 1, or None if they do not.

    One row cannot say, as 2 may be an option's text, the second option or the third.
    """
    if not (rows and all(_is_position(gold) for gold, _ in rows)):
        return None
    has_index = "answer" not in column_keys and bool(column_keys & {"answerindex", "answeridx"})
    if has_index or column_keys >= _HUB_MMLU:
        return 0 if all(int(gold) < len(options.texts) for gold, options in rows) else None
    if all(gold in options.texts for gold, options in rows):
        return None
    if any(int(gold) == 0 for gold, _ in rows):
        return 0
    if (label := next(iter(rows[0][1].column_labels), "")).isdigit():
        return int(label)
    return 1 if any(int(gold) == len(options.texts) for gold, options in rows) else None


def with_options(example: Example, options: Options, first_number: int | None) -> Example:
    """Adds the options to the question. Either the letter or the option's text is then right."""
    found = [options.named_by(gold, first_number) for gold in example.answers]
    if found and found[0] is None:
        gold = example.answers[0]
        advice = " A position needs a column answer_index, from 0." * _is_position(gold)
        raise ValueError(f"the answer {gold[:40]!r} is neither an option nor its letter.{advice}")
    right = [index for index in found if index is not None]
    if len(options.texts) > len(LETTERS):  # the metrics know no later letter
        lines = [f"- {text}" for text in options.texts]
        answers = [options.texts[index] for index in right]
    else:
        letters = LETTERS[: len(options.texts)]
        lines = [f"{letter}) {text}" for letter, text in zip(letters, options.texts, strict=True)]
        # Text that is itself a letter would make two letters right.
        texts = [options.texts[i] for i in right if options.texts[i].upper() not in ("", *letters)]
        answers = [*(letters[index] for index in right), *texts]
    question = "\n".join([example.question, *lines])
    return replace(example, question=question, answers=list(dict.fromkeys(answers)))


def _is_position(gold: str) -> bool:
    return re.fullmatch(r"[0-9]{1,3}", gold) is not None


def find_options(spare: Mapping[str, Any], gold: str) -> Options | None:
    """Finds a question's options among `spare`: its other cells, by their columns' keys."""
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


def looks_like_options(name: str, value: Any) -> bool:
    is_empty = not len(value) if is_list(value) else is_blank(value)
    return not is_empty and _LOOKS_LIKE_OPTIONS.fullmatch(name) is not None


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
