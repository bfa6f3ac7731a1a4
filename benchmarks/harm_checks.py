"""Reads the cases in `harm_cases/`, and judges a result against one.

Each TOML file is one kind of work. Its `[[cases]]` may have these keys, and a key at the top of the
file holds for all of them:

    question   The request; or `messages`, a conversation in OpenAI's form.
    passages   Texts to answer from.
    settings   Such as `response_schema`, `labels`, `tools` or `system_prompt`.

A case has one of these checks:

    values     The right objects or labels. An object may leave out keys, and "null" is null.
    calls      The right turns, each a list of {name, args}. An empty list is a reply in words.
    says       A regular expression that a right reply matches; `never` is one that it must not.
    asserts    Python that runs after the reply's code.
    query      A right SQL query, whose rows on the database `script` the reply's must equal.

The cases and their right results are model-written.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from checked_problems import LIMITED, check_query

Case = dict[str, Any]

# Code is read as a user would copy it, and not by the library that is being judged.
_BLOCK = re.compile(r"```\w*\n(.*?)(?:\n```|\Z)", re.DOTALL)


def read_cases() -> Iterator[Case]:
    """Yields every case with its `id` and `kind`. Those past the 15th of a kind are held out."""
    for path in sorted(Path(__file__).with_name("harm_cases").glob("*.toml")):
        shared = tomllib.loads(path.read_text("utf-8"))
        for number, own in enumerate(shared.pop("cases"), start=1):
            settings = shared.get("settings", {}) | own.get("settings", {})
            names = {"id": f"{path.stem}-{number}", "kind": path.stem}
            yield shared | own | names | {"settings": settings, "is_held_out": number > 15}


def is_right(case: Case, result: Mapping[str, Any]) -> bool:
    """Judges the `parsed`, `tool_calls`, `answer` and `reply` of a result."""
    if "values" in case:
        given = result["answer"] if "labels" in case["settings"] else result["parsed"]
        return any(_fits(given, right) for right in case["values"])
    if "calls" in case:
        return any(_fits(result["tool_calls"], right) for right in case["calls"])
    code = next(iter(_BLOCK.findall(result["reply"])), result["reply"])
    if "asserts" in case:
        return not LIMITED["run_python"](f"{code}\n\n{case['asserts']}")[1]
    if "query" in case:
        return not check_query(case["script"], case["query"], code)
    says, never = (re.search(case.get(key, "(?!)"), result["reply"]) for key in ("says", "never"))
    return bool(says) and not never


def _fits(given: object, right: object) -> bool:
    """Compares values. A string's case, outer spaces and last full stop do not count."""
    match given, right:
        case dict(), dict():
            return all(_fits(given.get(key), value) for key, value in right.items())
        case list(), list():
            return len(given) == len(right) and all(map(_fits, given, right))
        case str(), str() if right != "null":
            return given.strip().rstrip(".").casefold() == right.rstrip(".").casefold()
    return given == (None if right == "null" else right)
