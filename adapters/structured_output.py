"""Reads a reply as the user's class, and checks an attempt with that class's own validators."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import PydanticOutputParser
from langchain_core.utils.pydantic import is_basemodel_subclass

from ..nodes.recroll.attempt import Attempt
from ..nodes.runtime.verdict import Verdict


def has_validators(schema: object) -> bool:
    """Tells whether a schema may have rules that its JSON Schema does not express."""
    return isinstance(schema, type) and is_basemodel_subclass(schema)


def parsed(schema: Any, include_raw: bool, reply: AIMessage, *, may_repair: bool = False) -> Any:
    """Returns what `with_structured_output` does. A failure that it `may_repair` is raised."""
    value = error = None
    try:
        value = json.loads(reply.text)
        if has_validators(schema):
            value = PydanticOutputParser(pydantic_object=schema).parse(reply.text)
    except ValueError as caught:
        if not include_raw or (may_repair and isinstance(caught, OutputParserException)):
            raise
        value, error = None, caught
    return {"raw": reply, "parsed": value, "parsing_error": error} if include_raw else value


def validate(schema: Any, attempt: Attempt) -> Verdict:
    """Names each field that fails by a JSON Pointer, with the validator's own words."""
    try:
        PydanticOutputParser(pydantic_object=schema).parse(attempt.answer)
    except OutputParserException as caught:
        errors = getattr(caught.__cause__, "errors", list)()
        value = json.loads(attempt.answer)
        lines = (f"{_pointer(value, error['loc'])}: {error['msg']}" for error in errors)
        return Verdict(0, "\n".join(line.removeprefix(": ") for line in lines))
    return Verdict(1)


def _pointer(value: Any, steps: Sequence[str | int]) -> str:
    """Spells Pydantic's location of an error, without the steps that name a union's branch."""
    pointer = ""
    for step in steps:
        with suppress(LookupError, TypeError):
            value, pointer = value[step], f"{pointer}/{step}"
    return pointer
