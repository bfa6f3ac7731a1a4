"""Downloads the GCoT paper's data sets from the Hugging Face hub."""

import importlib
import re
from dataclasses import dataclass, replace
from typing import Any

from .columns import Columns
from .examples import to_examples
from .task import Example


@dataclass(frozen=True)
class DataSet:
    repository: str
    config: str | None
    split: str
    metric: str
    shots_split: str | None = None
    scores_both_splits: bool = False
    """Whether the hub has divided a set that papers report on whole."""


DATA_SETS = {
    "gsm8k": DataSet("openai/gsm8k", "main", "test", "accuracy", "train"),
    "multiarith": DataSet("ChilleD/MultiArith", None, "test", "accuracy", "train", True),
    "sports_understanding": DataSet("SaylorTwift/bbh", "sports_understanding", "test", "accuracy"),
    "squad": DataSet("rajpurkar/squad", None, "validation", "match", "train"),
    "barqa": DataSet(
        "hails/bigbench", "bridging_anaphora_resolution_barqa_zero_shot", "default", "match"
    ),
    "auto_categorization": DataSet(
        "hails/bigbench", "auto_categorization_zero_shot", "default", "match"
    ),
}


def download(data_set: DataSet, split: str) -> list[Example]:
    datasets = import_extra("datasets")
    try:
        rows = datasets.load_dataset(data_set.repository, data_set.config, split=split)
    except Exception as error:
        raise ValueError(
            f"Cannot load {data_set.repository} ({type(error).__name__}: {error}). Check the "
            "network, or give the path of the data set's original file."
        ) from error
    records = ((f"row {number}", list(row.items())) for number, row in enumerate(rows, start=1))
    examples = to_examples(records, Columns(), data_set.repository)
    # BIG-bench wraps its questions in "Q:" and "A:", where a graph adds its own.
    return [replace(e, question=re.sub(r"^Q: |\nA:$", "", e.question)) for e in examples]


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"This task needs the package {error.name}: install backtrail with its 'tasks' extra."
        ) from error
