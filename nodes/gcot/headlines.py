"""Words each node's headline. A function is named after its node."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..runtime.headline import counted, of_output, of_task, quoted
from ..runtime.state import Update
from .state import DraftJob, GCoTState, StemJob

Paths = Sequence[Mapping[str, Any]]


def prepare(state: GCoTState, update: Update) -> str:
    waiting = f"; {len(update['queued'])} more may follow" * bool(update["queued"])
    return f"{of_task(update['task'])}. {_starting(update['wave'])}{waiting}"


def branch(job: StemJob, update: Update) -> str:
    paths = update.get("drafts", [])
    said = [_written(path) for path in paths] or [f"Path {_name(job['stem'])} pauses at a valley"]
    if forks := [*update.get("forks", []), *update.get("deferred", [])]:
        said.append(f"it forks into {_listed([_name(fork) for fork in forks])}")
    return "; ".join(said)


def backtrack(job: StemJob, update: Update) -> str:
    return "; ".join(map(_written, update["drafts"]))


def extract_answer(job: DraftJob, update: Update) -> str:
    return "; ".join(map(_answering, update["answered"]))


def explore(job: StemJob, update: Update) -> str:
    paths, name = update.get("answered", []), _name(job["stem"])
    if len(paths) == 1:
        return _answering(paths[0])
    first = min(paths, key=lambda path: path["ranks"], default={})
    places = sorted({path["valley"] - 2 for path in paths if path["valley"]})
    tokens = [quoted(token) for at in places for token in first["tokens"][at : at + 1]]
    return f"Path {name}{f' forked at {_listed(tokens)}' * bool(tokens)}; {_votes(paths)}"


def review(state: GCoTState, update: Update) -> str:
    said = f"So far {_votes(state['answered'])}"
    if update["wave"]:
        return f"{said}. {_starting(update['wave'])}"
    if left := len(state["queued"]):
        return f"{said}. The lead is safe, which saves {counted(left, 'branch')}"
    return f"{said}. No branch is left"


def cluster(state: GCoTState, update: Update) -> str:
    paths = update["paths"]
    won = paths[update["best_path"]]["cluster"]
    backers = sum(won is not None and path["cluster"] == won for path in paths)
    return f"{of_output(update)}, from {backers} of {counted(len(paths), 'path')}"


def _name(path: Mapping[str, Any]) -> str:
    return ".".join(map(str, path["ranks"]))


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:5]) + f" and {len(items) - 5} more" * (len(items) > 5)


def _starting(stems: Paths) -> str:
    named = [_name(s) + f" at {quoted(s['text'])}" * bool(s["text"]) for s in stems]
    return f"Next: path{'s' * (len(stems) != 1)} {_listed(named)}"


def _written(path: Mapping[str, Any]) -> str:
    end = "is cut off" if path["finish_reason"] == "length" else "ends"
    return f"Path {_name(path)} {end} after {counted(len(path['token_ids']), 'token')}"


def _answering(path: Mapping[str, Any]) -> str:
    said = f"says {quoted(path['answer'])}" if path["answer"] else "has no answer"
    score = path["verifier_score"]
    return f"Path {_name(path)} {said}" + ("" if score is None else f", and scores {score:.2g}")


def _votes(paths: Paths) -> str:
    """Counts answers by their text alone. Only the vote tells which others mean the same."""
    counts = Counter(path["answer"].removesuffix(".") for path in paths if path["answer"])
    said = [
        f"{count}{f' of {len(paths)}' * (not place)} say{'s' * (count == 1)} {quoted(answer)}"
        for place, (answer, count) in enumerate(counts.most_common())
    ]
    return _listed(said) or "no path has an answer"
