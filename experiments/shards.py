"""Checks that stored shards are parts of one run."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from .store import Section


def check_shards(sections: Sequence[Section]) -> None:
    """Checks each method's questions and model. Its settings are compared when rows are joined."""
    runs: dict[tuple[str, str], dict[str, list[Section]]] = defaultdict(lambda: defaultdict(list))
    for section in sections:
        header = section.header
        for name in section.answered() if _shard(section.path)[1] != "1" else ():
            runs[header["task"]["source"], name][header["methods"][name]["model"]].append(section)
    for (_, name), by_model in runs.items():
        for shards in by_model.values():
            _check_questions(name, shards)
        for (model, ours), (other, theirs) in combinations(by_model.items(), 2):
            _check_models(name, {model: ours, other: theirs})


def _check_questions(name: str, sections: list[Section]) -> None:
    """Raises unless the shards were started on the same questions."""
    longest = max(sections, key=lambda section: len(section.header["planned"]))
    sizes: dict[Path, set[int]] = defaultdict(set)
    for path, header, _ in sections:
        planned = header["planned"]
        if planned != longest.header["planned"][: len(planned)]:
            raise ValueError(
                f"{path} and {longest.path} ran {name!r} on unlike selections of the questions. "
                "Shards need the same shuffle and limit, so run one again in another folder."
            )
        sizes[path].add(len(planned))
    if not set.intersection(*sizes.values()):
        smallest = min(sizes, key=lambda path: max(sizes[path]))
        raise ValueError(
            f"{smallest} is a shard of {max(sizes[smallest])} questions for {name!r}, and "
            f"{longest.path} one of {len(longest.header['planned'])}. Run the first again with "
            "the same limit."
        )


def _check_models(name: str, by_model: dict[str, list[Section]]) -> None:
    """Raises if a method's questions are split between two models."""
    ours, theirs = ({_shard(one.path) for one in sections} for sections in by_model.values())
    if ours.isdisjoint(theirs) and len({count for _, count in ours | theirs}) == 1:
        shards = (f"{sections[0].path} has {model}" for model, sections in by_model.items())
        raise ValueError(f"The shards of {name!r} ran on unlike models: {', and '.join(shards)}.")


def _shard(path: Path) -> tuple[str, str]:
    number, count = path.stem.removeprefix("run-").split("-of-", 1)
    return number, count
