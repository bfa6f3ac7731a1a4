"""Extracts fields from each text file in a folder, and marks the cells to check."""

import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import TransformersBackend

NAMES = ["company", "date", "address", "total"]
SCHEMA: Any = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in NAMES},
    "required": NAMES,
}
LEAST_CONFIDENCE = 0.6  # with a selector, use its threshold


def printable(value: object) -> str:
    return "".join(one if one.isprintable() else " " for one in str(value))


def cell(field: dict[str, Any]) -> Text:
    if field["confidence"] >= LEAST_CONFIDENCE:
        return Text(printable(field["value"]))
    others = "".join(f"\nor {printable(one['value'])}" for one in field["alternatives"][:1])
    return Text(f"? {printable(field['value'])}{others}", style="yellow")


def tabulate(graph: Any, folder: Path) -> Table:
    table = Table("file", *NAMES, show_lines=True)
    for path in sorted(folder.glob("*.txt")):
        try:
            fields = graph.invoke({"question": path.read_text("utf-8-sig")})["fields"]
            cells = [cell(fields[f"/{name}"]) for name in NAMES]
        except ValueError as error:  # one bad file must not cost the others
            cells = [Text(printable(error), style="red")]
        table.add_row(Text(printable(path.name)), *cells)
    return table


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit("Give a folder of .txt files.")
    backend = TransformersBackend("ibm-granite/granite-4.0-350m")
    gcot = create_gcot(backend, GCoTSettings(response_schema=SCHEMA))
    Console().print(tabulate(gcot, Path(sys.argv[1])))
