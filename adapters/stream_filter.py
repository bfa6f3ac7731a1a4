"""Follows a running graph, and tells which text is certain to be in its reply.

A streamed piece cannot be taken back, so text counts only where no vote can change it.
"""

from collections.abc import Mapping
from typing import Any

from ..graphs import ReasoningGraph
from ..graphs.rewiring import has_own_nodes
from ..llm_backends.templates.calls import words_before_calls
from ..llm_backends.templates.chat_format import chat_format_of
from ..nodes.prompt.instructions import callable_tools
from ..nodes.runtime.settings import Settings

STREAM_MODES: Any = ["updates", "custom", "values"]
REASONING, CONTENT = "reasoning_content", "content"


class StreamFilter:
    """Filters a graph's stream in `STREAM_MODES`, and keeps its latest `state`."""

    def __init__(self, graph: ReasoningGraph[Any], settings: Settings) -> None:
        self.state: Mapping[str, Any] = {}
        self.characters = 0
        """How much has been decoded, on any path."""
        self._graph, self._settings = graph, settings
        self._may_change = has_own_nodes(graph)
        self._written = {REASONING: "", CONTENT: ""}
        self._sent = self._written.copy()
        self._is_open = self._is_trimmed = True
        self._has_one_reply = False
        self._reply_path: list[int] | None = None
        self._call_path: list[int] | None = None
        self._announcements: list[str] = []
        self._header = ""

    def add(self, mode: str, item: Any) -> dict[str, str]:
        """Returns the text that the item adds to the reply's `content` or `reasoning_content`."""
        if mode == "values":
            self.state = item
        elif mode == "updates":
            for update in filter(None, item.values()):
                if not self._may_change and "task" in update and "wave" in update:
                    self._start(update["task"], [*update["wave"], *update.get("queued", [])])
        elif item["type"] == "token":
            self.characters += len(item["text"])
            if not self._may_change and (key := self._part_of(item)):
                self._written[key] += item["text"]
                new = self._certain(key)[len(self._sent[key]) :]
                self._sent[key] += new
                return {key: new} if new else {}
        return {}

    def rest(self, content: str, reasoning: str) -> dict[str, str]:
        """Returns what the finished reply has beyond the text that `add` has given out."""
        if not content.startswith(self._sent[CONTENT]):
            raise RuntimeError("The reply does not begin with the text that was streamed.")
        whole = {REASONING: reasoning, CONTENT: content}
        return {key: new for key in whole if (new := whole[key][len(self._sent[key]) :])}

    def _start(self, task: Mapping[str, Any], stems: list[Mapping[str, Any]]) -> None:
        self._is_trimmed, kind = task["from_messages"], task["answer_format"]
        is_lone = len(stems) == 1 and "passages" not in task
        if kind == "tools":
            chat = chat_format_of(self._graph.backend.load_tokenizer())
            names = [tool["name"] for tool in callable_tools(self._settings)]
            self._announcements, self._header = chat.calls.announcements(names), chat.reply_header
            # A drafted call may still give way to words, which then start a path of their own.
            self._call_path = stems[0]["ranks"] if stems[0].get("is_constrained") else None
        self._has_one_reply = is_lone and (kind in ("text", "tools") or self._is_own(task))
        # A completion holds its thinking, after tokens that the model did not write.
        self._is_open = self._is_trimmed or not (task["thinking"] or "thought" in task)

    def _is_own(self, task: Mapping[str, Any]) -> bool:
        """Tells whether a short answer's one path never forks, and is sent as it is."""
        plain = {"reply": "own", "backtracking": "none", "branch_step": 1}
        settings = self._settings
        return (
            task["answer_format"] == "short"
            and {n: settings.resolved(n) for n in plain if hasattr(settings, n)} == plain
            and not (task["thinking"] or self._graph._given.get("backtracking"))
        )

    def _part_of(self, event: Mapping[str, Any]) -> str | None:
        if event["part"] == "thinking":
            return REASONING
        path = event.get("path", [])
        if event["part"] != "reasoning" or not (self._has_one_reply and self._is_open):
            return None
        if self._reply_path is None and len(path) == 1 and path != self._call_path:
            self._reply_path = path
        return CONTENT if path == self._reply_path else None

    def _certain(self, key: str) -> str:
        text = self._written[key]
        if key == CONTENT:
            text = words_before_calls(text[len(self._header) :], self._announcements)
        return text.strip() if self._is_trimmed else text
