"""Each option has its effect on a real model. Every check fails on the run without the option."""

from statistics import fmean

import pytest

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.graphs.baselines import BASELINES
from backtrail.llm_backends import CachedBackend
from backtrail.nodes.gcot.equations import span_align
from backtrail.nodes.voting import clusters as clustering
from support import plain

pytestmark = pytest.mark.slow

SMALL = {"k": 4, "max_new_tokens": 12, "max_answer_tokens": 6, "answer_format": "short"}
EVERY_RANK = {"branching": "fibonacci", "prior": "likely", "early_stop": False}
ONE_CLUSTER = {"tau": 0, "match_facts": False}
QUESTION = "Which animal is the fastest?"


@pytest.fixture(scope="module")
def cached(smol_backend, tmp_path_factory):
    return CachedBackend(smol_backend, tmp_path_factory.mktemp("options") / "tokens.db")


@pytest.fixture(scope="module")
def ask(cached):
    graph = create_gcot(cached, GCoTSettings(**SMALL, **EVERY_RANK, backtracking="valley"))
    return lambda **options: graph.invoke({"question": QUESTION}, context=options)


def every(check):
    return lambda result: all(check(path) for path in result["paths"] if path["answer"])


def said(result):
    return result["answer"], result["reasoning"], [path["text"] for path in result["paths"]]


def parents(result):
    return [path for path in result["paths"] if path["parent"] is None]


def forks(result):
    return [path for path in result["paths"] if path["parent"] is not None]


def is_aligned(path, mean):
    own, answer = (zip(path[f"{p}tokens"], path[f"{p}gaps"], strict=True) for p in ("", "answer_"))
    return path["confidence"] == pytest.approx(span_align([*own], [*answer], mean=mean))


def heaviest_wins(result):
    return result["paths"][result["best_path"]]["weight"] == max(
        p["weight"] for p in result["paths"]
    )


def forks_late(result):
    whole = (result["paths"][fork["parent"]]["tokens"] for fork in forks(result))
    late = [
        3 * fork["valley"] > 2 * len(tokens)
        for fork, tokens in zip(forks(result), whole, strict=True)
    ]
    return late == [True] * len(parents(result))


EFFECTS = [
    ({"branching": "consecutive"}, lambda r: [p["ranks"][0] for p in parents(r)] == [1, 2, 3, 4]),
    ({"ranks": [1, 4, 9]}, lambda r: [p["ranks"][0] for p in parents(r)] == [1, 4, 9]),
    ({"branch_step": 2}, lambda r: len({p["token_ids"][0] for p in r["paths"]}) == 1),
    ({"backtracking": "none"}, lambda r: not forks(r)),
    ({"backtracking": "random", "delta": 0}, lambda r: len(forks(r)) == 4),
    ({"backtracking": "late"}, forks_late),
    ({"backtrack_points": 2, "delta": 1}, lambda r: len(r["paths"]) == 12),
    ({"max_paths": 5, "delta": 1}, lambda r: len(r["paths"]) == 5),
    ({"wave_size": 1, "wave_margin": 0, "early_stop": True}, lambda r: r["saved"]["branches"] == 3),
    ({"scoring": "count"}, every(lambda p: p["confidence"] == 1)),
    (
        {"scoring": "gap", "stop": " is"},
        every(lambda p: p["confidence"] == pytest.approx(fmean(p["answer_gaps"]))),
    ),
    ({"scoring": "span_align"}, every(lambda p: is_aligned(p, mean=False))),
    ({"scoring": "span_align_mean"}, every(lambda p: is_aligned(p, mean=True))),
    ({"prior": "none"}, every(lambda p: p["weight"] == p["confidence"])),
    ({"prior": "early", "scoring": "count"}, lambda r: parents(r)[3]["weight"] == 0.5),
    ({"self_check": True}, every(lambda p: 0 < (p["self_check"] or 0) < 1)),
    ({"representative": "most_confident", **ONE_CLUSTER, "ranks": [20, 21, 22]}, heaviest_wins),
    ({"aggregation": "max_path", **ONE_CLUSTER, "ranks": [20, 21, 22]}, heaviest_wins),
    ({"aggregation": "vote", **ONE_CLUSTER}, lambda r: len(r["clusters"]) > 1),
]


@pytest.mark.parametrize(("options", "has_effect"), EFFECTS, ids=[str(o) for o, _ in EFFECTS])
def test_the_first_option_has_its_effect(ask, options, has_effect):
    _, *others = options.items()
    assert (has_effect(ask(**options)), has_effect(ask(**dict(others)))) == (True, False)


@pytest.mark.parametrize(
    "options",
    [
        {"system_prompt": "You only ever talk about birds."},
        {"examples": [("What is the capital of Peru?", "Lima.")]},
        {"answer_template": " In one word:"},
        {"representative": "centroid", **ONE_CLUSTER},
        {"aggregation": "judge"},
    ],
    ids=str,
)
def test_the_first_option_changes_the_result(ask, options):
    _, *others = options.items()
    changed, usual = ask(**options), ask(**dict(others))
    assert changed["answer"]
    assert said(changed) != said(usual)


@pytest.mark.parametrize(("limit", "ranks"), [({}, None), ({"top_k": 2}, 2), ({"top_p": 1e-9}, 1)])
def test_samples_keep_to_their_limit(ask, smol, limit, ranks):
    model, tokenizer = smol
    turns = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    result = ask(branching="sampled", temperature=5, backtracking="none", **limit)
    probs = plain.next_probs(model, prompt)
    deepest = max(int((probs >= probs[path["token_ids"][0]]).sum()) for path in result["paths"])
    assert deepest == ranks if ranks else deepest > 2


@pytest.mark.parametrize("name", ["kmeans", "agglomerative", "spectral"])
def test_scikit_learn_makes_the_clusters(ask, name, monkeypatch):
    fit, fitted = clustering._fit, {}
    monkeypatch.setattr(
        clustering, "_fit", lambda used, *given: fitted.setdefault(used, fit(used, *given))
    )
    result = ask(aggregation=name, tau=0.5, match_facts=False)
    ours = [path["cluster"] for path in result["paths"] if path["answer"]]
    assert len(set(zip(ours, fitted[name], strict=True))) == len(set(ours)) > 1


SHAPES = {
    "greedy": ("branching", 1),
    "cot_decoding": ("branching", 4),
    "beam": ("beam", 1),
    "self_consistency": ("sampling", 4),
    **dict.fromkeys(["temperature", "top_k", "native_cot"], ("sampling", 1)),
}


@pytest.mark.parametrize("method", BASELINES)
def test_every_baseline(cached, method):
    graph = create_baseline(cached, method, GCoTSettings(**SMALL))
    result = graph.invoke({"question": "What is the capital of France?"})
    assert "Paris" in result["answer"]
    assert (result["algorithm"], len(result["paths"])) == SHAPES[method]
