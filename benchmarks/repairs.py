"""Scores RecRoll's repairs against retries that have the same checker and as many tokens.

Every method starts from the same greedy reply. A rival then gives each unsolved problem one more
try, again and again, until it has generated as many tokens in all as RecRoll did. Models' code runs
in a limited subprocess. A stopped run resumes.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from checked_problems import Problem, function_problems, sql_problems
from common import (
    GRANITE,
    Row,
    gain,
    options,
    print_table,
    resumed,
    score,
)

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import Backend, CachedBackend, Request, TransformersBackend
from backtrail.nodes.formats.code import Code

# Every method's reply ends with its code, and so pays for no explanation.
END_OF_CODE = "```\n\n"
SETTINGS = RecRollSettings(
    answer_format="code",
    max_new_tokens=512,
    stop=(END_OF_CODE,),
    template_args={"enable_thinking": False},
)
TEMPERATURE = 0.8
AT_ONCE = 24

Try = dict[str, Any]
"""One answer: its `text`, the `tokens` generated for it, and the checker's `error`."""
Rival = Callable[[Backend, Problem, list[Try]], Awaitable[Try]]


async def recroll(backend: Backend, problem: Problem) -> Row:
    def verifier(attempt: Any) -> tuple[bool, str]:
        return not (error := problem.check(attempt.answer)), error

    graph = create_recroll(backend, SETTINGS, verifier=verifier)
    tries = [
        {
            "text": played["kept_text"] + played["text"],
            "tokens": played["generated_tokens"],
            "error": played["verdict"]["message"],
            "move": played.get("move"),
            "kept": played["kept_text"],
        }
        for played in (await graph.ainvoke({"question": problem.question}))["rounds"]
    ]
    return {"tries": tries}


async def written(
    backend: Backend, question: str, said: Sequence[str], opening: str, **sampling: Any
) -> tuple[str, str, int]:
    """Has the model go on from the question, the turns in `said`, and the reply's `opening`.

    Returns the reply, its code, and the number of tokens generated.
    """
    tokenizer, roles, ids = backend.load_tokenizer(), ("user", "assistant"), list[int]()
    turns = [{"role": roles[i % 2], "content": t} for i, t in enumerate([question, *said])]
    prompt = tokenizer.encode_chat(turns, **SETTINGS.template_args) or []
    limit = SETTINGS.max_new_tokens
    request = Request(prompt + tokenizer.encode(opening), max_new_tokens=limit, **sampling)
    async with aclosing(backend.astream(request)) as tokens:
        async for token in tokens:
            ids += [] if token.id in tokenizer.end_ids else [token.id]
            if END_OF_CODE in tokenizer.decode(ids[-8:]):
                break
    text = opening + tokenizer.decode(ids).partition(END_OF_CODE)[0]
    return text, Code().read(None, text, len(ids) == limit), len(ids)  # pyright: ignore


async def retry(
    backend: Backend, problem: Problem, said: Sequence[str], opening: str = "", **sampling: Any
) -> Try:
    text, answer, tokens = await written(backend, problem.question, said, opening, **sampling)
    return {"text": text, "tokens": tokens, "error": await asyncio.to_thread(problem.check, answer)}


async def sampled(backend: Backend, problem: Problem, tries: list[Try]) -> Try:
    return await retry(backend, problem, [], temperature=TEMPERATURE, seed=len(tries))


async def prefilled(backend: Backend, problem: Problem, tries: list[Try]) -> Try:
    """Samples only what follows the fence, and any signature that the question gives."""
    sampling = {"temperature": TEMPERATURE, "seed": len(tries)}
    return await retry(backend, problem, [], problem.opening, **sampling)


async def chat(backend: Backend, problem: Problem, tries: list[Try]) -> Try:
    """Answers the last reply with its error. It is greedy at first, and then samples."""
    text, error = tries[-1]["text"], tries[-1]["error"]
    said = [text + "```" * (text.count("```") % 2), f"That was rejected:\n{error}\nCorrect it."]
    sampling = {"temperature": TEMPERATURE * (len(tries) > 1), "seed": len(tries)}
    return await retry(backend, problem, said, **sampling)


RIVALS: dict[str, Rival] = {"sampled": sampled, "prefilled": prefilled, "chat": chat}


async def matched(
    backend: Backend, rival: Rival, problems: list[Problem], ours: list[list[Try]], file: Path
) -> list[list[Try]]:
    rows = [tries[:1] for tries in ours]
    while (left := tokens_in(ours) - tokens_in(rows)) > 0:
        unsolved = [i for i, tries in enumerate(rows) if tries[-1]["error"]]
        if not (turn := sorted(unsolved, key=lambda i: len(rows[i]))[:AT_ONCE]):
            break
        jobs = {f"{i} {len(rows[i])}": partial(rival, backend, problems[i], rows[i]) for i in turn}
        for index, result in zip(turn, await resumed(file, jobs, AT_ONCE), strict=True):
            if left > 0:  # the try that passes the budget still counts
                rows[index].append(result)
                left -= max(1, result["tokens"])
    return rows


def tokens_in(rows: list[list[Try]]) -> int:
    return sum(one["tokens"] for tries in rows for one in tries)


def report(title: str, methods: dict[str, list[list[Try]]]) -> None:
    solved = {name: [not tries[-1]["error"] for tries in rows] for name, rows in methods.items()}
    table = [
        {
            "Method": name,
            "Solved": sum(solved[name]),
            "Score": score(solved[name]),
            "Gain of recroll": gain(solved["recroll"], solved[name]),
            "Tokens": f"{tokens_in(rows) / len(rows):.0f}",
            "Checks": f"{sum(map(len, rows)) / len(rows):.1f}",
        }
        for name, rows in methods.items()
    ]
    print_table(title, table)
    repairs = [one for tries in methods["recroll"] for one in tries[1:]]
    moves = pd.DataFrame(repairs, columns=["move", "error", "tokens"])
    moves = moves.assign(tries=1, solved=moves.error == "").drop(columns="error")
    print_table("RecRoll's moves", moves.groupby("move").sum())


async def compare(backend: Backend, problems: list[Problem], rivals: list[str], out: Path) -> None:
    jobs = {str(i): partial(recroll, backend, one) for i, one in enumerate(problems)}
    ours = [row["tries"] for row in await resumed(out / "recroll.jsonl", jobs, AT_ONCE)]
    methods = {"recroll": ours, "greedy": [tries[:1] for tries in ours]}
    for name in rivals:
        methods[name] = await matched(backend, RIVALS[name], problems, ours, out / f"{name}.jsonl")
    report(f"{out.name}, {len(problems)} problems", methods)


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="repairs", data="HumanEval.jsonl")
    parser.add_argument("--dtype", default="int8")
    parser.add_argument("--use", choices=["score", "design"], default="score")
    parser.add_argument("--parts", nargs="+", choices=["sql", "python"], default=["sql", "python"])
    parser.add_argument("--rivals", nargs="*", choices=[*RIVALS], default=[*RIVALS])
    parser.add_argument("--every", type=int, default=1, help="Take every nth problem.")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = TransformersBackend(args.model, device="cpu", dtype=args.dtype)
    backend = CachedBackend(model, args.out / "tokens.db")
    for part in args.parts:
        problems = (
            sql_problems(args.use) if part == "sql" else function_problems(args.data, args.use)
        )
        asyncio.run(
            compare(backend, [*problems][:: args.every][: args.limit], args.rivals, args.out / part)
        )


if __name__ == "__main__":
    main()
