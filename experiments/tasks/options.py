"""Lists a question's options under letters, and finds those that its gold answers name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .task import Example

LETTERS = "ABCDEFGHIJ"
_HUB_MMLU = {"question", "subject", "choices", "answer"}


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
