"""SQL questions and HumanEval, each with a checker that runs the answer in a limited subprocess.

The questions in `databases/` and their right queries are model-written.
"""

import json
import random
import re
import runpy
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
LIMITED = runpy.run_path(str(HERE.parent / "examples/limited.py"))
FUNCTIONS_FOR_DESIGN = 22


@dataclass(frozen=True)
class Problem:
    question: str
    check: Callable[[str], str]
    """Returns what is wrong with an answer, or nothing."""
    opening: str
    """What a user could write for the model, as every reply begins with it."""


def sql_problems(use: str) -> Iterator[Problem]:
    for path in sorted((HERE / "databases").glob("*.toml")):
        if (database := tomllib.loads(path.read_text("utf-8")))["use"] == use:
            script = database["schema"] + "".join(_inserts(database))
            for question, right in database["questions"].items():
                asked = f"{database['schema']}\n\nWrite one SQLite query. {question}"
                yield Problem(asked, cache(partial(check_query, script, right)), "```sql\n")


def function_rows(data: Path, use: str) -> list[dict[str, str]]:
    rows = list(map(json.loads, (data / "HumanEval.jsonl").read_text("utf-8").splitlines()))
    random.Random(0).shuffle(rows)
    return rows[:FUNCTIONS_FOR_DESIGN] if use == "design" else rows[FUNCTIONS_FOR_DESIGN:]


def function_problems(data: Path, use: str) -> Iterator[Problem]:
    for row in function_rows(data, use):
        opening = f"```python\n{row['prompt'].strip()}\n"
        asked = f"Complete this Python function.\n{opening}```"
        yield Problem(asked, cache(partial(check_function, row)), opening)


def _inserts(database: dict[str, Any]) -> Iterator[str]:
    """Fills the tables at random. The last is the long one, and some rows are never referred to."""
    rng, tables = random.Random(0), re.findall(r"TABLE (\w+) \((.*)\)", database["schema"])

    def value(name: str, kind: str, row: int) -> object:
        if name in database["values"]:
            return rng.choice(database["values"][name])
        if name.endswith("_id"):
            return rng.randint(1, 10)
        return {
            "TEXT": f"{name} {row}",
            "INTEGER": rng.randint(1, 900),
            "REAL": rng.randint(100, 9000) / 4,
            "DATE": str(date(2023, 1, 1) + timedelta(rng.randrange(1095))),
        }[kind]

    for table, columns in tables:
        for row in range(1, 41 if table == tables[-1][0] else 13):
            others = (value(*column.split(), row) for column in columns.split(", ")[1:])
            yield f"INSERT INTO {table} VALUES {(row, *others)};"


def spelt(rows: Iterable[Iterable[object]]) -> list[list[str]]:
    """Ignores the order of rows and columns, and the rounding of a sum."""
    cells = ([f"{c:.6g}" if isinstance(c, int | float) else str(c) for c in row] for row in rows)
    return sorted(map(sorted, cells))


def check_query(script: str, right: str, query: str) -> str:
    (rows, error), (wanted, _) = (LIMITED["run_sql"](script, one) for one in (query, right))
    assert wanted, right
    return error or ("" if spelt(rows) == spelt(wanted) else "The query returns the wrong result.")


def check_function(row: dict[str, str], code: str) -> str:
    # The prompt brings its imports and helpers.
    source = f"{row['prompt']}\n\n{code}\n\n{row['test']}\ncheck({row['entry_point']})\n"
    return LIMITED["run_python"](source)[1]
