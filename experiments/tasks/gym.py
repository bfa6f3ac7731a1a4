"""Generates Reasoning Gym's tasks."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .gym_scorer import CHECKED_TASKS, score_answer
from .published import import_extra
from .task import Example, Task, fingerprint

PAPER_TASKS = ("sudoku", "rotate_matrix", "word_sorting")
_PAPER_SIZE = 60
_MAX_SIZE = 100_000
# A grid of ten by ten, with a token for each digit and each space.
_ANSWER_TOKENS = 208
_INSTRUCTION = (
    "Work the problem out. Then put the final answer, and nothing else, between <answer> and "
    "</answer>."
)


def gym_names() -> list[str]:
    return sorted(import_extra("reasoning_gym.factory").DATASETS)


def generate(name: str, count: int | None, spare: int, options: Mapping[str, object]) -> Task:
    """Generates `count` problems, and `spare` more for a few-shot prompt."""
    size = (count or _PAPER_SIZE) + spare
    if size > _MAX_SIZE:
        raise ValueError(f"{name} can have up to {_MAX_SIZE} problems, not {size}.")
    given = _read_options(name, {"seed": 0, **options})
    for part in [name, *(spec.name for spec in given.get("datasets") or [])]:
        if part not in CHECKED_TASKS:
            raise ValueError(
                f"Reasoning Gym's {part} is refused: its scorer is newer than this backtrail, "
                "and might run the model's answer as code."
            )
    try:
        problems = import_extra("reasoning_gym").create_dataset(name, size=size, **given)
        entries = list(problems)
    except (AssertionError, ValueError) as error:
        raise ValueError(f"Bad options for {name}: {error}.") from error
    examples = [_example(index, entry) for index, entry in enumerate(entries)]

    def score(answer: str, example: Example) -> float:
        entry = entries[example.id]
        kind = entry["metadata"]["source_dataset"] if name == "composite" else name
        return score_answer(problems, kind, entry, answer)

    return Task(
        name=name,
        metric="gym_score",
        _examples=examples,
        _source=fingerprint([name, repr(sorted(given.items())), examples[0].question]),
        _has_short_answers=True,
        _scorer=score,
        _settings={"system_prompt": _INSTRUCTION, "max_answer_tokens": _ANSWER_TOKENS},
    )


def _read_options(name: str, options: Mapping[str, object]) -> dict[str, Any]:
    """Converts options to the types of the task's config, since the command gives them as text."""
    _, config = import_extra("reasoning_gym.factory").DATASETS[name]
    types = {key: field.type for key, field in config.__dataclass_fields__.items() if key != "size"}
    values = {}
    for key, value in options.items():
        if key not in types:
            raise ValueError(f"{name} has no option {key!r}. It has {', '.join(types)}.")
        try:
            values[key] = TypeAdapter(types[key]).validate_python(value)
        except ValidationError as error:
            raise ValueError(f"Bad option {key}={value!r}: {error.errors()[0]['msg']}.") from None
    return values


def _example(index: int, entry: Mapping[str, Any]) -> Example:
    """Makes an example of a problem. Some have a scorer but no one gold answer."""
    answers = [] if entry["answer"] is None else [str(entry["answer"])]
    return Example(
        id=index,
        question=entry["question"].strip(),
        answers=answers,
        solution=f"<answer>{answers[0]}</answer>" if answers else None,
    )
