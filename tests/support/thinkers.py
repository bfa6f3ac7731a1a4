"""Scripted models that think, under small templates with each family's markers."""

from typing import NamedTuple

from backtrail.llm_backends.templates.tokenizer import HFTokenizer
from support.models import tiny_tokenizer
from support.scripts import Recording, says

_TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}A:"


class Family(NamedTuple):
    template: str
    opening: list[str]
    """The tokens that open a thought, unless the template has written them."""
    closing: list[str]


FAMILIES = {
    "qwen3": Family(
        _TURNS + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",
        ["<think>", "\n"],
        ["\n", "</think>", "\n\n"],
    ),
    "deepseek": Family(_TURNS + "{{ '<think>\n' }}", ["<think>", "\n"], ["\n", "</think>", "\n\n"]),
    "ministral": Family("Use [THINK] and [/THINK].\n" + _TURNS, ["[THINK]"], ["[/THINK]"]),
    "gemma4": Family(
        "{# It drops what is between <|channel> and <channel|>. #}" + _TURNS,
        ["<|channel>", "thought", "\n"],
        ["<channel|>"],
    ),
    "gpt-oss": Family(
        "{# Every message names its <|channel|>. #}" + _TURNS,
        ["<|channel|>", "analysis", "<|message|>"],
        ["<|end|>", "<|start|>", "assistant", "<|channel|>", "final", "<|message|>"],
    ),
    "seed": Family(
        "{# <seed:think> and </seed:think> #}" + _TURNS, ["<seed:think>"], ["</seed:think>"]
    ),
}


def thinker(family, thought, reply, script=()):
    """A model that writes the tokens of `thought`, and of `reply` once the block is closed."""
    template, opening, closing = FAMILIES[family]
    backend = Recording(
        {
            **says("A:", *opening, *thought, *closing),
            **says("".join(closing), *reply),
            **dict(script),
        }
    )
    real, ours = HFTokenizer.borrowing(tiny_tokenizer(template)), backend.load_tokenizer()
    ours.chat_format = real.chat_format
    ours.encode_chat = lambda *turns, **args: ours.encode(
        real.decode(real.encode_chat(*turns, **args))
    )
    return backend
