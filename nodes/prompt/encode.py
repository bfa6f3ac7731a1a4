"""Encodes a graph's input as the prompt's tokens, and further prompts that begin with them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage

from ...llm_backends import Tokenizer
from ...llm_backends.protocol import check_token_ids
from ...llm_backends.templates.chat_format import Turn
from ..decoding import thinking
from ..decoding.forks import shared_length
from ..decoding.transcript import spelt
from ..runtime.checks import stages_given
from ..runtime.run import Run
from ..runtime.settings import Shot
from ..runtime.state import TEXT_INPUTS, Origin, PreparedTask
from ..text import english
from ..text.words import FEW_WORDS
from .conversation import (
    as_text_turns,
    last_question,
    shapes,
    texts_told,
    thinking_switch,
    to_turns,
    uses_tools,
    warn_once,
    with_described_tools,
    with_stray_results_as_text,
    without_overruled_switches,
)
from .examples import nearest_examples
from .instructions import (
    callable_tools,
    label_request,
    named_format,
    with_instructions,
    with_passages,
)

# Beyond this, counting the tokens would itself take seconds.
MAX_CHARACTERS = 2_000_000
_MAX_REREAD_CHARACTERS = 500


def encode_turns(
    turns: Sequence[Any], tokenizer: Tokenizer, template_args: Mapping[str, object]
) -> tuple[list[int], list[str]]:
    """Returns the prompt's tokens, and the stop strings that its format needs."""
    ids = tokenizer.encode_chat(turns, **template_args)
    if ids is not None:
        return ids, []
    labels = getattr(tokenizer, "role_labels", english.PLAIN_ROLES)
    text = "".join(f"{labels[turn['role']]}{turn['content']}\n" for turn in turns)
    text += labels["assistant"].rstrip()
    user, assistant = (labels[role].rstrip() for role in ("user", "assistant"))
    stop = [f"\n{user}", f"\n\n{user}", f"\n{assistant}"]
    return tokenizer.encode_prompt(text, verbatim=False), stop


def encode_request(run: Run[Any], text: str) -> tuple[list[int], list[str]]:
    """Like `encode_turns`, for one message of our own that the model answers without thinking."""
    arguments = {**run.settings.template_args, "enable_thinking": False}
    ids, stop = encode_turns([{"role": "user", "content": text}], run.tokenizer, arguments)
    return ids + thinking.skipping(run, ids), stop


def question_asked(state: Mapping[str, Any]) -> str:
    """Returns the question, or "" after a tool. A brief follow-up comes with the one before it."""
    if (kind := _input_kind(state)) != "messages":
        return _checked_text(state[kind], kind) if kind == "question" else ""
    turns = to_turns(state["messages"])
    said = [turn["content"] for turn in turns if turn["role"] == "user"]
    if turns[-1]["role"] != "user":
        return ""
    return " ".join(said[-2:]) if len(said[-1].split()) <= FEW_WORDS else said[-1]


def examples_for(state: Mapping[str, Any], run: Run[Any]) -> tuple[Shot, ...]:
    """Returns the examples to show. They stay the same while an agent works on one question."""
    if not run.settings.examples or _input_kind(state) not in ("question", "messages"):
        return run.settings.examples
    question = question_asked(state) or last_question(to_turns(state["messages"]))
    return nearest_examples(question, run.settings, run.embeddings)


def encode_input(
    state: Mapping[str, Any],
    run: Run[Any],
    passages: list[str] | None,
    is_question: bool,
    shortened: Callable[[list[Turn]], list[Turn]] = list,
) -> tuple[PreparedTask, bool]:
    """Returns the task, and whether the template leaves it to the model to open its thinking.

    The task has no `answer_format` yet if only the model can tell it. The prompt holds the turns as
    `shortened` returns them, and the sources stay whole.
    """
    kind, tokenizer, settings = _input_kind(state), run.tokenizer, run.settings
    if callable_tools(settings) and (cause := run.chat.why_no_tools):
        raise ValueError(
            f"This model's chat template has a format for tool calls that backtrail cannot "
            f"reproduce: {cause}. Use another model, such as ibm-granite/granite-4.0-350m."
        )
    if kind in ("prompt", "prompt_ids"):
        if passages:
            raise ValueError(f"passages need question or messages, not {kind}.")
        passages = None  # a form sends an empty list
        if settings.system_prompt or settings.user_prompt or settings.examples:
            raise ValueError(
                f"user_prompt, system_prompt and examples need question or messages, not {kind}."
            )
        question, ids = encode_verbatim(kind, state[kind], tokenizer)
        stop, is_open, template_thinks = [], run.chat.is_thinking(question), False
        turns, shown = [], []
        told = [(text, Origin()) for text in run.steering.get("sources", [])]
        told = told or [(question, Origin(message=0))]
    else:
        given = state[kind]
        if kind == "question":
            given = [HumanMessage(_checked_text(given, "question"))]
        turns = to_turns(given)
        question = last_question(turns)
        shown = shortened(with_passages(turns, passages or [], is_question=is_question))
        ids, stop = _encode_conversation(shown, run)
        told = [
            *((text, Origin(passage=index)) for index, text in enumerate(passages or []) if text),
            *texts_told(given),
            *((text, Origin()) for text in (settings.system_prompt, settings.user_prompt) if text),
        ]
        is_open = thinking.ends_in_open_block(run, ids)
        template_thinks = thinking.is_left_to_the_model(run, ids, settings.template_args)
    task = PreparedTask(
        question=question,
        from_messages=kind == "messages",
        is_first_turn=[turn["role"] for turn in turns if turn["role"] != "system"] == ["user"],
        thinking=is_open,
        stop=stop,
        context=run.task["context"],
        tokenizer=tokenizer.fingerprint,
        token_ids=ids,
    )
    if (named := named_format(settings, stages_given(run.strategies))) or not turns:
        task["answer_format"] = named or "short"
    if run.steering:
        task["steering"] = run.steering
    if passages is not None:
        task["passages"] = passages
    if (sources := [text for text, _ in told]) != [question]:
        task["sources"] = sources
    if (origins := [origin for _, origin in told]) != [{"message": 0}]:
        task["origins"] = origins
    is_asked = turns and turns[-1]["role"] == "user" and not settings.tools
    if is_asked and task.get("answer_format") == "json" and settings.grounding == "prefer":
        task["before_schema"] = shared_length(ids, _encode_conversation(shown, run, "0")[0])
    if turns and settings.labels and settings.grounding == "prefer":
        request = label_request(dict(reversed(settings.descriptions.items())))
        # A list that leads stays in the KV cache, but the text after it must be read again.
        leads = len(shown[-1]["content"]) <= max(len(request), _MAX_REREAD_CHARACTERS)
        # A small model may copy the nearest example's label, so this prompt shows none.
        plain = replace(run, settings=settings.model_copy(update={"examples": ()}))
        task["reordered_ids"] = _encode_conversation(shown, plain, request, leads)[0]
    return task, template_thinks


def _encode_conversation(
    given: list[Turn], run: Run[Any], wanted: str = "", leads: bool = False
) -> tuple[list[int], list[str]]:
    """Encodes the conversation, changed as little as the chat template allows."""
    settings, tokenizer = run.settings, run.tokenizer
    # A thinking model would take its earlier thoughts for a part of its replies, and imitate that.
    as_text = as_text_turns(given, with_reasoning=not run.chat.template_knows_thinking)
    _checked_text("".join(turn["content"] for turn in as_text), "question")
    tools = list(settings.tools) if settings.tool_choice != "none" else []
    versions = [with_instructions(as_text, settings, wanted, leads)]
    size = sum(len(turn["content"]) for turn in versions[0]) + sum(len(str(t)) for t in tools)
    said = "\n".join(turn["content"] for turn in given if turn["role"] != "assistant")
    check_size(size, said, tokenizer, verbatim=False)
    switch = thinking_switch(settings.system_prompt, given)
    template_args = {**settings.template_args, **switch}
    own = with_instructions(with_stray_results_as_text(given), settings, wanted, leads)
    if tools and not (calls := run.chat.calls).template_lists_tools:
        warn_once(tokenizer.fingerprint)
        versions = [with_described_tools(one, tools, calls) for one in (own, *versions)]
    elif run.chat.tool_calls and (tools or uses_tools(given)):
        versions.insert(0, own)
        template_args = {**template_args, **({"tools": tools} if tools else {})}
    refusals = []
    for version in versions:
        for turns in shapes(without_overruled_switches(version, switch)):
            try:
                return encode_turns(turns, tokenizer, template_args)
            except ValueError as error:
                refusals.append(error)
    raise refusals[-1]


def encode_verbatim(kind: str, value: object, tokenizer: Tokenizer) -> tuple[str, list[int]]:
    if kind == "prompt":
        # White space is a prompt too: harnesses begin with a line break to score a whole text.
        is_space = isinstance(value, str) and value.isspace()
        text = str(value) if is_space else _checked_text(value, "prompt")
        check_size(len(text), text, tokenizer, verbatim=True)
        return text, tokenizer.encode_prompt(text, verbatim=True)
    if not isinstance(value, list | tuple):
        raise ValueError(f"prompt_ids must be a list of integers, not {type(value).__name__}.")
    check_token_ids(value, tokenizer, "prompt_ids")
    return tokenizer.decode(value), list(value)


def _checked_text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"The {name} must be text, not {type(value).__name__}.")
    if not value.strip():
        raise ValueError(f"The {name} is empty.")
    return value


def text_inputs(state: Mapping[str, Any]) -> list[str]:
    """Names the inputs other than messages that are filled in. A form sends the rest empty."""
    values = {key: state[key] for key in TEXT_INPUTS if state.get(key) is not None}
    return [key for key in values if not isinstance(values[key], str | list | tuple) or values[key]]


def check_one_input(given: Sequence[str]) -> None:
    if len(given) > 1:
        raise ValueError(f"Give only one input, not {' and '.join(given)}.")


def _input_kind(state: Mapping[str, Any]) -> str:
    # Beside another input, messages are a thread's history. The graph refuses both in one call.
    check_one_input(given := text_inputs(state))
    if given:
        return given[0]
    if (turns := to_turns(state.get("messages", []))) and turns[-1]["role"] != "assistant":
        return "messages"
    if present := [key for key in TEXT_INPUTS if state.get(key) is not None]:
        raise ValueError(f"The {present[0]} is empty.")
    if turns:
        raise ValueError("The messages must end with the user's question or a tool's result.")
    if state.get("messages"):
        raise ValueError("The question is empty.")
    raise ValueError("There is no input: give question, messages, prompt or prompt_ids.")


class PromptTooLongError(ValueError, ContextOverflowError):
    """The prompt leaves the model no room. LangChain's middleware knows it by its second base."""


def room_after(length: int, tokenizer: Tokenizer, advice: str = "") -> int:
    """Counts the tokens that can follow a prompt of `length`, and refuses one that leaves none."""
    if length >= (window := tokenizer.context_window):
        raise PromptTooLongError(
            f"The prompt is too long: it has {length} tokens, "
            f"and the model's context window holds {window}.{advice}"
        )
    return window - length


def check_size(characters: int, sure_part: str, tokenizer: Tokenizer, *, verbatim: bool) -> None:
    """Refuses a prompt that is far too long, without encoding all of it. It holds `sure_part`."""
    window = tokenizer.context_window
    if characters > MAX_CHARACTERS:
        raise PromptTooLongError(
            f"The prompt is too long: it has {characters} characters, and the limit is "
            f"{MAX_CHARACTERS}. The model's context window holds {window} tokens."
        )
    # Doubling costs at most one more encoding. Twice the window allows for what a template trims.
    end = window
    while end <= len(sure_part) // 2:
        if (count := len(tokenizer.encode(sure_part[:end], verbatim=verbatim))) > 2 * window:
            raise PromptTooLongError(
                f"The prompt is too long: its first {end} characters have {count} tokens, "
                f"and the model's context window holds {window}."
            )
        end *= 2


def followed_up(run: Run[Any], reply: Sequence[int], message: str) -> list[int]:
    """Returns the prompt of the next turn. It keeps the earlier tokens, which are cached."""
    turn = _after(run, ("user", "?"), ("assistant", None), ("user", message))
    return [*run.task["token_ids"], *reply, *turn]


def with_a_note(run: Run[Any], note: str) -> list[int]:
    """Returns the prompt with a note at the end of the user's turn, or else in a new one."""
    ids, ending = run.task["token_ids"], _after(run, ("user", None))
    if not ending or ids[-len(ending) :] != ending:
        return followed_up(run, [], note)
    return [*ids[: -len(ending)], *spelt(run.tokenizer, f"\n\n({note})"), *ending]


def asked_instead(run: Run[Any], question: str) -> list[int]:
    """Returns the prompt with `question` in place of its schema; nothing if it ends with none."""
    if not (kept := run.task.get("before_schema")):
        return []
    ending = _after(run, ("user", None))
    return [*run.task["token_ids"][:kept], *spelt(run.tokenizer, question), *ending]


def _after(run: Run[Any], *turns: tuple[str, str | None]) -> list[int]:
    """Returns what the template puts after the turn without a text, up to the reply's start."""
    arguments = {**run.settings.template_args, "enable_thinking": False}

    def backwards(stand_in: str) -> list[int]:
        said = [{"role": role, "content": stand_in if t is None else t} for role, t in turns]
        return encode_turns(said, run.tokenizer, arguments)[0][::-1]

    # It is the common ending of two prompts that differ in that turn.
    one, other = backwards("1"), backwards("2")
    ending = one[: shared_length(one, other)][::-1]
    return [*ending, *thinking.skipping(run, ending)]
