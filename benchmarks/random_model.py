"""Writes a model of a family's shape and an embedder of MiniLM's, both with random weights.

It needs no download. Every distribution is flat, so every branch forks and no text ends early.
"""

import argparse
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

import torch
from speed import LONG, SHORT, sums
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, BertConfig
from transformers import PreTrainedTokenizerFast as Fast

_SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)
# Llama-3.1-8B, and then models of 100 to 300 million weights, each with all its kinds of layer.
SHAPES: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
    "llama": ((128_256, 4096, 14_336, 32, 32, 8, 128), {}),
    "qwen3_5_text": ((49_152, 1024, 3584, 8, 8, 2, 256), {"linear_num_value_heads": 16}),
    "lfm2": ((49_152, 1024, 6656, 8, 16, 8, 64), {"full_attn_idxs": [2, 5, 7]}),
    "gemma3_text": ((49_152, 640, 2048, 18, 4, 1, 256), {"sliding_window": 64}),
    "gpt_oss": ((49_152, 768, 768, 4, 16, 2, 64), {"sliding_window": 64, "num_local_experts": 32}),
}
TEMPLATE = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}</s>{% endfor %}assistant:"


def word_tokenizer(size: int) -> Fast:
    """A token for each word, digit and mark, so that prompts have about their usual length."""
    parts = [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation(), pre_tokenizers.Digits(True)]
    split = pre_tokenizers.Sequence(parts)
    used = {word for word, _ in split.pre_tokenize_str(" ".join([*SHORT, *LONG, *sums(80)]))}
    made_up = ("▁" + "".join(letters) for letters in product("bcdfgjkqvxz", repeat=5))
    words = islice(chain(["</s>", "▁other"], sorted(used), made_up), size)
    vocabulary = {word: index for index, word in enumerate(words)}
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="▁other"))
    core.pre_tokenizer, core.decoder = split, decoders.Metaspace()
    return Fast(tokenizer_object=core, eos_token="</s>", pad_token="</s>", chat_template=TEMPLATE)


def write_model(family: str, folder: Path) -> None:
    """Writes `model` and `embedder` in the folder."""
    sizes, others = SHAPES[family]
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    settings = dict(zip(_SIZES, sizes, strict=True)) | others | special
    config = AutoConfig.for_model(family, max_position_embeddings=131_072, **settings)
    minilm = BertConfig(
        vocab_size=config.vocab_size, hidden_size=384, intermediate_size=1536, num_hidden_layers=6
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, made in {"model": model, "embedder": AutoModel.from_config(minilm)}.items():
        made.save_pretrained(folder / name)
        word_tokenizer(config.vocab_size).save_pretrained(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="The Llama takes 16 GB.")
    parser.add_argument("--family", choices=SHAPES, default="llama")
    args = parser.parse_args()
    write_model(args.family, args.folder)
    print(f"Wrote {args.folder / 'model'} and {args.folder / 'embedder'}.")


if __name__ == "__main__":
    main()
