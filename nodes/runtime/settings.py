"""The settings that every method has."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    field_validator,
    model_validator,
)

MAX_TOKENS = 1_000_000
MAX_LABELS = 256
MAX_EXAMPLES = 10_000
MAX_SCHEMA_DEPTH = 100

_Label = Annotated[str, Field(pattern=r"\S")]
# Without it, a fault in a list of labels would also be reported as not being a dict.
LIST_OR_DICT = Discriminator(lambda value: "dict" if isinstance(value, Mapping) else "list")
_Labels = Annotated[
    Annotated[tuple[_Label, ...], Field(max_length=MAX_LABELS), Tag("list")]
    | Annotated[dict[_Label, str], Field(max_length=MAX_LABELS), Tag("dict")],
    LIST_OR_DICT,
]


class Shot(BaseModel):
    """A worked example for a few-shot prompt."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    question: str = Field(min_length=1)
    answer: str = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _accept_a_pair(cls, value: object) -> object:
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"question": value[0], "answer": value[1]}
        return value


def _main_settings_first(schema: dict[str, Any]) -> None:
    """Orders the schema, which Studio's form follows. Pydantic would start with the base class."""
    main = "k max_rounds max_new_tokens answer_format system_prompt backtracking traceback seed"
    fields = schema["properties"]
    schema["properties"] = {name: fields[name] for name in main.split() if name in fields} | fields


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, json_schema_extra=_main_settings_first
    )
    USUAL: ClassVar[Mapping[str, Any]] = {"reply": "answer", "max_new_tokens": 256}
    """What an unset setting usually comes to, and is stored as."""

    max_new_tokens: int | None = Field(
        default=None,
        ge=1,
        le=MAX_TOKENS,
        description="The most tokens in one path or round. Unset: 256, but a thinking model has "
        "as many as the window allows, up to 32,768, and an object 2,048 more than four times its "
        "prompt, unless they loop.",
    )
    early_exit: float | None = Field(
        default=0.995,
        gt=0,
        le=1,
        description="A thought ends, or is skipped, once a trial answer has this probability. "
        "None: the model thinks to the end.",
    )
    max_reply_tokens: int | None = Field(
        default=None,
        ge=0,
        le=MAX_TOKENS,
        description="When max_new_tokens cuts a thinking model off before a short answer, its "
        "block is closed and it may write this many more. Unset: max_new_tokens. 0: none.",
    )
    max_answer_tokens: int = Field(
        default=32, ge=1, le=MAX_TOKENS, description="The most tokens in an extracted answer."
    )
    answer_template: str = Field(
        default=" So the answer is:",
        min_length=1,
        description="Appended to the reasoning to draw out its answer.",
    )
    extraction: Literal["careful", "template", "rule"] = Field(
        default="careful",
        description="template: one line after the answer template, as published. careful: also "
        "reads marked answers and mends blank, cut-off or restated ones. rule: the reasoning's "
        "last number or yes/no.",
    )
    answer_pattern: str | None = Field(
        default=None,
        description="A regular expression. Its last match in the reasoning, or that match's first "
        "group, is the answer; without a match, `extraction` applies.",
    )
    system_prompt: str | None = Field(default=None, description="Goes before the conversation.")
    user_prompt: str | None = Field(
        default=None,
        description="Goes after the user's last message, or around it if it holds {question}.",
    )
    examples: tuple[Shot, ...] = Field(
        default=(),
        max_length=MAX_EXAMPLES,
        description="Questions with their answers, shown before the user's.",
    )
    max_examples: int = Field(
        default=8,
        ge=0,
        le=MAX_EXAMPLES,
        description="Of more examples than this, a prompt shows those nearest to its question.",
    )
    template_args: dict[str, JsonValue] = Field(
        default={}, description='Chat template variables, such as {"enable_thinking": false}.'
    )
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="The same seed and input give the same run."
    )
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = Field(
        default=(), description="Strings that end the model's text and are left out of it."
    )
    reply: Literal["full", "answer", "own"] | None = Field(
        default=None,
        description="The text of a short reply to messages. answer: that alone, with the reasoning "
        "in the message's reasoning block. own: what the model wrote. full: both. Unset: own "
        "where the model marks its answer as the prompt asks, or may have been asked for more; "
        "else answer.",
    )
    answer_format: Literal["auto", "short", "code", "text"] = Field(
        default="auto",
        description="A short answer drawn out of reasoning, whole code, or the model's own reply. "
        "auto lets the model try. labels, response_schema and tools imply their own.",
    )
    labels: _Labels = Field(
        default=(), description="The answer is exactly one of these. A dict describes each."
    )
    response_schema: dict[str, JsonValue] | None = Field(
        default=None, description="A JSON Schema. The answer is JSON that fits it."
    )
    tools: tuple[dict[str, JsonValue], ...] = Field(
        default=(), description="OpenAI-style function schemas, which the model may call."
    )
    tool_choice: str = Field(default="auto", description="auto, required, none or a tool's name.")
    parallel_tool_calls: bool = Field(
        default=True, description="Whether one turn may make several calls."
    )
    grounding: Literal["prefer", "off"] = Field(
        default="prefer",
        description="prefer: each value that an object or a call copies is weighed against other "
        "spans of the conversation, and what comes from nowhere lowers the confidence. Labels "
        "are weighed by evidence. off: the model's own.",
    )
    min_probability: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="A result whose confidence is below this has abstained set.",
    )
    confidence: Literal["chance", "share"] = Field(
        default="chance",
        description="What the output's confidence is: the chance of being right, or as in the "
        "papers the share of the vote.",
    )

    def resolved(self, name: str) -> Any:
        """Returns a setting, or its `USUAL` value if it is unset."""
        return self.USUAL.get(name) if (value := getattr(self, name)) is None else value

    @property
    def token_limit(self) -> int:
        return self.resolved("max_new_tokens")

    @property
    def descriptions(self) -> dict[str, str]:
        """Each label with its description, which may be blank."""
        given = self.labels if isinstance(self.labels, dict) else dict.fromkeys(self.labels, "")
        return {label: " ".join(text.split()) for label, text in given.items()}

    @field_validator("labels")
    @classmethod
    def _are_distinct(cls, labels: Collection[str]) -> Collection[str]:
        if len({label.strip() for label in labels}) < len(labels):
            raise ValueError("a label is given twice")
        return labels

    @field_validator("response_schema", "tools", mode="before")
    @classmethod
    def _is_shallow(cls, value: object) -> object:
        """Refuses JSON so deep that nothing could copy or store it. A level may take two."""
        level: Iterable[Any] = [value] if isinstance(value, dict | list | tuple) else []
        for _ in range(2 * MAX_SCHEMA_DEPTH + 8):
            inner = (one.values() if isinstance(one, dict) else one for one in level)
            level = {id(x): x for one in inner for x in one if isinstance(x, dict | list)}.values()
            if not level:
                return value
        raise ValueError(f"a schema is nested more than {MAX_SCHEMA_DEPTH} levels deep")

    @field_validator("tools")
    @classmethod
    def _are_functions(cls, tools: tuple[dict[str, Any], ...]) -> tuple[dict[str, Any], ...]:
        functions = [tool.get("function", tool) for tool in tools]
        for function in functions:
            name = function.get("name") if isinstance(function, dict) else None
            if not (isinstance(name, str) and re.fullmatch(r"[\w .:/-]+", name)):
                raise ValueError(f"a tool must be a function with a plain name, not {name!r}")
            if not isinstance(function.get("parameters") or {}, dict):
                raise ValueError(f"the parameters of {name} must be a JSON Schema")
        if len({function["name"] for function in functions}) < len(functions):
            raise ValueError("two tools have the same name")
        # Some chat templates fail without these two.
        unsaid = {"description": "", "parameters": {"type": "object", "properties": {}}}
        return tuple(
            {"type": "function", "function": f | {k: v for k, v in unsaid.items() if not f.get(k)}}
            for f in functions
        )

    @field_validator("answer_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}") from None
        return pattern

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one_string(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value


S = TypeVar("S", bound=Settings)


def named_by(context: object, settings: Settings) -> dict[str, Any]:
    """Returns the settings, but for `examples`, that a context of their class sets."""
    if not isinstance(context, type(settings)):
        return {}
    return context.model_dump(mode="json", exclude_unset=True, exclude={"examples"})


def examples_of(context: object, settings: Settings) -> tuple[Shot, ...]:
    is_set = isinstance(context, type(settings)) and "examples" in context.model_fields_set
    return cast(Settings, context if is_set else settings).examples


def changed(settings: S, values: Mapping[str, object]) -> S:
    """Returns a validated copy of the settings with `values`."""
    kept = {name: getattr(settings, name) for name in settings.model_fields_set}
    return settings.model_validate({**kept, **values})


def non_default(settings: BaseModel) -> dict[str, Any]:
    """Returns the settings that differ from their defaults. Writing one out is no change."""
    return settings.model_dump(exclude_defaults=True)


def recorded(settings: Settings) -> dict[str, Any]:
    """Returns the settings as runs, selectors and training folders store them."""
    return settings.model_dump(mode="json") | {n: settings.resolved(n) for n in settings.USUAL}
