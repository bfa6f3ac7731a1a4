"""Decides about a request's fields that no route reads: most are ignored, and some refused."""

import logging
from collections.abc import Mapping
from functools import lru_cache

from ...graphs import GCoTSettings, RecRollSettings
from .errors import ApiError

_logger = logging.getLogger(__name__)

# Fields of OpenAI, vLLM and llama.cpp that would change the reply, with the value that does not.
_NEUTRAL: dict[str, object] = {
    **dict.fromkeys(["frequency_penalty", "presence_penalty", "min_p", "min_tokens"], 0),
    **dict.fromkeys(["repetition_penalty", "repeat_penalty", "best_of"], 1),
    **dict.fromkeys(["continue_final_message", "echo", "ignore_eos", "use_beam_search"], False),
    "add_generation_prompt": True,
    "background": False,
    "logit_bias": {},
    "modalities": ["text"],
    "suffix": "",
}
_NEVER = {
    *("audio", "function_call", "functions", "moderation", "prompt", "web_search_options"),
    *("allowed_token_ids", "bad_words", "chat_template", "documents", "stop_token_ids"),
    *("grammar", "json_schema", "structured_outputs", "truncate_prompt_tokens", "response_format"),
    *("enable_thinking", "text", "thinking"),
    *GCoTSettings.model_fields,
    *RecRollSettings.model_fields,
}
_NAMES_LOGGED = 256


def check_other_fields(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        if value in (None, [], _NEUTRAL.get(name)):
            continue
        if name in _NEUTRAL or name in _NEVER or name.startswith("guided_"):
            hint = f"It can only be {_NEUTRAL[name]!r}." if name in _NEUTRAL else "Leave it out."
            raise ApiError(
                f"This server does not support {name}. {hint}",
                param=name,
                code="unsupported_parameter",
            )
        note_ignored("field", name)


def note_ignored(kind: str, name: str) -> None:
    if _log_once.cache_info().currsize < _NAMES_LOGGED:
        _log_once(kind, name[:80])


@lru_cache(_NAMES_LOGGED)
def _log_once(kind: str, name: str) -> None:
    _logger.warning("The %s %r of a request is ignored.", kind, name)
