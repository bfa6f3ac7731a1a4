"""RecRoll sorts a list, with a checker that knows the rules and says which item breaks one."""

import sys
from typing import Any

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.nodes import Attempt

WORDS = "Sort these words alphabetically: "
SHOT: Any = (WORDS + "tiger, bread, snow, chair, milk", "bread, chair, milk, snow, tiger")
SETTINGS = RecRollSettings(
    max_new_tokens=48,
    examples=(SHOT,),
    answer_pattern=r"\w+(?:, \w+){2,}",
)


def check(attempt: Attempt) -> tuple[float, str]:
    """Scores the part of the list that is in order, and names the first item that is not."""
    left = attempt.question.split(": ")[1].split(", ")
    steps = len(left) + 1
    for place, item in enumerate(attempt.answer.split(", ")):
        if item not in left:
            return place / steps, f"{item} is not left to place."
        left.remove(item)
        if any(other < item for other in left):
            return place / steps, f"{item} comes too early."
    return (1 - (len(left) + 1) / steps, f"{left[0]} is missing.") if left else (1, "Right.")


if __name__ == "__main__":
    question = WORDS + ", ".join(sys.argv[1:] or ["queen", "lemon", "stone", "ocean", "island"])
    graph = create_recroll(
        TransformersBackend("HuggingFaceTB/SmolLM2-360M-Instruct"), SETTINGS, verifier=check
    )
    print(question)
    for played in graph.invoke({"question": question})["rounds"]:
        move, verdict = played.get("move", "greedy"), played["verdict"]["message"]
        print(f"{move:8} {played['answer']}  ({verdict})")
