"""Tiny random models, a byte-level tokenizer for them, and a counter of forward passes."""

import asyncio
import multiprocessing
import os
import time
import warnings

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEVICE = os.environ.get("BACKTRAIL_TEST_DEVICE", "cpu")
BOS, END, TURN = 256, 257, 258
VOCAB_SIZE = 260
TEMPLATE = (
    "<s>{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)


def tiny_tokenizer(template=TEMPLATE):
    """One token per byte. It adds BOS, and so does its template."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", "<turn>"])
    core.add_tokens(["<think>"])
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def tiny_model(family="llama", **overrides):
    options = {
        "vocab_size": VOCAB_SIZE,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "initializer_range": 0.3,  # large enough for the context to change the next token
        "bos_token_id": BOS,
        "eos_token_id": END,
        "pad_token_id": END,
        **overrides,
    }
    config = AutoConfig.for_model(family, **{k: v for k, v in options.items() if v is not None})
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).to(DEVICE).eval()


def count_passes(model, delay=0.0):
    """Returns a list that gains the token ids of each forward pass.

    `delay` gives a tiny model's passes the length that lets other threads join the batch.
    """
    passes = []

    def record(module, args):
        passes.append(args[0].flatten().tolist())
        time.sleep(delay)

    model.get_input_embeddings().register_forward_pre_hook(record)
    return passes


def run_together(backend, requests):
    async def collect(request):
        return [token async for token in backend.astream(request)]

    async def gather():
        return await asyncio.gather(*map(collect, requests))

    return asyncio.run(gather())


def in_a_fork(work):
    """Returns what `work` returns in a forked process."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(work()))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()  # Python 3.12 warns of forking with threads
    theirs.close()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
