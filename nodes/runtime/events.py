"""What the nodes send to LangGraph's `custom` stream. Each event is a plain dict."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

Part = Literal["thinking", "trunk", "reasoning", "answer", "summary"]


class Label(TypedDict):
    """Which text is being written: a part of a GCoT path, named by its ranks, or of a round."""

    path: NotRequired[list[int]]
    round: NotRequired[int]
    part: Part


class TokenEvent(Label):
    """A new piece of a text. The events with one label add up to the whole text."""

    type: Literal["token"]
    text: str


class ValleyEvent(TypedDict):
    """A path forks because of its token at `position`, counted from 1."""

    type: Literal["valley"]
    path: list[int]
    position: int
    token: str
    prob: float


class ClusterEvent(TypedDict):
    """A cluster of the vote. `paths` indexes the result's, and `confidence` is their weight."""

    type: Literal["cluster"]
    answer: str
    confidence: float
    paths: list[int]
    is_winner: bool


class RollbackEvent(TypedDict):
    """A rollback, in which `summary` replaced `removed` and left `depth` frames."""

    type: Literal["rollback"]
    round: int
    rollback_to: int
    removed: str
    summary: str
    depth: int


Event = TokenEvent | ValleyEvent | ClusterEvent | RollbackEvent
