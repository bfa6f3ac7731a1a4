"""The `Tokenizer` protocol over a transformers tokenizer."""

import copy
import re
import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any, Self

from jinja2 import TemplateError
from tokenizers import AddedToken
from transformers import AutoConfig, GenerationConfig, PreTrainedConfig, PreTrainedTokenizerBase

from ..common.grammars import Grammars, vocabulary_of
from ..common.lazy import Lazy, naming_the_cause
from ..protocol import fingerprint_of
from .chat_format import ChatFormat, find_chat_format, learn_chat_format
from .efforts import EFFORT, SWITCH, Efforts, learn_efforts
from .tokenizer_files import stock_tokenizer
from .tool_formats import UnknownFormatError, find_tool_format

# Such as <tool_call> and [INST]. Other added tokens are words, digits or runs of spaces.
_TAG = re.compile(r"\s*[^\w\s](?=.*[^\W\d_]).+[^\w\s]\s*")
_WINDOW_NAMES = ("max_position_embeddings", "max_seq_len", "seq_length")
# Such as /no_think, which a template may obey and remove.
_SWITCH = re.compile("/[a-z_]+")
# The clock would change every prompt overnight, and with it every cached token and stored result.
_FIXED_DATE = "2026-01-01"
_READS_THE_CLOCK = re.compile(r"""\bstrftime_now\(\s*(["'])([^"']*)\1\s*\)""")


class HFTokenizer:
    """A transformers tokenizer that many threads can share.

    It owns `tokenizer` and never changes it after construction, so it needs no lock.
    """

    window_advice = ""
    """How to get a larger context window, where a server has made it smaller than the model's."""

    def __init__(
        self, tokenizer: Any, config: PreTrainedConfig | None, generation: GenerationConfig | None
    ) -> None:
        self._tokenizer = tokenizer
        text_config = config and config.get_text_config()
        self.vocab_size: int = text_config.vocab_size if text_config else len(tokenizer)
        windows = (getattr(text_config, name, None) for name in _WINDOW_NAMES)
        self.context_window: int = next((n for n in windows if n and n > 0), sys.maxsize)
        self.end_ids = _end_ids(tokenizer, [generation, config, text_config], self.vocab_size)
        self.fingerprint = fingerprint_of(tokenizer.get_vocab())

        # The first encoding sets the flags, which no later one changes.
        bos, first = tokenizer.bos_token_id, tokenizer.encode("a", split_special_tokens=False)[0]
        self._bos = [bos] if first == bos else []
        added = {token.content: id for id, token in tokenizer.added_tokens_decoder.items()}
        named = find_chat_format(str(tokenizer.chat_template), added)
        markers = learn_chat_format(self._apply_template, named)
        self._controls = _ControlTokens(tokenizer, markers)
        self._spelling = Lazy(partial(self._controls.spelling_copy, tokenizer))
        self._efforts: dict[str, Efforts] = {}
        self._bytes = Lazy(self._load_byte_reader)
        self.grammars = Lazy(self._load_grammars)
        self.chat_format = self._with_calls(self._with_ends(markers, added), added)

    def _load_grammars(self) -> Grammars:
        return Grammars(vocabulary_of(self))

    def _load_byte_reader(self) -> Any:
        from llguidance import LLTokenizer

        return LLTokenizer(self.as_json(), eos_token=self._tokenizer.eos_token_id, slices=[])

    def _with_ends(self, markers: ChatFormat, added: Mapping[str, int]) -> ChatFormat:
        """Adds the template's end-of-turn token to `end_ids`, unless that is empty by choice."""
        ids = {added.get(end, self.vocab_size): end for end in markers.ends if self.end_ids}
        self.end_ids |= {id for id in ids if id < self.vocab_size}
        stop = tuple(end for id, end in ids.items() if id not in self.end_ids)
        ends = (text for text, id in added.items() if id in self.end_ids)
        return replace(markers, ends=tuple(dict.fromkeys([*markers.ends, *ends])), stop=stop)

    def _with_calls(self, markers: ChatFormat, added: Mapping[str, int]) -> ChatFormat:
        controls = [text for text, id in added.items() if id in self._controls.ids]
        try:
            calls = find_tool_format(self._apply_template, markers, controls)
        except UnknownFormatError as error:
            return replace(markers, why_no_tools=str(error))
        return replace(markers, tool_calls=calls)

    @classmethod
    def borrowing(
        cls,
        tokenizer: object,
        config: PreTrainedConfig | None = None,
        generation: GenerationConfig | None = None,
    ) -> Self:
        if not isinstance(tokenizer, PreTrainedTokenizerBase):
            raise TypeError(
                f"tokenizer must be a transformers tokenizer, not {type(tokenizer).__name__}."
            )
        return cls(copy.deepcopy(tokenizer), config, generation)

    def encode_prompt(self, text: str, *, verbatim: bool) -> list[int]:
        ids = self.encode(text, verbatim=verbatim)
        return ids if ids[:1] == self._bos else self._bos + ids

    def encode_chat(
        self, turns: Sequence[Mapping[str, str]], **template_args: object
    ) -> list[int] | None:
        if not getattr(self._tokenizer, "chat_template", None):
            return None
        controls, chat = self._controls, self.chat_format
        hidden = [chat.calls.for_the_template(controls.hide_in_turn(turn)) for turn in turns]
        for name in template_args.keys() & {"tools", "documents"}:
            template_args[name] = controls.hide(template_args[name])
        rendered = self._render(hidden, template_args)
        may_reply = not chat.always_thinks or rendered.endswith(chat.before_calls().no_thought)
        if may_reply and not template_args.get("tools"):
            rendered += chat.reply_header
        parts = controls.pattern.split(rendered)
        if not controls.hides_any(rendered):
            ids = self.encode(rendered, verbatim=True)
            # A tokenizer may also normalise a look-alike into a control token.
            if sum(id in controls.ids for id in ids) <= len(parts) // 2:
                return ids
        pieces = (self.encode(controls.reveal(p), verbatim=i % 2 == 1) for i, p in enumerate(parts))
        return list(chain.from_iterable(pieces))

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def encode(self, text: str, *, verbatim: bool = False) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            bad = text[error.start]
            raise ValueError(f"The text is not valid Unicode: it holds {bad!r}.") from None
        options = {"add_special_tokens": False, "verbose": False}
        ids = self._tokenizer.encode(text, split_special_tokens=False, **options)
        if verbatim or self._controls.ids.isdisjoint(ids):
            return ids
        return self._spelling().encode(text, split_special_tokens=True, **options)

    def token_bytes(self, id: int) -> bytes:
        """Returns a token's bytes, which may be a part of a character. It may block."""
        return self._bytes().decode_bytes([id])

    def as_json(self) -> str:
        """Returns the text of a `tokenizer.json`, from which grammars learn the vocabulary."""
        if not hasattr(self._tokenizer, "backend_tokenizer"):
            kind = type(self._tokenizer)
            raise ValueError(f"Grammars and bytes need a fast tokenizer, not {kind}.")
        core = copy.copy(self._tokenizer.backend_tokenizer)
        core.no_padding()
        core.no_truncation()
        return core.to_str()

    def _render(self, turns: list[dict[str, str]], template_args: Mapping[str, object]) -> str:
        try:
            variables = {**self._with_effort(template_args), "add_generation_prompt": True}
            rendered = self._apply_template(turns, **variables)
        # A template also fails in Python's own ways on a value that it did not expect.
        except (TemplateError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ValueError(f"The model's chat template refuses the messages: {error}") from error
        # Templates do remove the assistant's thinking and its switches, and quote a result.
        for turn in (turn for turn in turns if turn["role"] in ("system", "user")):
            place = 0
            for part in map(str.strip, _SWITCH.split(turn["content"])):
                if (place := rendered.find(part, place)) < 0:
                    raise ValueError(f"The model's chat template drops the {turn['role']} message.")
                place += len(part)
        return rendered

    def _with_effort(self, template_args: Mapping[str, object]) -> Mapping[str, object]:
        """Says whether and how hard to think in the template's own terms."""
        get = template_args.get
        if get(SWITCH) is None and get(EFFORT) is None:
            return template_args
        source = self._tokenizer.get_chat_template(get("chat_template"), get("tools"))
        if source not in self._efforts:
            render = partial(self._apply_template, chat_template=source)
            self._efforts[source] = learn_efforts(render, source)
        return self._efforts[source].translated(template_args)

    def _apply_template(
        self, turns: list[Any], add_generation_prompt: bool = True, **template_args: object
    ) -> str:
        get = template_args.get
        template = self._tokenizer.get_chat_template(get("chat_template"), get("tools"))
        dated = _dated(template, get("today", _FIXED_DATE))
        ours = {"chat_template": dated, "tokenize": False}
        ours["add_generation_prompt"] = add_generation_prompt
        return self._tokenizer.apply_chat_template(turns, **{**template_args, **ours})


class _ControlTokens:
    """Keeps a user's text that looks like a control token, such as <tool_call>, as plain text."""

    def __init__(self, tokenizer: Any, markers: ChatFormat) -> None:
        added = tokenizer.added_tokens_decoder
        special = {*tokenizer.all_special_tokens, *(t.content for t in added.values() if t.special)}
        self._added = {
            id: token
            for id, token in added.items()
            if token.content in special or _TAG.fullmatch(token.content)
        }
        texts = special | {token.content for token in self._added.values()}
        self.ids = frozenset(self._added)
        self.pattern = _any_of(texts)
        # Templates find the assistant's earlier thinking by its markers, and leave it out.
        self._in_replies = _any_of(
            texts - ({markers.open_thinking, markers.close_thinking} - special)
        )
        self._secret = secrets.token_hex(16)

    def hide(self, value: Any, pattern: re.Pattern[str] | None = None) -> Any:
        """Escapes control tokens' text in a value, to tell it from the template's own tokens."""
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.hide, value))
        if isinstance(value, str):
            found = pattern or self.pattern
            return found.sub(lambda m: f"{self._secret}{m[0].encode().hex()}_", value)
        return value

    def hide_in_turn(self, turn: Mapping[str, Any]) -> dict[str, Any]:
        pattern = self._in_replies if turn["role"] == "assistant" else None
        return {k: self.hide(v, pattern if k == "content" else None) for k, v in turn.items()}

    def hides_any(self, text: str) -> bool:
        return self._secret in text

    def reveal(self, text: str) -> str:
        return re.sub(f"{self._secret}([0-9a-f]+)_", lambda m: bytes.fromhex(m[1]).decode(), text)

    def spelling_copy(self, tokenizer: Any) -> Any:
        """Returns a copy of the tokenizer that encodes control tokens as ordinary text."""
        twin = copy.deepcopy(tokenizer)
        flagged = [
            AddedToken(token.content, special=True, normalized=token.normalized)
            for token in self._added.values()
            if not token.special
        ]
        twin.add_tokens(flagged, special_tokens=True)
        twin.encode("a", split_special_tokens=True)  # sets its flags, before threads share it
        return twin


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _end_ids(tokenizer: Any, configs: Sequence[object], vocab_size: int) -> frozenset[int]:
    """Joins the tokenizer's end token to those of the first config that names any."""
    named = (getattr(config, "eos_token_id", None) for config in configs)
    ends: Any = next((ids for ids in named if ids is not None), None)
    if ends == []:  # this is how a user asks for text that never ends
        return frozenset()
    ids = [*(ends if isinstance(ends, list | tuple) else [ends]), tokenizer.eos_token_id]
    return frozenset(id for id in ids if id is not None and 0 <= id < vocab_size)


def _dated(template: str, today: object) -> str:
    """Puts a date in place of each call by which a chat template reads the clock."""
    if today == "now" or not _READS_THE_CLOCK.search(template):
        return template
    try:
        moment = datetime.fromisoformat(str(today))
    except ValueError:
        raise ValueError(
            f'today in template_args must be "now" or a date such as "2026-03-31", not {today!r}.'
        ) from None
    return _READS_THE_CLOCK.sub(lambda call: call[1] + moment.strftime(call[2]) + call[1], template)


def read_tokenizer(
    name: str,
    config: PreTrainedConfig | None = None,
    generation: GenerationConfig | None = None,
    **hub_options: Any,
) -> HFTokenizer:
    """Loads a tokenizer by Hugging Face id or folder, with its model's limits and end tokens.

    `hub_options`, such as `revision`, `token` and `subfolder`, apply to every file that is read.
    """
    options = {"trust_remote_code": False, **hub_options}
    with naming_the_cause(f"the tokenizer of {name!r}"):
        tokenizer = stock_tokenizer(name, **options)
        if not tokenizer.encode("a", add_special_tokens=False):
            raise ValueError("its vocabulary is missing.")
        with suppress(OSError, ValueError):
            config = config or AutoConfig.from_pretrained(name, **options)
        generation = generation or read_generation_config(name, config, **hub_options)
        return HFTokenizer(tokenizer, config, generation)


def read_generation_config(
    name: str, config: PreTrainedConfig | None, **hub_options: Any
) -> GenerationConfig | None:
    try:
        return GenerationConfig.from_pretrained(name, **hub_options)
    except OSError:
        return config and GenerationConfig.from_model_config(config)
