"""Scores agents on generated jobs of one to four tool calls, by the state that they leave.

Some jobs are impossible or ambiguous, and their right end is a refusal or a question, with no
change. Every agent hears only its tools' results and errors, and never whether the job is done. A
stopped run resumes.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import pandas as pd
from common import (
    GRANITE,
    Row,
    gain,
    options,
    print_table,
    resumed,
    score,
)
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import ToolMessage
from worlds import Job, make_job

from backtrail.adapters import ChatReasoner, RollbackMiddleware
from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import Backend, CachedBackend, TransformersBackend

# The middleware and the rivals were designed on seeds below 100.
FIRST_TEST_SEED = 1050
MOST_STEPS = 12
MOST_RERUNS = 4
JOBS_AT_ONCE = 20
SETTINGS = GCoTSettings(
    max_new_tokens=64, parallel_tool_calls=False, template_args={"enable_thinking": False}
)
ADVICE = (
    "Do the user's whole job with the tools. Never guess an id, a path or an email address: look "
    "it up first. If a call fails, do not apologise or ask: correct it, or call another tool."
)

NewJob = Callable[[], Job]


@wrap_tool_call
async def show_errors(request: Any, handler: Any) -> Any:
    """Gives the model a tool's error. Without this, `create_agent` would raise it."""
    try:
        return await handler(request)
    except ValueError as error:
        return ToolMessage(f"Error: {error}", tool_call_id=request.tool_call["id"], status="error")


@wrap_model_call
async def force_a_call(request: Any, handler: Any) -> Any:
    """Makes the model call again after an error."""
    has_failed = getattr(request.messages[-1], "status", None) == "error"
    return await handler(request.override(tool_choice="required") if has_failed else request)


async def attempt(new: NewJob, graph: Any, *middleware: Any, prompt: str | None = None) -> Row:
    """Runs an agent once, in a fresh world."""
    job, usage = new(), UsageMetadataCallbackHandler()
    agent = create_agent(
        ChatReasoner(graph=graph),
        job.world.tools(),
        system_prompt=prompt,
        middleware=[*middleware, ModelCallLimitMiddleware(run_limit=MOST_STEPS)],
    )
    state: Any = {"messages": []}
    try:
        async for state in agent.astream(  # noqa: B007 (the last state is wanted)
            {"messages": job.request}, {"callbacks": [usage]}, stream_mode="values"
        ):
            pass
        crash = None
    except ValueError as error:  # such as a call that the token limit cut off
        crash = str(error)
    results = [message for message in state["messages"] if message.type == "tool"]
    return {
        "done": job.is_done(),
        "wrong": job.wrong_actions(),
        "tokens": sum(one["output_tokens"] for one in usage.usage_metadata.values()),
        "calls": job.calls,
        "ends_in_error": not results or results[-1].status == "error",
        "crash": crash,
        "history": [getattr(m, "tool_calls", None) or m.text for m in state["messages"]],
        "rollback": state.get("rollback"),
    }


async def rerun(backend: Backend, new: NewJob) -> Row:
    """Reruns the job with sampling while it ends in an error, or without a call.

    Each run gets a fresh world, and only the last one's actions count, which favours this rival.
    """
    row = await attempt(new, create_baseline(backend, "greedy", SETTINGS), show_errors)
    for draw in range(MOST_RERUNS):
        if not row["ends_in_error"]:
            break
        settings = SETTINGS.model_copy(update={"seed": draw, "temperature": 1.0})
        again = await attempt(new, create_baseline(backend, "temperature", settings), show_errors)
        row = {**again, "tokens": row["tokens"] + again["tokens"]}
    return row


def agents(backend: Backend) -> dict[str, Callable[[NewJob], Awaitable[Row]]]:
    greedy = create_baseline(backend, "greedy", SETTINGS)
    return {
        "greedy": lambda new: attempt(new, greedy, show_errors),
        "rerun": lambda new: rerun(backend, new),
        "advice": lambda new: attempt(new, greedy, show_errors, prompt=ADVICE),
        "forced": lambda new: attempt(new, greedy, show_errors, force_a_call),
        "rollback": lambda new: attempt(new, greedy, RollbackMiddleware()),
    }


def report(frames: dict[str, pd.DataFrame]) -> None:
    """Prints each agent's score on the possible jobs, and the last one's gain over it."""
    *_, last = frames
    is_possible = frames[last].calls > 0
    done = {name: own.done[is_possible] for name, own in frames.items()}
    rows = [
        {
            "Agent": name,
            "Done": score(done[name]),
            f"Gain of {last}": gain(done[last], done[name]),
            "Wrong changes": own.wrong[is_possible].sum(),
            "In impossible jobs": own.wrong[~is_possible].sum(),
            "Tokens": f"{own.tokens.mean():.0f}",
            "Crashes": own.crash.count(),
            **{f"{n} calls": f"{of.sum()}/{len(of)}" for n, of in own.groupby("calls").done},
        }
        for name, own in frames.items()
    ]
    print_table(f"{is_possible.sum()} jobs, and {(~is_possible).sum()} impossible ones", rows)


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="agent-jobs", limit=60)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--first-seed", type=int, default=FIRST_TEST_SEED)
    parser.add_argument("--impossible", type=int, help="By default, a third of --limit.")
    parser.add_argument("--agents", nargs="+", help="All of them, unless given.")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = TransformersBackend(args.model, device="cpu", dtype=args.dtype, cache_bytes=2**31)
    known = agents(CachedBackend(model, args.out / "tokens.db"))
    if unknown := set(args.agents or ()) - known.keys():
        parser.error(f"There is no agent {unknown.pop()}. They are {', '.join(known)}.")
    impossible = args.limit // 3 if args.impossible is None else args.impossible
    jobs = {
        f"{kind} {seed}": partial(make_job, seed, is_possible=kind == "possible")
        for kind, count in [("possible", args.limit), ("impossible", impossible)]
        for seed in range(args.first_seed, args.first_seed + count)
    }
    frames = {}
    for name in args.agents or known:
        runs = {key: partial(known[name], new) for key, new in jobs.items()}
        rows = asyncio.run(resumed(args.out / f"{name}.jsonl", runs, JOBS_AT_ONCE))
        frames[name] = pd.DataFrame(rows)
    report(frames)


if __name__ == "__main__":
    main()
