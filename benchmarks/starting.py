"""Times whole commands that decode next to nothing, so that all their time is starting."""

import subprocess
import sys
import time
from pathlib import Path

from meter import Cost

QUESTION = "Which city is the capital of France?"
_STOCK = f"""
import sys
from transformers import pipeline
turns = [dict(role="user", content={QUESTION!r})]
print(pipeline("text-generation", sys.argv[1])(turns, max_new_tokens=1))
"""


def ask(model: str) -> Cost:
    settings = ["k=2", "max_new_tokens=2", "max_answer_tokens=2"]
    options = [part for setting in settings for part in ("--set", setting)]
    command = Path(sys.executable).with_name("backtrail")
    return _timed(command, "ask", QUESTION, "--model", model, "--method", "gcot_paper", *options)


def stock_pipeline(model: str) -> Cost:
    return _timed(sys.executable, "-c", _STOCK, model)


def _timed(*command: str | Path) -> Cost:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return Cost(time.perf_counter() - start)
