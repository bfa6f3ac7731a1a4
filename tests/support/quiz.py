"""A scripted model and a task, small enough to score by hand.

| Question | Gold | Rank 1 | Rank 2 | Rank 3 | GCoT's answer, and its share |
|---|---|---|---|---|---|
| a | 1 | 1 | 1 | 1 | 1, by 3 of 3 |
| b | 2 | 9 | 2 | 2 | 2, by 2 of 3 |
| c | 3 | 9 | 2 | 2 | 2, by 2 of 3 |
| d | 4 | 9 | 8 | 4 | 9, by 1 of 3 |
"""

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from support.scripts import ASKED, Recording, Vectors

QUIZ = [{"question": name, "answer": str(gold)} for gold, name in enumerate("abcd", start=1)]
_ANSWERS = {"a": "111", "b": "922", "c": "922", "d": "984"}
_STARTS = {" x": 0.5, " y": 0.3, " z": 0.2}
SCRIPT = {"A:": _STARTS} | {
    f"{name}\nA:{start}{ASKED}": f" {answer}"
    for name, answers in _ANSWERS.items()
    for start, answer in zip(_STARTS, answers, strict=True)
}


def methods(backend=None, **changes):
    backend, settings = backend or Recording(SCRIPT), GCoTSettings.paper(**{"k": 3, **changes})
    return {
        "greedy": create_baseline(backend, "greedy", settings),
        "gcot": create_gcot(backend, settings, embeddings=Vectors()),
    }


def untimed(results):
    return results.to_pandas().drop(columns=["seconds", "probability"]).to_dict("records")
