"""Code, which comes back whole and is compared by its structure. It is parsed, and never run."""

import ast
import json
import re
import textwrap
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..decoding.generate import new_transcript, replayed, write
from ..decoding.transcript import FinishReason, Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from ..text.extraction import Span
from .base import AnswerFormat, Start
from .cosmetic_tokens import IsWording, wording_in
from .fences import FENCE, SQL, Block, fenced_blocks
from .prose import without_prose

_NOT_THE_CODE = {"text", "output", "plaintext", "console"}
_DEFINES = re.compile(r"^ *+(?:async )?(?:def|class|function|func|fn) \w", re.MULTILINE)
_TOKEN = re.compile(r"""'[^'\n]*'|"[^"\n]*"|\w+|\S""")
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


class Code(AnswerFormat):
    name = "code"
    is_voted_on = True
    blind_repairs = 2  # a small model copies the code that it is shown
    opening = "```"

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        """Completes `start`. One that is held to the form ends with its block."""
        if not start.is_constrained:
            return await super().write(run, start, label, **options)
        begun = run.tokenizer.decode([token.id for token in start.tokens[:-1]])
        closed = _closed_blocks(begun)

        def past_the_block(text: Transcript) -> FinishReason | None:
            before = text.text.removesuffix(text.pieces[-1])
            may_close = before.rstrip().endswith(("`", "~")) and text.pieces[-1][:1] not in "`~"
            is_past = may_close and _closed_blocks(before) > closed
            return "stop" if is_past else None

        text = new_transcript(run, [], run.settings.max_new_tokens, ends_before=past_the_block)
        await write(run, replayed(text, start.tokens), label, **options)
        return text

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        """Takes the fenced block that looks most like the code, unless that was cut off."""
        best = _best_block(text)
        if is_cut_off and not best.is_closed:
            return ""
        return textwrap.dedent(best.text).strip()

    def region(self, run: Run[Any], text: str) -> Span | None:
        block = _best_block(text)
        start, end = block.start + block.text.startswith("\n"), block.start + len(block.text)
        return (start, end) if block.text.strip() else None

    def wording(self, run: Run[Any], text: str) -> IsWording:
        block = _best_block(text)
        language = block.language or ("sql" if SQL.match(block.text) else "python")
        prompt = run.tokenizer.decode(run.task["token_ids"])
        is_wording = wording_in(block.text + "\n", language.lower(), prompt)
        return lambda offset, other: is_wording(max(0, offset - block.start), other)

    def same(self, first: str, second: str) -> bool:
        return _structure(first) == _structure(second)

    def render(self, run: Run[Any], answer: str, written: str) -> tuple[str, str]:
        return written.strip(), ""


def _best_block(text: str) -> Block:
    if _is_python(text):  # its sentences and fences, if any, are in strings and comments
        return Block(text, "", 0, is_closed=False)
    if best := max(fenced_blocks(text), key=_rank, default=None):
        return best
    code = without_prose(FENCE.split(text)[0])  # a fence with nothing after it is no code
    return Block(code, "", max(0, text.find(code)), is_closed=False)


def _rank(block: Block) -> tuple[int, ...]:
    """Returns a sort key that prefers code to output, and a definition to an example."""
    is_output = block.language.lower() in _NOT_THE_CODE
    return not is_output, bool(_DEFINES.search(block.text)), bool(block.language), len(block.text)


def _is_python(text: str) -> bool:
    with suppress(*_UNREADABLE):
        first = ast.parse(textwrap.dedent(text)).body[:1]
        # "Answer: f(1)" would pass for an annotation.
        return not any(isinstance(one, ast.AnnAssign) and not one.value for one in first)
    return False


def _closed_blocks(text: str) -> int:
    return sum(block.is_closed for block in fenced_blocks(text, may_go_on=True))


@lru_cache(maxsize=256)
def _structure(code: str) -> str:
    """Spells code without its layout, and Python also without comments and local names."""
    with suppress(*_UNREADABLE):
        return json.dumps(json.loads(code), sort_keys=True)
    with suppress(*_UNREADABLE):
        return ast.dump(_without_wording(ast.parse(code)))
    tokens = _TOKEN.findall(code.rstrip("; \n"))
    if SQL.match(code):
        tokens = [token if token[0] in "'\"" else token.lower() for token in tokens]
    is_indented = ":\n" in code and "{" not in code  # as in YAML, where layout is structure
    return code if is_indented else " ".join(tokens)


def _without_wording(tree: ast.Module) -> ast.Module:
    """Drops docstrings, and numbers each function's parameters and variables."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    for function in tree.body:
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            _number_locals(list(ast.walk(function)))
    return tree


def _number_locals(nodes: list[ast.AST]) -> None:
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    numbers: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.arg):
            node.arg = numbers.setdefault(node.arg, str(len(numbers)))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            numbers.setdefault(node.id, str(len(numbers)))
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in shared:
            node.id = numbers.get(node.id, node.id)
