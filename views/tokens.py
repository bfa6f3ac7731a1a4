"""Draws the text of a path or a round: a `span` for each token, and its code as blocks."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from markupsafe import Markup

from ..nodes.decoding.transcript import Pieces
from ..nodes.voting.candidate import Record
from .terminal import visible
from .tree import Branch

_FENCED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_SURE = 0.9
_MAX_CARRIED_CHARACTERS = 400
_MAX_LINE_START = 40


@dataclass
class Piece:
    """A token, or without a `prob` some text that cannot be forked."""

    text: str
    prob: float | None = None
    classes: set[str] = field(default_factory=set)
    is_code: bool = False


def path_texts(result: Record) -> list[list[Piece]]:
    """Returns each path's tokens, with its valleys and forks marked."""
    texts = [_with_code(_tokens(path), result) for path in result["paths"]]
    # The other searches fork at a likely alternative, and not before a dip.
    has_valleys = result["algorithm"] in (None, "branching", "sampling", "beam")
    for path, pieces in zip(result["paths"], texts, strict=True):
        if path["parent"] is not None and "given" not in path:
            if has_valleys:
                _mark(texts[path["parent"]], path["valley"] - 1, path["valley"], "valley")
            _mark(pieces, path["fork_position"] - 1, path["fork_position"], "fork")
    return texts


def branch_html(branch: Branch, texts: list[list[Piece]]) -> Markup:
    """Draws the tokens that a branch's paths share, with the marks of them all."""
    first, *others = (texts[path][branch.start : branch.end] for path in branch.paths)
    for other in others:
        for piece, twin in zip(first, other, strict=True):
            piece.classes |= twin.classes
    # Code that parts in mid-line is easier to read with the start of that line.
    before = "".join(piece.text for piece in texts[branch.paths[0]][: branch.start])
    line = before.rpartition("\n")[2] if first and first[0].is_code else ""
    line = line if len(line) < _MAX_LINE_START else f"…{line[-_MAX_LINE_START:]}"
    return _html([Piece(line, classes={"carried"}, is_code=True)] * bool(line) + first)


def round_html(played: Record, result: Record) -> Markup:
    """Draws the trace that a round began with and its own tokens, and marks what was removed."""
    kept, whole = played["kept_text"], len(played["kept_text"] + played["text"])
    # Older checkpoints say how many segments were kept, but not where they end.
    is_whole = played["summary"] is None or played["rollback_to"]
    cut = played.get("kept_characters", whole if is_whole else 0)
    own = _tokens(played) if "tokens" in played else [Piece(char) for char in played["text"]]
    first_removed = Pieces(piece.text for piece in own).token_at(max(0, cut - len(kept)))
    _mark(own, first_removed, len(own), "removed")
    _mark(own, 0, played.get("given", [0])[0], "carried")
    return _html(_with_code([*_carried(played, cut), *own], result))


def shortened(text: str, limit: int) -> str:
    """Shortens a text by cutting out its middle, since a question follows its passage."""
    return text if len(text) <= limit else f"{text[: limit // 4]} … {text[-3 * limit // 4 :]}"


def _carried(played: Record, cut: int) -> Iterator[Piece]:
    kept, summaries = played["kept_text"], list[range]()
    for frame in played.get("kept_stack", []):
        if (start := kept.rfind(frame["text"])) >= 0:
            summaries.append(range(start, start + len(frame["text"])))
    edges = {0, min(cut, len(kept)), len(kept), *(e for s in summaries for e in (s.start, s.stop))}
    for start, end in pairwise(sorted(edges)):
        classes = {"carried"} | ({"removed"} if start >= cut else set())
        classes |= {"frame" for summary in summaries if start in summary}
        for line in re.findall(r".*\n+|.+", shortened(kept[start:end], _MAX_CARRIED_CHARACTERS)):
            yield Piece(line, classes=classes)


def _tokens(record: Record) -> list[Piece]:
    pieces = list(map(Piece, record["tokens"], record["probs"]))
    start, end = record.get("given", (0, 0))
    _mark(pieces, start, end, "yours")
    return pieces


def _mark(pieces: list[Piece], start: int, end: int, name: str) -> None:
    for piece in pieces[start:end]:
        piece.classes.add(name)


def _with_code(pieces: list[Piece], result: Record) -> list[Piece]:
    """Marks the pieces in fences, or all if the answer is code or JSON that has none."""
    text = Pieces(piece.text for piece in pieces)
    blocks = [found.span() for found in _FENCED.finditer(text.text)]
    is_code = result["answer_format"] in ("code", "json") or result["tool_calls"]
    for start, end in blocks or [(0, len(text.text))] * bool(is_code and text.text):
        for index in text.tokens_of(start, end):
            pieces[index].is_code = True
    return pieces


def _html(pieces: Sequence[Piece]) -> Markup:
    parts = []
    for is_code, run in groupby(pieces, key=lambda piece: piece.is_code):
        inner = "".join(map(_element, run))
        parts.append(f"<code>{inner}</code>" if is_code else inner)
    return Markup("".join(parts))


def _element(piece: Piece) -> str:
    text, classes = html.escape(visible(piece.text)), sorted(piece.classes)
    classes += ["break"] * text.startswith("\n")
    text = text.replace("\n\n", "\n<small>\n</small>")  # an empty line needs less height
    attributes = f' class="{" ".join(classes)}"' if classes else ""
    if piece.prob is None:
        return f"<i{attributes}>{text}</i>"
    if piece.prob < _SURE:
        attributes += f' style="--p:{piece.prob:.2f}"'
    return f'<span title="{piece.prob:.1%}"{attributes}>{text}</span>'
