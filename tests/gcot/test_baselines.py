import pytest
import torch

from backtrail.graphs import GCoTSettings, RecRollSettings, create_baseline
from backtrail.llm_backends import TransformersBackend
from support import plain
from support.models import tiny_tokenizer
from support.scripts import ASKED, Recording, ainvoke, both_ways, invoke

QUESTION = {"question": "Which?"}


def stock_tokens(model, ids, count, beams):
    generated = model.generate(
        torch.tensor([ids]), max_new_tokens=count, num_beams=beams, do_sample=False
    )
    tokens = generated[0, len(ids) :].tolist()
    return tokens[:-1] if tokens[-1] in plain.end_ids(model) else tokens


def our_tokens(backend, ids, count, beams, call=invoke):
    method = "beam" if beams > 1 else "greedy"
    graph = create_baseline(backend, method, GCoTSettings(k=beams, extraction="rule"))
    [path] = call(graph, {"prompt_ids": ids}, context={"max_new_tokens": count})["paths"]
    return path["token_ids"]


@pytest.mark.parametrize(("beams", "call"), [(1, invoke), (3, invoke), (10, ainvoke)])
def test_greedy_and_beam_equal_transformers(model, beams, call):
    # Many end tokens, so that beams finish at different lengths.
    model.generation_config.eos_token_id = list(range(0, 260, 20))
    backend = TransformersBackend.from_model(model, tiny_tokenizer())
    lengths = set()
    for first in range(1, 9):
        expected = stock_tokens(model, [first, 7], 14, beams)
        assert our_tokens(backend, [first, 7], 14, beams, call) == expected
        lengths.add(len(expected))
    assert len(lengths) > 1


@pytest.mark.parametrize("beams", [1, 4])
def test_they_do_on_the_real_model(smol, smol_backend, beams):
    model, tokenizer = smol
    ids = plain.chat_ids(tokenizer, "What is the capital of Peru?")
    assert our_tokens(smol_backend, ids, 12, beams) == stock_tokens(model, ids, 12, beams)


SCRIPT = {
    "A:": {" a": 0.4, " b": 0.25, " c": 0.2, " d": 0.15},
    " a": {" 5": 0.9},
    " b": {" 6": 0.5},
    " c": {" 6": 0.5},
    " d": {" 7": 0.2},
    ASKED: " same",
}


@both_ways
def test_cot_decoding_sums_the_gaps_of_equal_spans(call):
    graph = create_baseline(Recording(SCRIPT), "cot_decoding", GCoTSettings.paper(k=4))
    result = call(graph, QUESTION, context={"extraction": "rule"})
    sums = {cluster["answer"]: cluster["confidence"] for cluster in result["clusters"]}
    assert (sums, result["answer"]) == ({"5": 0.9, "6": 1.0, "7": 0.2}, "6")
    assert call(graph, QUESTION)["answer"] == "same"


def test_self_consistency_counts_samples():
    backend = Recording(SCRIPT)
    result = create_baseline(backend, "self_consistency", GCoTSettings(extraction="rule")).invoke(
        QUESTION
    )
    answers = [path["answer"] for path in result["paths"]]
    assert result["vote_share"] == max(map(answers.count, answers)) / 10 < 1
    assert [request.temperature for request in backend.requests] == [0.7] * 10


@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("temperature", None, (0.7, None, 256)),
        ("top_k", GCoTSettings.paper(), (1.0, 10, 256)),
        ("top_k", GCoTSettings(top_k=3, temperature=0.5), (0.5, 3, 256)),
        ("native_cot", None, (0.6, None, 8 * (256 + 96))),
        ("native_cot", RecRollSettings(max_rounds=2, max_new_tokens=4), (0.6, None, 200)),
    ],
)
def test_single_samples(method, settings, expected):
    backend = Recording(SCRIPT)
    result = create_baseline(backend, method, settings).invoke(QUESTION)
    request, _ = backend.requests
    assert (request.temperature, request.top_k, request.max_new_tokens) == expected
    assert (result["answer"], result["usage"]["generated_tokens"]) == ("same", 3)


def test_an_unknown_baseline():
    with pytest.raises(ValueError, match="Unknown baseline 'best'"):
        create_baseline(Recording({}), "best")
