"""Rewrites langgraph.json and the parts of the docs that come from the code: `make docs`."""

import inspect
import json
from importlib import import_module
from pathlib import Path
from typing import Any

from backtrail.graphs import GCoTSettings, RecRollSettings, studio
from backtrail.nodes.runtime.settings import Settings
from backtrail.training import TrainingSettings

MARK = "<!-- `make docs` writes everything below this line. -->\n"

_PACKAGES = ("graphs", "adapters", "llm_backends", "experiments", "views", "training", "nodes")
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def pages() -> dict[Path, str]:
    generated = {"settings.md": _settings(), "studio.md": _drawings(), "reference.md": _reference()}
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

    names = [name for name in studio.GRAPHS if name != "recroll_gcot"]  # it only nests those two
    return "".join(f"\n### {name}\n\n```mermaid\n{drawing(name)}```\n" for name in names)


def _reference() -> str:
    text = ""
    for package in (import_module(f"backtrail.{name}") for name in _PACKAGES):
        text += f"\n## {package.__name__}\n\n"
        for name in package.__all__:
            text += _entry(name, public := getattr(package, name))
            for method, member in vars(public).items() if inspect.isclass(public) else ():
                member = getattr(member, "__func__", member)  # a class method's function
                if inspect.isfunction(member) and member.__doc__ and method[0] != "_":
                    text += "  " + _entry(f".{method}", member)
    return text


def _entry(name: str, public: Any) -> str:
    summary = " ".join(inspect.cleandoc(public.__doc__ or "").split("\n\n")[0].split())
    function = vars(public).get("__init__") if inspect.isclass(public) else public
    if not inspect.isfunction(function) or function.__module__ != public.__module__:
        return f"- `{name}` {summary}".rstrip() + "\n"
    given = inspect.signature(function).parameters.values()
    names = [
        f"**{one.name}"
        if one.kind is one.VAR_KEYWORD
        else one.name + "=" * (one.default is not one.empty)
        for one in given
        if one.name not in ("self", "cls") and one.name[0] != "_"
    ]
    return f"- `{name}({', '.join(names)})` {summary}\n"


def _settings() -> str:
    text = ""
    for kind in (Settings, GCoTSettings, RecRollSettings, TrainingSettings):
        text += f"\n## {'Both methods' if kind is Settings else kind.__name__}\n\n"
        text += "| Setting | Default, and values | Meaning |\n|---|---|---|\n"
        for name, field in kind.model_json_schema()["properties"].items():
            if kind in (Settings, TrainingSettings) or name not in Settings.model_fields:
                default, values = f"`{json.dumps(field['default'])}`", _values(field)
                # A default such as 10 shows its own type.
                cell = default if values == field.get("type") else f"{default}; {values}"
                text += f"| `{name}` | {cell} | {field['description']} |\n"
    return text


def _values(field: dict[str, Any]) -> str:
    if kinds := field.get("oneOf"):
        return " or ".join(kind["type"] for kind in kinds)
    field = field.get("anyOf", [field])[0]
    if names := field.get("items", field).get("enum"):
        return ", ".join(f"`{name}`" for name in names)
    if {"minimum", "maximum"} <= field.keys():
        return f"{field['minimum']:,} to {field['maximum']:,}"
    bounds = [f"{sign} {field[key]:,}" for key, sign in _BOUNDS.items() if key in field]
    return ", ".join(bounds) or field["type"]


def studio_config() -> dict[Path, str]:
    graphs = {name: f"{studio.__name__}:{name}" for name in studio.GRAPHS}
    graphs["agent"] = "./examples/recovering_agent.py:agent"
    text = json.dumps({"dependencies": ["."], "graphs": graphs}, indent=2) + "\n"
    return {Path(__file__).parents[1] / "langgraph.json": text}


if __name__ == "__main__":
    for path, text in (pages() | studio_config()).items():
        path.write_text(text, encoding="utf-8")
