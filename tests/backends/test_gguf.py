"""A GGUF file loads in process, and is the model that it was made from."""

import gguf
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import Request, TransformersBackend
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
