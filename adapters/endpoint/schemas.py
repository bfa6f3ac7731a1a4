"""Reads the JSON Schemas that a request brings, in its tools and its `response_format`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator


def _inert(schema: Any) -> Any:
    """Returns the schema, or raises if a `$ref` anywhere in it points to another document."""
    match schema:
        case {"$ref": str(target)} if not target.startswith("#"):
            raise ValueError(f"a $ref must point into its own schema, and {target!r} does not")
        case dict() | list():
            for inner in schema.values() if isinstance(schema, dict) else schema:
                _inert(inner)
    return schema


_Schema = Annotated[dict[str, Any], AfterValidator(_inert)]


class Definition(BaseModel):
    """What the model is told of a function."""

    name: str
    description: str | None = None
    parameters: _Schema | None = None


class Tool(BaseModel):
    """A function that the model may call. `strict` is ignored, since every call fits."""

    type: Literal["function"]
    function: Definition


class _NamedSchema(BaseModel):
    definition: _Schema = Field(alias="schema")


class ResponseFormat(BaseModel):
    """The form that the reply must have."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError("json_schema goes with the type 'json_schema', and only with that")
        return self
