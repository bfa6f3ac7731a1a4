"""The papers' baselines. Each is GCoT's graph under other settings."""

from typing import Any

from langgraph.types import Checkpointer

from ..llm_backends import Backend
from ..nodes.formats import Extractor
from ..nodes.gcot.settings import GCoTSettings
from ..nodes.recroll.settings import RecRollSettings
from ..nodes.recroll.strategies import temperature_of
from ..nodes.runtime.checks import checked_settings
from ..nodes.runtime.settings import MAX_TOKENS, Settings, changed, non_default
from ..nodes.voting.selector.model import GivenSelector
from .gcot import wire_gcot
from .reasoning_graph import ReasoningGraph

_PLAIN_VOTE: dict[str, Any] = {
    "ranks": (),
    "branch_step": 1,
    "min_choice": 0.0,
    "backtracking": "none",
    "scoring": "count",
    "prior": "none",
    "self_check": False,
    "early_stop": False,
    "early_exit": None,
    "aggregation": "vote",
    "representative": "first",
    "grounding": "off",
}
_ONE_SAMPLE = {"branching": "sampled", "k": 1}

# What defines each method, whatever the user's settings or a run's context say.
_FIXED: dict[str, dict[str, Any]] = {
    "greedy": {"branching": "consecutive", "k": 1},
    "temperature": {**_ONE_SAMPLE, "top_k": None},
    "top_k": _ONE_SAMPLE,
    "beam": {"branching": "beam"},
    "self_consistency": {"branching": "sampled"},
    "cot_decoding": {"branching": "consecutive", "scoring": "gap"},
    "native_cot": _ONE_SAMPLE,
}
_DEFAULTS = {"top_k": {"top_k": 10, "temperature": 1.0}}

BASELINES = tuple(_FIXED)


def create_baseline(
    backend: Backend,
    method: str,
    settings: GCoTSettings | RecRollSettings | None = None,
    *,
    extractor: Extractor | None = None,
    selector: GivenSelector | None = None,
    checkpointer: Checkpointer = None,
) -> ReasoningGraph[GCoTSettings]:
    """Builds one of the papers' baselines, with the same input and output as GCoT.

    `method` is greedy, temperature, top_k, beam, self_consistency, cot_decoding or native_cot. Give
    it the settings of the run that it is compared with. From `RecRollSettings`, `native_cot` takes
    the token budget of all rounds and summaries together.
    """
    if method not in _FIXED:
        raise ValueError(f"Unknown baseline {method!r}. The baselines are {', '.join(_FIXED)}.")
    if method == "native_cot" and settings is None:
        settings = RecRollSettings()
    if isinstance(settings, RecRollSettings):
        settings = _from_recroll(settings, whole_budget=method == "native_cot")
    settings = checked_settings(backend, settings, GCoTSettings)
    fixed = {**_PLAIN_VOTE, **_FIXED[method]}
    settings = changed(settings, _DEFAULTS.get(method, {}) | non_default(settings) | fixed)
    given = {"extractor": extractor, "selector": selector}
    graph = wire_gcot(backend, settings, given, checkpointer, fixed)
    graph.name = method
    return graph


def _from_recroll(settings: RecRollSettings, *, whole_budget: bool) -> GCoTSettings:
    shared = settings.model_dump(include=set(Settings.model_fields), exclude_defaults=True)
    if whole_budget:
        per_round = settings.token_limit + settings.max_summary_tokens
        shared["max_new_tokens"] = min(settings.max_rounds * per_round, MAX_TOKENS)
    return GCoTSettings(**shared, temperature=temperature_of(settings))
