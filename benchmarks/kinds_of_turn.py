"""Scores answer_format="auto" on model-labelled requests that played no part in its design."""

import time
from statistics import fmean

from common import (
    GRANITE,
    SMOL_360M,
    options,
    print_table,
)

from backtrail.graphs import ReasoningGraph, create_gcot
from backtrail.llm_backends import TransformersBackend

REQUESTS = {
    ("short", "English sums"): [
        "Omar packs 9 crates with 8 melons each and sells 15. Let me know where that leaves him.",
        "A tank holds 60 litres and is a quarter full. I need the litres still to go in.",
        "Three friends split a bill of 84 euros evenly. Each one's share, please.",
        "My train leaves at 9 and the trip lasts 150 minutes. Work out when I arrive.",
        "There were 41 birds on a wire. 17 flew off and 6 landed. Count them now.",
        "A shirt costs $40 and is 15% off. Give me the new price.",
    ],
    ("short", "Other sums"): [
        "Jonas kauft 5 Hefte zu je 3 Euro und zahlt mit 20 Euro. Wie viel bekommt er zurück?",
        "Ein Bus hat 48 Plätze, 19 sind besetzt. Sag mir, wie viele frei sind.",
        "Lucía tiene 6 bolsas con 7 naranjas y regala 10. ¿Cuántas le quedan?",
        "Un libro tiene 120 páginas y leo 15 al día. Dime cuántos días tardo.",
        "Paul a 36 billes et les partage entre 4 amis. Combien chacun en reçoit-il ?",
        "Une salle a 8 rangées de 12 chaises. On en retire 20. Donne le nombre restant.",
        "Marco ha 25 caramelle, ne mangia 7 e ne compra 12. Quante ne ha?",
        "小明有4盒铅笔。每盒6支。他用了5支。还剩多少支?",
    ],
    ("short", "Facts"): [
        "Which planet is nearest to the sun?",
        "In what year did the Berlin Wall fall?",
        "Who painted the Mona Lisa?",
        "Which of these is a metal?\nA) neon\nB) zinc\nC) sulphur",
    ],
    ("code", "Code"): [
        "I need a Python function that reverses the words of a sentence.",
        "SQL for the 3 products with the most orders, please.",
        "Write a bash loop that renames every .txt file to .md.",
        "Schreibe eine Python-Funktion, die zwei Listen zusammenführt.",
        "Make a JavaScript function that removes duplicates from an array.",
        "Escribe una función en Python que cuente las vocales.",
    ],
    ("text", "Open writing"): [
        "Write a limerick about 2 goats.",
        "Schreib ein kurzes Gedicht über den Herbst.",
        "Escribe un cuento corto sobre un faro.",
        "Draft an email asking my landlord to fix the heating within 3 days.",
        "Give me some tips for a first job interview.",
        "Describe how a bicycle gear works.",
        "Écris une carte d'anniversaire pour ma tante de 60 ans.",
        "Compose a sonnet on the sea.",
    ],
    ("text", "Small talk"): [
        "Good evening!",
        "That helped a lot, cheers.",
        "Merci, à demain.",
        "I ordered 2 lamps and 1 came broken.",
    ],
}


def prepared(graph: ReasoningGraph, key: str, request: str) -> dict:
    """Runs the graph's first node alone."""
    updates = list(graph.stream({key: request}, interrupt_after=["prepare"]))
    return updates[0]["prepare"]["task"]


def main() -> None:
    args = options(__doc__, model=[GRANITE, SMOL_360M], out=None).parse_args()
    for model in args.models:
        graph, rows = create_gcot(TransformersBackend(model, dtype="int8")), []
        prepared(graph, "question", "Hi")  # loads the model
        for key in ("messages", "question"):
            row, tokens, start = {"Given as": f"`{key}`"}, [], time.perf_counter()
            for (kind, group), requests in REQUESTS.items():
                tasks = [prepared(graph, key, request) for request in requests[: args.limit]]
                tokens += [task["trial_tokens"] for task in tasks]
                wrong = [task["answer_format"] for task in tasks if task["answer_format"] != kind]
                taken_for = f" (else {', '.join(wrong)})" if wrong else ""
                row[group] = f"{len(tasks) - len(wrong)} of {len(tasks)}{taken_for}"
            seconds = (time.perf_counter() - start) / len(tokens)
            rows.append(row | {"Trial's tokens": f"{fmean(tokens):.0f}", "Seconds": seconds})
        print_table(f"Requests whose kind {model} gets right", rows)


if __name__ == "__main__":
    main()
