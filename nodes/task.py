"""From a graph's input to the prompt's tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..llm_backends import Tokenizer
from ..llm_backends.protocol import check_token_ids
from .conversation import awaits_reply, to_turns
from .state import Task

NEW_QUESTION = "\nQ:"
# Beyond this, counting the tokens would itself take seconds.
MAX_CHARACTERS = 2_000_000

_PLAIN_LABELS = {"system": "", "user": "Q: ", "assistant": "A: "}


def read_task(state: Mapping[str, Any], tokenizer: Tokenizer) -> Task:
    kind = _input_kind(state)
    value = state[kind]
    stop: list[str] = []
    if kind == "prompt_ids":
        if not isinstance(value, list | tuple):
            raise ValueError(f"prompt_ids must be a list of integers, not {type(value).__name__}.")
        check_token_ids(value, tokenizer, "prompt_ids")
        question, ids = tokenizer.decode(value), list(value)
    elif kind == "prompt":
        question = _checked_text(value, "prompt")
        _check_size(len(question), tokenizer)
        ids = tokenizer.encode_prompt(question, verbatim=True)
    else:
        turns = to_turns(value) if kind == "messages" else [{"role": "user", "content": value}]
        question = _checked_text(turns[-1]["content"], "question")
        _check_size(sum(len(turn["content"]) for turn in turns), tokenizer)
        ids = tokenizer.encode_chat(turns)
        if ids is None:
            ids, stop = tokenizer.encode_prompt(_plain(turns), verbatim=False), [NEW_QUESTION]
    return Task(question=question, from_messages=kind == "messages", stop=stop, token_ids=ids)


def check_room(task: Task, tokenizer: Tokenizer, needed: int, settings_to_lower: str) -> None:
    length, window = len(task["token_ids"]), tokenizer.context_window
    if length >= window:
        raise ValueError(
            f"The prompt is too long: it has {length} tokens, "
            f"and the model's context window holds {window}."
        )
    if length + needed > window:
        raise ValueError(
            f"The prompt has {length} tokens and the run needs {needed} more, but the model's "
            f"context window holds {window}. Shorten the prompt, or lower {settings_to_lower}."
        )


def _input_kind(state: Mapping[str, Any]) -> str:
    present = [key for key in ("question", "prompt", "prompt_ids") if state.get(key) is not None]
    # A form sends the fields left blank as empty values.
    given = [key for key in present if not _is_blank(state[key])]
    # A conversation that has had its reply is only the thread's history.
    if awaits_reply(state.get("messages", [])):
        given.append("messages")
    if len(given) > 1:
        raise ValueError(f"Give only one input, not {' and '.join(given)}.")
    if given:
        return given[0]
    if present:
        raise ValueError(f"The {present[0]} is empty.")
    if state.get("messages"):
        raise ValueError("The messages must end with the user's question or a tool's result.")
    raise ValueError("There is no input: give question, messages, prompt or prompt_ids.")


def _is_blank(value: object) -> bool:
    return isinstance(value, str | list | tuple) and not value


def _checked_text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"The {name} must be text, not {type(value).__name__}.")
    if not value.strip():
        raise ValueError(f"The {name} is empty.")
    return value


def _check_size(characters: int, tokenizer: Tokenizer) -> None:
    if characters > MAX_CHARACTERS:
        raise ValueError(
            f"The prompt is too long: it has {characters} characters, and the limit is "
            f"{MAX_CHARACTERS}. The model's context window holds {tokenizer.context_window} tokens."
        )


def _plain(turns: Sequence[Mapping[str, str]]) -> str:
    return "".join(f"{_PLAIN_LABELS[turn['role']]}{turn['content']}\n" for turn in turns) + "A:"
