"""The notebook widget: the picture that `show` draws, with the model behind it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import HTML, DisplayHandle, display

from ..graphs import ReasoningGraph
from ..graphs.forking import Forker
from .page import picture_of
from .terminal import visible

_ALTERNATIVES = 8
_TEMPLATES = Path(__file__).with_name("templates")


class Explorer(anywidget.AnyWidget):
    """Shows a result, and forks it where the user clicks. `result` has the forks made so far."""

    _esm = (_TEMPLATES / "explorer.js").read_text(encoding="utf-8")
    _css = (_TEMPLATES / "explorer.css").read_text(encoding="utf-8")
    _html = traitlets.Unicode().tag(sync=True)
    _forks = traitlets.Int().tag(sync=True)
    _copy_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, graph: ReasoningGraph[Any], result: Mapping[str, Any]) -> None:
        self._forker, self._results = Forker(graph, result), [result]
        self._copy: DisplayHandle | None = None
        super().__init__()
        self._copy_id = f"backtrail-{self.model_id}"
        self._draw()
        self.on_msg(lambda _, asked, buffers: self._answer(asked))

    @property
    def result(self) -> Mapping[str, Any]:
        return self._results[-1]

    def __repr__(self) -> str:
        return "<Explorer: run this cell to fork>"

    def _ipython_display_(self) -> None:
        # A widget is blank without its kernel. This copy then shows, and a live widget hides it.
        self._copy = display(self._still(), display_id=True)
        bundle = self._repr_mimebundle_()
        assert bundle
        display(bundle[0], metadata=bundle[1], raw=True)

    def _still(self) -> HTML:
        return HTML(f'<div class="{self._copy_id}">{self._html}</div>')

    def _draw(self) -> None:
        self._forker.result, before = self.result, self._results[-2:-1]
        page = picture_of(self.result, *before)
        assert page
        with self.hold_sync():
            self._html, self._forks = page._repr_html_(), len(self._results) - 1
        if self._copy:
            self._copy.update(self._still())

    def _answer(self, asked: Mapping[str, Any]) -> None:
        """Does what the browser asks, and ends with a reply that has the request's `id`."""
        reply: dict[str, Any] = {"error": "It was interrupted."}
        try:
            reply = self._done(asked)
        except Exception as error:  # a notebook shows nothing that a widget's handler raises
            reply = {"error": visible(str(error) or repr(error))}
        finally:
            self.send({"id": asked.get("id"), **reply})

    def _done(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        match asked["type"]:
            case "alternatives":
                found = self._forker.alternatives(asked["path"], asked["position"], _ALTERNATIVES)
                return {"tokens": [{**one, "text": visible(one["text"])} for one in found]}
            case "fork":
                self._results.append(self._fork(asked))
                self._draw()
            case "undo" if self._results[1:]:
                self._results.pop()
                self._draw()
        return {}

    def _fork(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        path, position = asked["path"], asked.get("position")
        parent = (self.result.get("paths") or self.result["rounds"])[path]
        kept = [parent.get("kept_text", ""), "".join(parent["tokens"][: position or 0])]

        def emit(event: Mapping[str, Any]) -> None:
            if event.get("type") == "token" and event["part"] == "reasoning":
                text = event["text"]
                while kept:  # the first event repeats what is on the screen
                    text = text.removeprefix(kept.pop(0))
                self.send({"id": asked["id"], "written": visible(text)})

        return self._forker.fork(path, position, asked.get("text"), asked.get("summary"), emit)
