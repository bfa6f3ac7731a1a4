"""The settings that every method has."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

MAX_TOKENS = 1_000_000


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_new_tokens: int = Field(
        default=256, ge=1, le=MAX_TOKENS, description="The most tokens in one path or round."
    )
    max_answer_tokens: int = Field(
        default=32, ge=1, le=MAX_TOKENS, description="The most tokens in an extracted answer."
    )
    answer_template: str = Field(
        default=" So the answer is:",
        min_length=1,
        description="Appended to the reasoning to draw out its answer.",
    )
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = Field(
        default=(), description="Strings that end the model's text and are left out of it."
    )
    reply: Literal["full", "answer"] = Field(
        default="full",
        description="The reply to messages: the reasoning and the answer, or the answer alone.",
    )

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one_string(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value


S = TypeVar("S", bound=Settings)


def overlay(settings: S, context: object) -> S:
    """Changes the fields that a run's context names. A parent graph's own context names none."""
    if not isinstance(context, type(settings)):
        return settings
    named = {name: getattr(context, name) for name in context.model_fields_set}
    return settings.model_validate({**dict(settings), **named})
