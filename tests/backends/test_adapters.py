"""Adapters' folders as training leaves them, on bases whose weights fit in 16 bits."""

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, Qwen3_5Config

from backtrail.llm_backends import Request, TransformersBackend
from support import plain
from support.families import tiny_family
from support.models import END, TURN, VOCAB_SIZE, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def trained(base, folder, vocab_size=None, **options):
    base.generation_config.eos_token_id = [END, TURN]
    base.save_pretrained(folder / "base")
    base = type(base).from_pretrained(folder / "base", dtype=torch.float32)
    base.resize_token_embeddings(vocab_size, mean_resizing=False)
    tuned = peft.get_peft_model(base, peft.LoraConfig(**options)).eval()
    for weight in tuned.parameters():
        weight.data += 0.1 * weight.requires_grad * torch.randn_like(weight)
    for part in (tuned, tiny_tokenizer()):
        part.save_pretrained(folder / "tuned")
    return tuned, TransformersBackend(folder / "tuned", device="cpu")


def assert_decodes_as(tuned, backend):
    [token] = backend.stream(Request([1, 2, 7], max_new_tokens=1))
    assert (token.id, token.prob, token.gap) == pytest.approx(
        plain.step(tuned, [1, 2, 7]), abs=2e-6
    )


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"init_lora_weights": "pissa"}),
        ("llama", {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}),
        ("llama", {"trainable_token_indices": [1, 7]}),
        ("llama", {"vocab_size": 264}),
        ("llama", {"vocab_size": 264, "modules_to_save": ["embed_tokens", "lm_head"]}),
        ("qwen3_moe", {"target_modules": "all-linear"}),
    ],
)
def test_an_adapter_decodes_as_it_was_trained_and_ends_as_its_base(tmp_path, family, options):
    tuned, backend = trained(tiny_family(family), tmp_path, **options)
    assert_decodes_as(tuned, backend)
    assert backend.load_tokenizer().end_ids == {END, TURN}
    assert backend.load_tokenizer().vocab_size == options.get("vocab_size", VOCAB_SIZE)


def test_an_adapter_that_was_trained_beside_the_vision_tower(tmp_path):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    text = tiny_family("qwen3_5_text").config.to_dict()
    base = AutoModelForImageTextToText.from_config(
        Qwen3_5Config(text_config=text, vision_config={**vision, "out_hidden_size": 64})
    )
    assert_decodes_as(*trained(base, tmp_path, target_modules=["down_proj"]))


def test_the_base_never_answers_for_an_adapter_that_does_not_fit(tmp_path):
    _, backend = trained(tiny_family("llama"), tmp_path)
    file = tmp_path / "tuned" / "adapter_model.safetensors"
    save_file({k.replace("layers", "blocks"): w.clone() for k, w in load_file(file).items()}, file)
    with pytest.raises(ValueError, match="does not fit its base model"):
        list(backend.stream(Request([1], max_new_tokens=1)))
