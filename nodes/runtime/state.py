"""The state that every method has. Apart from `messages`, it holds builtins only."""

from typing import Annotated, Any, Literal, NotRequired

from langchain_core.documents import Document
from langchain_core.messages import AnyMessage
from langgraph.channels import EphemeralValue
from langgraph.graph import add_messages
from typing_extensions import TypedDict

FORMAT_VERSION = 11
STEERING_KEY = "backtrail_steering"
TEXT_INPUTS = ("question", "prompt", "prompt_ids")

Update = dict[str, Any]
FormatName = Literal["short", "code", "text", "labels", "json", "tools"]


class LabelEvidence(TypedDict):
    """A label's log odds are `own_weight` times the model's log probability, plus its `offsets`."""

    own_weight: float
    offsets: dict[str, float]


class Steering(TypedDict, total=False):
    """Arguments that our adapters and RecRoll give a graph, in its config. Users give none."""

    tried: list[dict[str, Any]]
    """Calls that are not to be made again, each with its `name`, `arguments` and `error`."""
    floors: dict[str, float]
    """The least probability of a call, by its tool's name. It comes with `tried`."""
    can_look_up: bool
    """Whether a call with a made-up id is written as it is, and not replaced by a question."""
    sources: list[str]
    """The texts that values may be quoted from, in place of the whole of `prompt_ids`."""
    label_evidence: LabelEvidence
    """What was found for the question that `prompt_ids` holds."""
    fit_window: bool
    """Whether `max_new_tokens` falls to what the prompt leaves room for."""
    grow_to: int
    """A higher `max_new_tokens` for a reply that has one path. A search keeps the setting."""


class ReasoningInput(TypedDict, total=False):
    """The input of every graph. Give one of the first four keys, and any `passages`."""

    # Ephemeral, so that a thread's next run does not find this one's input.
    question: Annotated[str, EphemeralValue]
    messages: Annotated[list[AnyMessage], add_messages]
    prompt: Annotated[str, EphemeralValue]
    prompt_ids: Annotated[list[int], EphemeralValue]
    passages: Annotated[list[str | Document], EphemeralValue]


class Origin(TypedDict, total=False):
    """The part of the input that a source is. It is empty for a prompt in the settings."""

    message: int
    passage: int
    joins: list[int]
    """Where the source has a line break between two blocks, which the message's text lacks."""


class Parts(TypedDict):
    """A document that is read in parts. It is `head`, all of `texts`, and `tail`."""

    head: str
    texts: list[str]
    tail: str
    others: list[str]
    """The sources beside the document."""
    gap: list[int]
    """The start and end of the prompt's tokens that each text replaces."""
    size: int
    """The most tokens in a text."""
    tokens: int
    """The length of all their prompts together."""


class CallsMade(TypedDict):
    """The names of a conversation's tools, by how their last call ended."""

    succeeded: list[str]
    failed: list[str]
    reported: list[str]
    """The words of successful results that say what was done, such as "shipped"."""


class PreparedTask(TypedDict):
    """The input, made ready for the model. The state keeps it under `task`."""

    question: str
    from_messages: bool
    is_first_turn: NotRequired[bool]
    """Whether the question is all that the user and the model have said."""
    thinking: bool
    """Whether the prompt ends inside an open thinking block."""
    stop: list[str]
    context: dict[str, Any]
    """The settings that the run's context changed."""
    tokenizer: str
    """The fingerprint of the tokenizer that all token ids in the state belong to."""
    steering: NotRequired[Steering]
    answer_format: NotRequired[FormatName]
    """Absent until the model has tried, if only it can tell."""
    trial_tokens: NotRequired[int]
    """What it took to find that format, if the settings named none."""
    algorithm: NotRequired[str]
    """The name of GCoT's search or RecRoll's policy. Absent before checkpoint format 6."""
    max_new_tokens: NotRequired[int]
    """That setting, if it has been raised, or fitted to the context window."""
    is_open_ended: NotRequired[bool]
    """Whether the user set no limit and it has been raised, so that a text that loops must end."""
    discarded_tokens: NotRequired[int]
    """Tokens spent on trial answers during the `thought`."""
    thought: NotRequired[list[int]]
    """What the model thought before any answer but a short one. `token_ids` includes it."""
    sources: NotRequired[list[str]]
    """The texts that values may be quoted from. Absent if that is only the question."""
    origins: NotRequired[list[Origin]]
    """One for each of `sources`. Absent if the only source is the whole of the first message."""
    passages: NotRequired[list[str]]
    """The input's, with a blank in place of each that the prompt leaves out."""
    support: NotRequired[float]
    """The chance that they hold the answer, if that has been weighed."""
    checks: NotRequired[dict[str, float]]
    """In an output, what the passages and the tools' results say of its answer."""
    calls_made: NotRequired[CallsMade]
    """Given in a conversation with tools."""
    parts: NotRequired[Parts]
    """Given if the document is too long for one prompt."""
    before_schema: NotRequired[int]
    """How many of `token_ids` come before the schema, if the user's turn ends with one."""
    reordered_ids: NotRequired[list[int]]
    """The prompt with its labels in reverse, until `label_evidence` replaces it."""
    label_evidence: NotRequired[LabelEvidence]
    token_ids: list[int]


def spent_on(task: PreparedTask) -> int:
    """Counts the tokens that were generated to prepare a task."""
    trials = task.get("trial_tokens", 0) + task.get("discarded_tokens", 0)
    return len(task.get("thought", [])) + trials


class ModelCall(TypedDict):
    """One call to the model: all that it read, and the tokens that it chose."""

    purpose: str
    """reasoning, answer or summary for written text, and choice where only logits were read."""
    context: list[int]
    token_ids: list[int]
    """The end token is included, and a stop string is not."""
    probs: list[float]


class Usage(TypedDict):
    prompt_tokens: int
    generated_tokens: int


class Alternative(TypedDict):
    value: Any
    confidence: float


class Field(TypedDict):
    """One value of an object or a call, with what speaks for it."""

    value: Any
    confidence: float
    probability: float | None
    """The calibrated chance that it is right, or None without a selector for fields."""
    alternatives: list[Alternative]
    source: str | None
    """The text that it was quoted or converted from."""
    start: NotRequired[int | None]
    """With `end`, where `source` stands in the `message` or `passage` of that index."""
    end: NotRequired[int | None]
    message: NotRequired[int | None]
    passage: NotRequired[int | None]


NOWHERE = dict.fromkeys(("start", "end", "message", "passage"))
"""The offsets of a field whose source is not in the input. Only an output's fields have offsets."""


class Citation(TypedDict):
    passage: int
    quote: str
    start: int
    end: int


class Evidence(TypedDict, total=False):
    """What the sources say of one path or round. It is absent before checkpoint format 8."""

    fields: dict[str, Field]
    candidates: dict[str, list[Any]]
    """For each field, all the values that were weighed. A selector learns from these."""
    unsupported: list[str]
    confidence: float
    """Given if the evidence has changed the text's own probability."""


class Execution(TypedDict):
    """What the user's `execute` made of one path's or round's code."""

    result: str
    """The result's `repr`, shortened. It is blank if the code raised."""
    error: str | None
    is_empty: bool
    outcome: int | None
    """Equal results have the same number. It is None if the code raised."""
    log_prob: float
    length: int
    """Both are of the code's tokens, without its comments and aliases."""
    words_used: int
    """How many of the request's words the code has."""


class Output(TypedDict):
    answer: str
    confidence: float
    """The chance that the answer is right."""
    vote_share: float
    """Its share of the vote or, where there is no vote, the model's own probability of it."""
    probability: float | None
    """The `confidence` if a selector gave it, and otherwise None."""
    abstained: bool
    reasoning: str
    parsed: Any
    """The value of an answer that fits `response_schema`, or else None."""
    tool_calls: list[dict[str, Any]]
    fields: dict[str, Field]
    """Each single value of `parsed` or `tool_calls`, by its JSON Pointer."""
    unsupported: list[str]
    """A reply's numbers, dates and ids that are in no source, and its claims without a call."""
    citations: list[Citation]
    answer_format: FormatName
    usage: Usage
    decoded_by: str
    """The method whose nodes made this output, by its name in the registry."""
    algorithm: str | None
    """The name of that method's search or policy; None in an output stored without one."""
    prepared_task: PreparedTask
    """What `fork` goes on from. It is not named `task`, since a parent graph may have that key."""
    messages: NotRequired[Annotated[list[AnyMessage], add_messages]]


class Prepared(TypedDict):
    """What every node after the first is given."""

    task: PreparedTask
    format_version: int
