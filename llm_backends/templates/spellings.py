"""Lists the ways in which trained models begin a call, of which a template shows only one.

They follow from the shape of a format. Each is one that vLLM's or llama.cpp's parsers take.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import product

from .calls import GAP, NAME, ToolFormat
from .chat_format import TAG, ChatFormat
from .notations import Notation

_ENVELOPE = re.compile(r'\{"name": ?"\0", ?"(?:parameters|arguments)": ?')
_CHANNEL = re.compile(r"(?P<tag><[^<>]+>)(?P<channel>\w+)(?: (?P<kind>\w+))?(?P<end><[^<>]+>)")
_BEFORE_THE_KIND = "<|constrain|>"  # the models write it, and their template does not


def with_other_spellings(
    form: ToolFormat, chat: ChatFormat, controls: Collection[str]
) -> ToolFormat:
    """Adds what the model may write in place of the template's text.

    Once a tag has announced a call, the rest is held to the template: no call can be lost, and
    all the model's choices are about tools and values.
    """
    if form.markers:
        return _with_first_tag_optional(form)
    if not isinstance(form.arguments, Notation):
        return form
    if _ENVELOPE.fullmatch(form.first_heads[0].lstrip()):
        return replace(form, heads=_envelopes(), has_free_layout=True)
    if (header := _CHANNEL.fullmatch(form.before_arguments)) and chat.reply_header:
        own = [_BEFORE_THE_KIND] * (_BEFORE_THE_KIND in controls)
        heads = _headers(form.opening + NAME, header, chat)
        return replace(form, heads=heads, tokens=(*form.tokens, *own), has_free_layout=True)
    return form


def _with_first_tag_optional(form: ToolFormat) -> ToolFormat:
    """If the name is in or after a second tag, that one is enough."""
    inner = form.first_heads[0].removeprefix(form.markers[0]).lstrip()
    is_a_tag = TAG.match(inner) or re.match(r"<[^<>]+\0", inner)
    return replace(form, heads=(*form.first_heads, inner)) if is_a_tag else form


def _envelopes() -> tuple[str, ...]:
    """A call that is one JSON object may state its type, and has two names for its arguments."""
    ways = product(["", '"type": "function", '], ["parameters", "arguments"])
    spaced = (f' {{ {kind}"name": "{NAME}", "{key}": ' for kind, key in ways)
    return tuple(head.replace(" ", GAP) for head in spaced)


def _headers(recipient: str, header: re.Match[str], chat: ChatFormat) -> tuple[str, ...]:
    """A header has its recipient and its channel in either order, and then perhaps a kind."""
    thought = _CHANNEL.fullmatch(chat.open_thinking)
    names = [header["channel"], *([thought["channel"]] if thought else [])]
    kind = header["kind"] or "json"
    kinds = ["", f" {kind}", f" {_BEFORE_THE_KIND}{kind}", _BEFORE_THE_KIND + kind]
    return tuple(
        fields + kind + header["end"]
        for name in dict.fromkeys(names)
        for fields in (recipient + header["tag"] + name, header["tag"] + name + recipient)
        for kind in kinds
    )
