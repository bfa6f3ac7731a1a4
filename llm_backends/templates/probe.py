"""Has a chat template render made-up turns, to see what it writes around them."""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import Any

Render = Callable[..., str]
"""Takes turns, `add_generation_prompt` and any variables, as `apply_chat_template` does."""

TAG = re.compile(r"<[^<>\n]+>|\[/?[A-Z_]+\]|◁[^◁▷]+▷")
ASKED, SAID, THOUGHT = "zqasked", "zqsaid", "zqthought"


def attempt(render: Render, turns: list[dict[str, Any]], **variables: object) -> str:
    """Returns the rendered turns; blank if the template fails."""
    try:
        return render(turns, **variables)
    except Exception:  # a template may fail in any way on what it does not expect
        return ""


def after_the_question(render: Render, *turns: dict[str, Any], **variables: object) -> str:
    """Returns what follows a user's words: the `turns`, or else the prompt for a reply.

    It is blank if the template fails.
    """
    question = {"role": "user", "content": ASKED}
    text = attempt(render, [question, *turns], add_generation_prompt=not turns, **variables)
    return text.partition(ASKED)[2]


def shared_start(first: str, second: str) -> str:
    """Returns what two texts begin with, but for any half of a tag."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return re.sub(r"<[^<>]*\Z", "", "".join(character for character, _ in same))


def between(text: str, before: str, after: str) -> str:
    """Raises ValueError unless the text has both."""
    start = text.index(before) + len(before)
    return text[start : text.index(after, start)]
