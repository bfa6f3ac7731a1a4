"""A scripted model whose right path can be learnt, though the default vote seldom finds it.

Each question has three paths. Two likely ones are brief and agree on a wrong answer. The third
works at length, and is right on three questions of four; on the rest it is unsure of its answer.
"""

from functools import cache

from backtrail.experiments import evaluate, fit_selector
from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import ScriptedBackend
from support.scripts import ASKED, Vectors, says

SETTINGS = GCoTSettings(
    k=3, early_stop=False, backtracking="none", aggregation="vote", answer_format="short"
)
KINDS = {"plum": 1, "pear": 2, "lime": 3, "fig": 4}
SCRIPT = {"A:": {" x": 0.5, " y": 0.3, " z": 0.2}, " z": {" so": 0.4}, " so": {" then": 0.4}} | {
    f"{kind}?\nA:{text}{ASKED}": answer
    for kind, gold in KINDS.items()
    for text, answer in {
        " x": " 9",
        " y": " 9",
        " z so then": {" 8": 0.6, " 7": 0.1} if kind == "fig" else f" {gold}",
    }.items()
}


def questions(count):
    kinds = list(KINDS) * count
    return [
        {"question": f"{'w' * (i // 4)} {kinds[i]}?", "answer": str(KINDS[kinds[i]])}
        for i in range(count)
    ]


def gcot(settings=SETTINGS, **options):
    return create_gcot(ScriptedBackend(SCRIPT), settings, embeddings=Vectors(), **options)


@cache
def results():
    return evaluate({"gcot": gcot()}, questions(24), progress=False)


@cache
def selector():
    return fit_selector(results())


# The model takes the first amount on a bill, and the labels want the one after "due".
BILLS = {
    '"total": "': {"11": 0.6, "22": 0.3},
    '"11': '"',
    '"22': '"',
    **says('"shop": "', "Ash", '"'),
}


def bills(count):
    lines = ["paid 11\ndue 22", "due 22\npaid 11", "due 11\npaid 22"]
    return [
        {
            "text": f"Ash {'x' * i}\n{lines[i % 3]}",
            "shop": "Ash",
            "total": "22" if i % 3 < 2 else "11",
        }
        for i in range(count)
    ]


@cache
def results_by_field():
    return evaluate({"gcot": create_gcot(ScriptedBackend(BILLS))}, bills(18), progress=False)


@cache
def selector_by_field():
    return fit_selector(results_by_field())
