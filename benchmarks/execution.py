"""Scores `execute=` on Spider and HumanEval, against samples that get the same vote and tokens.

No method sees a right result: a query is only run, and a function is only called on its tests'
first inputs. A sample starts inside the code, so it pays for no words around it. Models' functions
run in a limited subprocess. A stopped run resumes.
"""

import ast
import asyncio
import json
import random
import runpy
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from checked_problems import HERE, LIMITED, check_function, function_rows, spelt
from common import GRANITE, Row, gain, options, points, print_table, resumed, score
from repairs import TEMPERATURE, written

from backtrail.experiments import intervals
from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import Backend, CachedBackend, TransformersBackend
from backtrail.nodes.formats.code import Code
from backtrail.nodes.shared.execution import holds_nothing
from backtrail.nodes.text.words import request_in, stems_of_names
from backtrail.nodes.voting.candidate import Candidate
from backtrail.nodes.voting.results import by_result
from backtrail.nodes.voting.tally import tally

ROWS_OF = runpy.run_path(str(HERE.parent / "examples/ask_database.py"))["rows_of"]
FOR_DESIGN = {
    *("battle_death", "concert_singer", "employee_hire_evaluation", "museum_visit", "tvshow")
}
SETTINGS: Row = {"max_new_tokens": 512, "template_args": {"enable_thinking": False}}
INPUTS, AT_ONCE = 8, 12
_RECORDING = """
import copy, random
random.seed(0)
calls = []
check(lambda *given: calls.append(copy.deepcopy(given)) or {name}(*given))
print(calls[:{count}])"""


@dataclass(frozen=True)
class Problem:
    question: str
    opening: str
    """What a user could write for the model, as every reply begins with it."""
    run: Callable[[str], object]
    is_right: Callable[[str], bool]
    """Only the scoring calls this."""


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def spider(data: Path, use: str) -> Iterator[Problem]:
    def is_right(run: Callable[[str], Any], right: str, query: str) -> bool:
        return isinstance(rows := run(query), list) and spelt(rows) == spelt(run(right))

    for one in map(json.loads, (data / "spider.jsonl").read_text("utf-8").splitlines()):
        if (one["name"] in FOR_DESIGN) == (use == "design"):
            (file := Path(_folder().name, f"{one['name']}.db")).unlink(missing_ok=True)
            with closing(sqlite3.connect(file)) as database:
                database.executescript(f"BEGIN;{one['schema']}{one['rows']}COMMIT;")
            run = cache(partial(ROWS_OF, file))
            for asked in one["questions"]:
                question = f"{one['schema']}\n\nWrite one SQLite query. {asked['question']}"
                yield Problem(question, "```sql\n", run, partial(is_right, run, asked["sql"]))


def human_eval(data: Path, use: str) -> Iterator[Problem]:
    @cache
    def inputs(program: str) -> str:
        return LIMITED["run_python"](program)[0].strip().rpartition("\n")[2] or "[]"

    def run(row: Row, code: str) -> object:
        name, solved = row["entry_point"], row["prompt"] + row.get("canonical_solution", "")
        given = inputs(solved + row["test"] + _RECORDING.format(name=name, count=INPUTS))
        calls = f"print('\\n', [{name}(*given) for given in {given}])"
        printed, error = LIMITED["run_python"](f"{row['prompt']}\n\n{code}\n\n{calls}")
        last = printed.strip().rpartition("\n")[2].strip()
        try:
            return RuntimeError(error) if error else ast.literal_eval(last)
        except (ValueError, SyntaxError):
            return last

    for row in function_rows(data, use):
        opening = f"```python\n{row['prompt'].strip()}\n"
        question = f"Complete this Python function.\n{opening}```"
        passes = cache(lambda code, row=row: not check_function(row, code))
        yield Problem(question, opening, cache(partial(run, row)), passes)


PARTS = {"sql": spider, "python": human_eval}
METHODS = {"gcot": (create_gcot, GCoTSettings), "recroll": (create_recroll, RecRollSettings)}


async def searched(backend: Backend, method: str, problem: Problem) -> Row:
    create, settings = METHODS[method]
    graph = create(backend, settings(**SETTINGS), execute=lambda _, code: problem.run(code))
    result = await graph.ainvoke({"question": problem.question})
    tried = result.get("paths") or result["rounds"]
    return {
        "answer": result["answer"],
        "confidence": result["confidence"],
        "tokens": result["usage"]["generated_tokens"],
        "tried": [one["answer"] for one in tried],
        "first_tokens": len(tried[0].get("token_ids") or tried[0]["probs"]),
    }


async def sampled(backend: Backend, problem: Problem, budget: float) -> Row:
    """Draws samples until they have `budget` tokens, so the last one goes past it."""
    tried, spent = list[str](), 0
    while spent < budget:
        sampling = {"temperature": TEMPERATURE, "seed": len(tried)}
        _, code, tokens = await written(backend, problem.question, [], problem.opening, **sampling)
        tried, spent = [*tried, code], spent + max(1, tokens)
    return {"tried": tried, "tokens": spent}


def voted(problem: Problem, row: Row, *, with_words: bool) -> Row:
    """Gives each sample one vote, under the same evidence as our own candidates."""
    results, candidates = [problem.run(code) for code in row["tried"]], list[Candidate]()
    asked = stems_of_names(request_in(problem.question)) if with_words else set()
    for code, result in zip(row["tried"], results, strict=True):
        for start, end in Code().asides(code):
            code = code[:start] + " " * (end - start) + code[end:]
        execution = {
            "error": "" if isinstance(result, Exception) or not code else None,
            "is_empty": holds_nothing(result),
            "outcome": results.index(result),
            "words_used": len(asked & stems_of_names(code)),
        }
        candidates.append(
            Candidate({"answer": code, "execution": execution}, None, 1 / len(results))
        )
    best = next(iter(tally(by_result(candidates))), None)
    answer = row["tried"][best.leader if best else 0]
    return {**row, "answer": answer, "confidence": best.weight if best else 0.0}


def report(title: str, problems: list[Problem], methods: dict[str, list[Row]]) -> None:
    def right(rows: list[Row]) -> list[bool]:
        return [one.is_right(row["answer"]) for one, row in zip(problems, rows, strict=True)]

    scores, table = {name: right(rows) for name, rows in methods.items()}, []
    ours = next(iter(methods))
    for name, rows in methods.items():
        sure = [row["confidence"] for row in rows if "confidence" in row]
        has_it = (any(map(p.is_right, r["tried"])) for p, r in zip(problems, rows, strict=True))
        table.append(
            {
                "Method": name,
                "Score": score(scores[name]),
                f"Gain of {ours}": gain(scores[ours], scores[name]),
                "Best candidate": f"{100 * fmean(has_it):.0f}",
                "Tokens": f"{fmean(row['tokens'] for row in rows):.0f}",
                "AUROC": points(intervals.auroc(sure, scores[name])) if sure else "",
            }
        )
    print_table(title, table)


async def compare(backend: Backend, problems: list[Problem], names: list[str], out: Path) -> None:
    async def rows_of(name: str, job: Callable[[Problem], Any]) -> list[Row]:
        jobs = {str(index): partial(job, one) for index, one in enumerate(problems)}
        return await resumed(out / f"{name}.jsonl", jobs, AT_ONCE)

    methods = {
        name: await rows_of(name, partial(searched, backend, name))
        for name in names
        if name in METHODS
    }
    ours = next(iter(methods.values()))
    methods["greedy"] = [
        {"answer": row["tried"][0], "tried": row["tried"][:1], "tokens": row["first_tokens"]}
        for row in ours
    ]
    if "samples" in names:
        budget = fmean(row["tokens"] for row in ours)
        drawn = await rows_of("samples", lambda one: sampled(backend, one, budget))
        for name, with_words in ("samples, our vote", True), ("samples, results only", False):
            pairs = zip(problems, drawn, strict=True)
            methods[name] = [voted(one, row, with_words=with_words) for one, row in pairs]
    report(f"{out.name}, {len(problems)} problems", problems, methods)


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="execution", data="spider and HumanEval.jsonl")
    parser.add_argument("--dtype", default="int8")
    parser.add_argument("--use", choices=["score", "design"], default="score")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    names = [*METHODS, "samples"]
    parser.add_argument("--methods", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    if not METHODS.keys() & args.methods:
        parser.error("Samples get the tokens of gcot or recroll, so name one of those too.")
    args.out.mkdir(parents=True, exist_ok=True)
    model = TransformersBackend(args.model, device="cpu", dtype=args.dtype, cache_bytes=2**29)
    backend = CachedBackend(model, args.out / "tokens.db")
    for part in args.parts:
        problems = list(PARTS[part](args.data, args.use))
        random.Random(0).shuffle(problems)
        asyncio.run(compare(backend, problems[: args.limit], args.methods, args.out / part))


if __name__ == "__main__":
    main()
