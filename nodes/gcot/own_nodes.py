"""What GCoT asks of a user's node. A path needs only its `text`, and the rest is worked out."""

from collections.abc import Mapping
from typing import Any

from langgraph.types import Overwrite

from ..decoding.transcript import Transcript
from ..formats import Answer, format_of
from ..runtime.own_node import Contract, Returned, unwrapped
from ..runtime.state import Update
from ..shared.own_nodes import INPUTS, check_answer, check_fork, concluded, prepared, scored_text
from .cluster import cluster, drafts_of
from .extract_answer import extract_answer
from .prepare import prepare
from .state import BranchState, Draft, DraftJob, GCoTState, Path, Stem
from .stems import make_draft, make_stem
from .strategies import GCoTRun

_STEMS = ("stem", "wave", "queued", "forks", "deferred")
_PATHS = (*_STEMS, "draft", "drafts", "answered")
_PER_TOKEN = ("tokens", "token_ids", "probs", "gaps")
_CHECKS = ("self_check", "verifier_score")


async def complete(own: Returned, run: GCoTRun) -> Update:
    state, update = own.state, dict(own.update)
    if own.name == "prepare":
        return await prepared(own, run, prepare)
    is_job = "stem" in state or "draft" in state
    if not (own.leads_to or is_job):
        voted = not state["answered"] and "paths" in state
        before = {**state, "answered": drafts_of(state)} if voted else None
        return await concluded(own, run, cluster, before)
    if fork := _hand_fork(state):
        update = _only_the_fork(own, fork)
    for key in (key for key in _PATHS if key in update):
        given = unwrapped(update[key])
        paths = _with_origins(own, key, given if isinstance(given, list) else [given])
        paths = await run.gather([_completed(own, key, run, *pair) for pair in paths])
        paths = paths if isinstance(given, list) else paths[0]
        update[key] = Overwrite(paths) if isinstance(update[key], Overwrite) else paths
    if is_job:
        # The router of `backtrack` finds its path as the last of `drafts`.
        is_fork = "drafts" in update and state["stem"]["valley"] is not None
        if is_fork and (count := len(unwrapped(update["drafts"]))) != 1:
            raise own.error("drafts", f"a fork must give one path, not {count}")
        return update
    if "answered" in update:
        update |= _replacing_answered(own, update["answered"])
    if own.name == "review":
        sent = [stem["ranks"] for stem in update["wave"]]
        left = {k: [s for s in state[k] if s["ranks"] not in sent] for k in ("queued", "deferred")}
        update = {"queued": left["queued"], "deferred": Overwrite(left["deferred"]), **update}
    if "wave" in update and not (update["wave"] or state["answered"]):
        raise own.error("wave", "it is empty, and no path has been decoded")
    return update


def _hand_fork(state: Mapping[str, Any]) -> Stem | None:
    """Returns the path that `fork` is adding, if this run is one."""
    paths = (path for name in _PATHS for path in _listed(state.get(name, [])))
    return max((p for p in paths if "given" in p), key=lambda p: p["ranks"][-1], default=None)


def _only_the_fork(own: Returned, fork: Stem) -> Update:
    """Keeps what a node does to the fork. The older paths have been through that node before."""
    state, update = own.state, dict(own.update)
    if "stem" in state or "draft" in state:
        for key in update.keys() & {"drafts", "answered"}:
            update[key] = unwrapped(update[key])[:1]
            if own.name in ("explore", "backtrack"):
                check_fork(own, key, fork["text"], update[key])
        return update
    if "wave" in update:
        update["wave"] = [] if own.name == "review" else state["wave"]
    if "answered" in update:
        old = [path for path in state["answered"] if path["ranks"] != fork["ranks"]]
        paths = unwrapped(update["answered"])
        new = [path for path in paths if path.get("ranks") == fork["ranks"]]
        if new:
            update["answered"] = Overwrite(old + new)
        elif old == state["answered"] or _only_adds(state["answered"], update["answered"]):
            del update["answered"]
        else:
            raise own.error("answered", "it drops the fork, which leaves nothing to add")
    return update


def _only_adds(old: list[Any], given: Any) -> bool:
    ranks = [path.get("ranks") for path in unwrapped(given)]
    is_new = not any(path["ranks"] in ranks for path in old)
    return bool(ranks) and is_new and not isinstance(given, Overwrite)


def _replacing_answered(own: Returned, given: Any) -> Update:
    """Replaces the paths, as a filter means to. Only a list of new ones is added to them."""
    old, paths = own.state["answered"], unwrapped(given)
    ranks = [path["ranks"] for path in paths]
    if old and not paths:
        raise own.error("answered", "it is empty, and the vote needs a path")
    if _only_adds(old, given):
        return {}
    dropped = sum(path["generated_tokens"] for path in old if path["ranks"] not in ranks)
    spent = own.state.get("search_tokens", 0) + dropped
    return {"answered": Overwrite(paths), "search_tokens": spent}


def _with_origins(own: Returned, key: str, given: list[Any]) -> list[tuple[Any, Any]]:
    """Gives each path its ranks, and pairs it with the one that it comes from, if any."""
    state, pairs = own.state, list[tuple[Any, Any]]()
    if any(path.get("ranks") == [] for path in given):
        raise own.error(key, "a path's ranks are empty")
    known = [path for name in _PATHS for path in _listed(state.get(name, []))]
    job = state.get("draft") or state.get("stem") or {}
    free = 1 + max((path.get("ranks", [0])[0] for path in [*known, *given]), default=0)
    for index, path in enumerate(given):
        new = [*job["ranks"], *[index + 1] * bool(index)] if job else [free + index]
        path = {"ranks": new, **path}
        alike = (one for one in reversed(known) if one["ranks"] == path["ranks"])
        pairs.append((path, next(alike, job)))
    return pairs


def _listed(paths: Any) -> list[Any]:
    return paths if isinstance(paths, list) else [paths]


async def _completed(own: Returned, key: str, run: GCoTRun, given: Any, origin: Any) -> Any:
    """Fills in a path from its origin, and works out again whatever its changes have outdated."""
    path: Any = {"valley": None, **origin, **given}
    if "text" not in given and ("text" if key in _STEMS else "tokens") not in origin:
        raise own.error(key, "a path lacks its text")
    if key in _STEMS:
        if "token_ids" not in path or run.tokenizer.decode(path["token_ids"]) != path["text"]:
            text = await scored_text(own, key, run, [], path["text"])
            path |= {**make_stem(run, path["ranks"], text.tokens), "valley": path["valley"]}
    elif "tokens" not in path or "".join(path["tokens"]) != path["text"]:
        text = await scored_text(own, key, run, [], path["text"])
        text.finish_reason = given.get("finish_reason", "stop")
        path = make_draft(_only(Stem, path), text)
    if len({len(path[name]) for name in _PER_TOKEN if name in path}) > 1:
        raise own.error(key, f"a path's {', '.join(_PER_TOKEN)} differ in length")
    return await _answered(own, run, path, given, origin) if key == "answered" else path


async def _answered(own: Returned, run: GCoTRun, path: Any, given: Any, origin: Any) -> Any:
    """Gives a path the node's answer, or else the one in its text, and has that checked."""
    changes = {key: value for key, value in given.items() if value != origin.get(key)}
    text, has_tokens = changes.get("answer"), "answer_tokens" in path
    if has_tokens and (text is None or "answer" not in origin):
        return path
    if text:
        await run.call(check_answer, own, "answered", run, text)
    job: Any = {"draft": _only(Draft, path)}
    if not format_of(run.task).follows_reasoning and has_tokens:
        job["draft"]["evidence"] = {}  # it was for the old answer
    answer = None if text is None else Answer(text)
    if text and not has_tokens:
        answer = await _located(run, path, text)
    [checked] = (await extract_answer(job, run, answer))["answered"]
    # A reworded answer keeps the tokens that it was drawn from.
    kept = {k: v for k, v in path.items() if k.startswith("answer_") or k == "generated_tokens"}
    return checked | kept | {k: changes[k] for k in _CHECKS if k in changes}


def _only(record: type, path: Any) -> Any:
    return {key: value for key, value in path.items() if key in record.__annotations__}


async def _located(run: GCoTRun, draft: Draft, answer: str) -> Answer:
    """Finds the tokens that an answer is scored by: in the path, or else after the template."""
    if not format_of(run.task).follows_reasoning:
        return Answer(answer, (0, len(draft["text"])))
    if (start := draft["text"].rfind(answer)) >= 0:
        return Answer(answer, (start, start + len(answer)))
    encode, settings = run.tokenizer.encode, run.settings
    context = run.task["token_ids"] + draft["token_ids"] + encode(settings.answer_template)
    scored = await run.score(context, encode(f" {answer}")[: settings.max_answer_tokens])
    return Answer(answer, written=Transcript.finished(run.tokenizer, context, scored))


CONTRACT = Contract(
    states=(GCoTState, BranchState, DraftJob),
    must_write={
        "prepare": INPUTS,
        "explore": ("answered",),
        "branch": ("drafts", "forks"),
        "backtrack": ("drafts",),
        "extract_answer": ("answered",),
        "review": ("wave",),
        "cluster": ("answer",),
    },
    complete=complete,
    record=Path,
)
