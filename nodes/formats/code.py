"""Code: finds it in a reply, and compares it by structure. It is parsed, and never run."""

import ast
import json
import re
import textwrap
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import regex
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name
from pygments.token import Comment, Name, String
from pygments.util import ClassNotFound

from ..decoding.generate import new_transcript, write
from ..decoding.transcript import FinishReason, Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from ..text import Span
from .base import AnswerFormat, IsWording, Start

_NOT_THE_CODE = {"text", "output", "plaintext", "console"}
_DEFINES = re.compile(r"^ *+(?:async )?(?:def|class|function|func|fn) \w", re.MULTILINE)
_TOKEN = re.compile(r"""'[^'\n]*'|"[^"\n]*"|\w+|\S""")
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_FENCE = re.compile(r"(?<!`)`{3,}+|^~{3,}+", re.MULTILINE)
_SQL = re.compile(r"\s*(?:select|with|insert|update|delete|create|alter|drop)\b", re.IGNORECASE)
_ALIAS = re.compile(r"\bas\s++\w++", re.IGNORECASE)
# A language, and perhaps attributes such as title="a.py".
_INFO = re.compile(
    r"""[ \t]*+([^\s`]*+)(?:[ \t]++(?:\{[^}\n]*+\}|\w++=["'][^\n]*+))?[ \t\r]*+$""", re.M
)
_FIRST_WORD = re.compile(r"[ \t]*+([\w+#]++)[ \t]")
_STRING_COMMENT_OR_FENCE = re.compile(
    rf"""(\"\"\"|''')(?s:.*?)(?:\1|\Z)|"[^"\n]*+"|'[^'\n]*+'|#[^`\n]*+|(?P<fence>{_FENCE.pattern})""",
    re.MULTILINE,
)

# Prose is recognised by its shape, in any language.
# Words, with quotations and inline code among them, but none of code's own signs.
_WORD = r"""(?:`[^`\n]*`|"[^"\n]*"|(?<!\w)'[^'\n]*'|\([^()\n]*\)
    |[^\s`"=;{}()\[\]<>*|&$#\\.!?:。！？：]|[.!?:](?=\w))++"""  # noqa: RUF001
# Keywords are in lower case or in capitals, and a lone word before a colon is a key.
_SENTENCE = rf"""(?=[\p{{Lu}}\p{{Lo}}¡¿])(?!\p{{Lu}}{{2,}}[ ]){_WORD}
    (?:(?:[ ]{_WORD})*+(?:[.!?]++(?=\s|$)|[。！？：]|:(?=[ ]*\n(?![ \t-])))
    |(?:[ ]{_WORD}){{2,}}+:(?=\s))"""  # noqa: RUF001
_OPENING = regex.compile(rf"(?:\s*+{_SENTENCE})*+", regex.VERBOSE)
# A key in YAML looks the same, so what follows must have a keyword in capitals or a sign of code.
_LABEL = regex.compile(
    r"\s*+\p{Lu}\w*+(?: \w++)?:[ \t]++"
    r"(?=(?:\p{Lu}{4,}|select|import) |[^\n]*?(?:[=;|`]|\w\(| --?\w))"
)
_INLINE = regex.compile(r"`([^`\n]*)`")


class _Block(NamedTuple):
    text: str
    language: str
    start: int
    is_closed: bool


class Code(AnswerFormat):
    name = "code"
    is_voted_on = True
    can_be_informed = False  # a small model copies the code that it is shown
    opening = "```"

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        """Completes `start`. A constrained one stops at the end of its code block."""
        if not start.is_constrained:
            return await super().write(run, start, label, **options)
        begun = run.tokenizer.decode([token.id for token in start.tokens[:-1]])
        closed = _closed_blocks(begun)

        def past_the_block(text: Transcript) -> FinishReason | None:
            before = text.text.removesuffix(text.pieces[-1])
            may_close = before.rstrip().endswith(("`", "~")) and text.pieces[-1][:1] not in "`~"
            is_past = may_close and _closed_blocks(before) > closed
            return "stop" if is_past else None

        text = new_transcript(run, [], run.settings.token_limit, ends_before=past_the_block)
        await write(run, text.replay(start.tokens), label, **options)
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
        """Counts comments, docstrings and the choice of a new name as wording."""
        block = _best_block(text)
        if not (lexer := _lexer_of(block)):
            return super().wording(run, text)
        code, lex = block.text + "\n", lexer().get_tokens_unprocessed
        lexemes = list(lex(code))
        given = set(re.findall(r"\w+", run.tokenizer.decode(run.task["token_ids"])))

        def is_wording(offset: int, other: str) -> bool:
            offset = len(code) - len(code[max(0, offset - block.start) :].lstrip(" "))
            start, kind, word = lexemes[bisect_right(lexemes, offset, key=lambda one: one[0]) - 1]
            _, other_kind, other_word = next(lex(other.strip() + "\n"))
            if _is_comment(kind) or _is_comment(other_kind):
                return True
            before = code[:start]
            known = set(re.findall(r"\w+", before))
            is_used = before.endswith(".") or code.startswith("(", start + len(word))
            if kind is not Name or is_used or word in given or word in known:
                return False
            return start < offset or (other_kind is Name and other_word not in known)

        return is_wording

    def asides(self, text: str) -> list[Span]:
        """Lists the comments, the docstrings, and each `as` with its name."""
        block = _best_block(text)
        spans = [alias.span() for alias in _ALIAS.finditer(block.text)]
        if lexer := _lexer_of(block):
            lexemes = lexer().get_tokens_unprocessed(block.text + "\n")
            spans += [(at, at + len(word)) for at, kind, word in lexemes if _is_comment(kind)]
        return [(block.start + start, block.start + end) for start, end in spans]

    def same(self, first: str, second: str) -> bool:
        return _structure(first) == _structure(second)

    def render(self, run: Run[Any], answer: str, written: str) -> tuple[str, str]:
        return written.strip(), ""


def _best_block(text: str) -> _Block:
    if _is_python(text):  # its sentences and fences, if any, are in strings and comments
        return _Block(text, "", 0, is_closed=False)
    if best := max(_fenced_blocks(text), key=_rank, default=None):
        return best
    code = _without_prose(_FENCE.split(text)[0])  # a fence with nothing after it is no code
    return _Block(code, "", max(0, text.find(code)), is_closed=False)


def _rank(block: _Block) -> tuple[int, ...]:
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
    return sum(block.is_closed for block in _fenced_blocks(text, may_go_on=True))


def _fenced_blocks(text: str, *, may_go_on: bool = False) -> Iterator[_Block]:
    """Yields each code block. Models follow Markdown only loosely, so no parser of it will do.

    If the text `may_go_on`, a fence inside an unfinished string does not close a block.
    """
    place = 0
    while opening := _FENCE.search(text, place):
        language, start = _language_and_start(opening, text)
        closing = _closing_fence(opening, text, start, may_go_on)
        end, place = closing.span() if closing else (len(text), len(text))
        if closing or text[start:].strip():
            yield _Block(text[start:end], language, start, bool(closing))


def _language_and_start(opening: re.Match[str], text: str) -> tuple[str, int]:
    """Returns a block's language, and where its code starts, which may be on the fence's line."""
    info = _INFO.match(text, opening.end())
    if info and not _SQL.fullmatch(info[1]):
        return info[1], info.end()
    word = _FIRST_WORD.match(text, opening.end())
    return (word[1], word.end()) if word and _lexer(word[1]) else ("", opening.end())


def _closing_fence(
    opening: re.Match[str], text: str, start: int, may_go_on: bool
) -> re.Match[str] | None:
    """Finds the fence that ends a block, past any that the code holds in a string or a document."""
    depth = 0
    for found in _STRING_COMMENT_OR_FENCE.finditer(text, start):
        if (found["fence"] or "").startswith(opening[0]):
            info = _INFO.match(text, found.end())
            is_bare = bool(info) and not info[1]
            if (is_bare and not depth) or text.find("\n", opening.end(), found.start()) < 0:
                return found
            depth += -1 if is_bare else bool(info and info[1].isalnum())
    # The code has a string or an inner block that never ends.
    bare = re.compile(rf"{opening[0]}+[ \t\r]*+$", re.MULTILINE)
    return None if may_go_on else bare.search(text, start)


def _without_prose(text: str) -> str:
    """Strips sentences from both ends of code that has no fence. Returns "" if it is all prose."""
    if not (rest := _after_sentences(text)).strip():
        # A single word in backticks is a name that the reply mentions.
        return max((code for code in _INLINE.findall(text) if " " in code), key=len, default="")
    label = _LABEL.match(rest)
    lines = rest[label.end() if label else 0 :].split("\n")
    while lines[1:] and not (re.match(r"\s+\S", lines[-1]) or _after_sentences(lines[-1]).strip()):
        lines.pop()
    code = "\n".join(lines)
    return inline[1] if (inline := _INLINE.fullmatch(code.strip())) else code


def _after_sentences(text: str) -> str:
    opening = _OPENING.match(text)
    return text[opening.end() if opening else 0 :]


def _lexer(language: str) -> type[Lexer] | None:
    with suppress(ClassNotFound):
        return find_lexer_class_by_name(language)
    return None


def _lexer_of(block: _Block) -> type[Lexer] | None:
    return _lexer(block.language or ("sql" if _SQL.match(block.text) else "python"))


def _is_comment(kind: Any) -> bool:
    return kind in String.Doc or (kind in Comment and kind not in Comment.Preproc)


@lru_cache(maxsize=256)
def _structure(code: str) -> str:
    """Normalises code: drops its layout, and in Python also its comments and local names."""
    with suppress(*_UNREADABLE):
        return json.dumps(json.loads(code), sort_keys=True)
    with suppress(*_UNREADABLE):
        return ast.dump(_without_wording(ast.parse(code)))
    tokens = _TOKEN.findall(code.rstrip("; \n"))
    if _SQL.match(code):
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
