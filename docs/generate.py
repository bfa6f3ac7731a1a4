"""Rewrites langgraph.json and the parts of the docs that come from the code: `make docs`."""

import json
from pathlib import Path
from typing import Any

from backtrail.graphs import GCoTSettings, RecRollSettings, studio
from backtrail.nodes.runtime.settings import Settings
from backtrail.training import TrainingSettings

MARK = "<!-- `make docs` writes everything below this line. -->\n"

_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def pages() -> dict[Path, str]:
    generated = {"settings.md": _settings(), "studio.md": _drawings()}
    paths = {Path(__file__).with_name(name): text for name, text in generated.items()}
    return {
        path: path.read_text(encoding="utf-8").partition(MARK)[0] + MARK + text
        for path, text in paths.items()
    }


def _drawings() -> str:
    def drawing(name: str) -> str:
        graph = studio.GRAPHS[name].get_graph(xray=True)
        graph.edges.sort(key=lambda edge: (edge.source, edge.target))
        return graph.draw_mermaid()

    return "".join(f"\n### {name}\n\n```mermaid\n{drawing(name)}```\n" for name in studio.GRAPHS)


def _settings() -> str:
    text = ""
    for kind in (Settings, GCoTSettings, RecRollSettings, TrainingSettings):
        text += f"\n## {'Both methods' if kind is Settings else kind.__name__}\n\n"
        text += "| Setting | Default | Values | Meaning |\n|---|---|---|---|\n"
        for name, field in kind.model_json_schema()["properties"].items():
            if kind in (Settings, TrainingSettings) or name not in Settings.model_fields:
                default = json.dumps(field["default"])
                text += f"| `{name}` | `{default}` | {_values(field)} | {field['description']} |\n"
    return text


def _values(field: dict[str, Any]) -> str:
    field = field.get("anyOf", [field])[0]
    if names := field.get("items", field).get("enum"):
        return ", ".join(f"`{name}`" for name in names)
    bounds = [f"{sign} {field[key]:,}" for key, sign in _BOUNDS.items() if key in field]
    return ", ".join(bounds) or field["type"]


def studio_config() -> dict[Path, str]:
    graphs = {name: f"{studio.__name__}:{name}" for name in studio.GRAPHS}
    text = json.dumps({"dependencies": ["."], "graphs": graphs}, indent=2) + "\n"
    return {Path(__file__).parents[1] / "langgraph.json": text}


if __name__ == "__main__":
    for path, text in (pages() | studio_config()).items():
        path.write_text(text, encoding="utf-8")
