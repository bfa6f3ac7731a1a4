"""A language model's choice among the clusters' answers."""

import re
from collections.abc import Sequence

from ....llm_backends.templates.chat_format import USUAL_FORMAT
from ...decoding import thinking
from ...decoding.probes import LETTERS, label_probs
from ...prompt.encode import encode_turns
from ..strategies import GCoTRun

_REPLY_START = "The best option is"


async def judge(run: GCoTRun, answers: Sequence[str]) -> int:
    """Asks a model which answer is best, and returns its index; 0 if it names none."""
    letters = LETTERS[: len(answers)]
    options = "\n".join(f"{letter}. {text}" for letter, text in zip(letters, answers, strict=False))
    prompt = (
        f"{run.task['question']}\n\nThese answers were proposed:\n{options}\n\n"
        "Which option is the best answer? Reply with its letter alone."
    )
    if chat_model := run.strategies.judge:
        reply = USUAL_FORMAT.after_thinking((await run.invoke(chat_model, prompt)).text)
        # Neither the pronoun nor an article that starts a sentence.
        named = re.search(rf"\b(?![AI] (?!is\b)[a-z])[{letters}]\b", reply)
        return letters.index(named[0]) if named else 0
    template_args = {**run.settings.template_args, "enable_thinking": False}
    ids, stop = encode_turns([{"role": "user", "content": prompt}], run.tokenizer, template_args)
    ids += thinking.skipping(run, ids)
    ids += run.tokenizer.encode(f" {_REPLY_START}" if stop else _REPLY_START)
    probs = await label_probs(run, ids, letters)
    return probs.index(max(probs))
