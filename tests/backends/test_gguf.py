"""A GGUF file loads in process, and is the model that it was made from."""

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import Request, TransformersBackend
from support import plain
from support.gguf_file import write_gguf
from support.models import SMOL, tiny_model, tiny_tokenizer


def test_it_decodes_as_the_original_does_and_has_an_identity_of_its_own(tmp_path):
    model, tokenizer = tiny_model(vocab_size=261), tiny_tokenizer()
    tokenizer.add_tokens(["ab"])  # transformers reads no file without a merge
    write_gguf(model, tokenizer, tmp_path / "tiny.gguf", merges=["ab"])
    other = tiny_model(vocab_size=261, initializer_range=0.2)
    write_gguf(other, tokenizer, tmp_path / "other.gguf", merges=["ab"])
    (tmp_path / "config.json").write_text("{}")  # another model's, in the same folder
    backend = TransformersBackend(tmp_path / "tiny.gguf", device="cpu")
    request = Request([256, 5, 6], max_new_tokens=8)
    found, expected = (
        list(one.stream(request))
        for one in (backend, TransformersBackend.from_model(model, tokenizer))
    )
    assert [token.id for token in found] == [token.id for token in expected]
    assert [t.prob for t in found] == pytest.approx([t.prob for t in expected], abs=1e-4)
    same = TransformersBackend(tmp_path, gguf_file="tiny.gguf", device="cpu")
    other = TransformersBackend(tmp_path / "other.gguf", device="cpu")
    assert same.model_identity() == backend.model_identity() != other.model_identity()


def written(path, rope, **overrides):
    model, tokenizer = tiny_model(vocab_size=261, **overrides), tiny_tokenizer()
    tokenizer.add_tokens(["ab"])
    write_gguf(model, tokenizer, path, merges=["ab"], rope=rope(model) if callable(rope) else rope)
    return TransformersBackend(path, device="cpu"), model


def llama_3_divisors(model):
    plain, scaled = (one.model.rotary_emb.inv_freq.cpu() for one in (tiny_model(), model))
    return {"rope_freqs.weight": plain / scaled}


ORIGINAL = {"original_max_position_embeddings": 32}
SHORT, LONG = [1.0, 1.5, 2.0, 2.5], [1.0, 3.0, 5.0, 7.0]


@pytest.mark.parametrize(
    ("kind", "parameters", "rope"),
    [
        ("linear", {"factor": 4.0}, {"scaling.type": "linear", "scaling.factor": 4.0}),
        ("linear", {"factor": 4.0}, {"scale_linear": 4.0}),
        ("default", {}, {"scaling.type": "none", "scaling.factor": 4.0}),
        (
            "yarn",
            {"factor": 64.0, **ORIGINAL},
            {"scaling.type": "yarn", "scaling.factor": 64.0, "scaling.original_context_length": 32},
        ),
        (
            "llama3",
            {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
            llama_3_divisors,
        ),
        (
            "longrope",
            {"short_factor": SHORT, "long_factor": LONG, "attention_factor": 1.25, **ORIGINAL},
            {
                "rope_factors_short.weight": torch.tensor(SHORT),
                "rope_factors_long.weight": torch.tensor(LONG),
                "scaling.attn_factor": 1.25,
                "scaling.original_context_length": 32,
            },
        ),
    ],
)
def test_rope_scaling_is_kept(tmp_path, kind, parameters, rope):
    parameters = {"rope_type": kind, "rope_theta": 10000.0, **parameters}
    backend, model = written(tmp_path / "a.gguf", rope, rope_parameters=parameters)
    for context in ([256, 5, 6], list(range(60))):
        found = list(backend.stream(Request(context, max_new_tokens=6)))
        plain.assert_greedy(found, model, context, 6)
    # Tokens that were cached without the scaling are not replayed.
    assert ("options" in backend.model_identity()) == (kind != "default")


@pytest.mark.parametrize(
    "rope", [{"scaling.alpha": 9.0}, {"scaling.type": "x", "scale_linear": 2.0}]
)
def test_rope_scaling_that_cannot_be_kept_is_refused(tmp_path, rope):
    with pytest.raises(ValueError, match=r"RoPE scaling of 'a\.gguf'.*cannot apply"):
        written(tmp_path / "a.gguf", rope)[0].load_tokenizer()


@pytest.mark.parametrize(("content", "cause"), [(None, "Cannot find"), (b"<html>", "Cannot load")])
def test_a_missing_or_broken_file(tmp_path, content, cause):
    if content:
        (tmp_path / "a.gguf").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        TransformersBackend(tmp_path / "a.gguf").load_tokenizer()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_real_quantized_model_answers_through_its_chat_template(tmp_path, dtype):
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")
    path = tmp_path / "smol.Q8_0.gguf"
    write_gguf(model, AutoTokenizer.from_pretrained(SMOL), path, gguf.GGMLQuantizationType.Q8_0)
    backend = TransformersBackend(path, device="cpu", dtype=dtype)
    graph = create_baseline(backend, "greedy", GCoTSettings(answer_format="text"))
    reply = graph.invoke({"messages": "What is the capital of France?"})["messages"][-1]
    assert ("Paris" in reply.text, reply.response_metadata["finish_reason"]) == (True, "stop")
    turns = [{"role": "user", "content": "Grüße, 1234 + 5!"}]
    original = TransformersBackend(SMOL).load_tokenizer()
    assert backend.load_tokenizer().encode_chat(turns) == original.encode_chat(turns)
