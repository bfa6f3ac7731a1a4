"""The real chat templates that TRL ships, each on a tokenizer that has its tags as tokens."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from backtrail.llm_backends.common.grammars import Grammars, vocabulary_of
from backtrail.llm_backends.templates.tokenizer import HFTokenizer
from backtrail.nodes.formats.schema.loader import read_schema
from backtrail.nodes.formats.schema.tool_grammar import calls_grammar
from support.models import tiny_tokenizer

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja") if "training" not in path.stem)
_SPECIAL = re.compile(
    r'<\|[\w"]*\|?>|<\w+\|>|<\uff5c[^<>]+\uff5c>|\uff5cDSML\uff5c|\[/?[A-Z_]{4,}\]|<\w+_of_turn>'
)
_ADDED = re.compile(r"</?(?:think|tool_call|arg_key|arg_value|function_calls)>")


def stock(name, *, with_tokens=True):
    source = (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")
    tokenizer = tiny_tokenizer(source)
    if with_tokens:
        tokenizer.add_tokens(sorted(set(_SPECIAL.findall(source))), special_tokens=True)
        tokenizer.add_tokens(sorted(set(_ADDED.findall(source))))
    return tokenizer


@cache
def ours(name, *, with_tokens=True):
    return HFTokenizer(stock(name, with_tokens=with_tokens), None, None)


def is_allowed(tokenizer, text, *tools):
    schemas = {
        t["function"]["name"]: read_schema(t["function"]["parameters"]).schema for t in tools
    }
    lark = calls_grammar(schemas, None, tokenizer.chat_format, tokenizer, parallel=True)
    ids = [*tokenizer.encode(text, verbatim=True), min(tokenizer.end_ids)]
    return grammars_of(tokenizer).constraint(lark, []).valid_start(ids) == ids


@cache
def grammars_of(tokenizer):
    return Grammars(vocabulary_of(tokenizer))
