"""XQuAD's questions, each with three passages of its own article, as a retriever might find."""

import json
import random
from pathlib import Path
from typing import NamedTuple

_ARTICLES_FOR_DESIGN = 8


class Case(NamedTuple):
    question: str
    passages: list[str]
    answers: list[str]
    place: int | None
    """The index of the answer's passage. For every third case it is left out."""


def cases(data: Path, language: str, count: int, *, for_design: bool = False) -> list[Case]:
    articles = json.loads((data / f"xquad.{language}.json").read_text(encoding="utf-8"))["data"]
    articles = articles[:_ARTICLES_FOR_DESIGN] if for_design else articles[_ARTICLES_FOR_DESIGN:]
    rng, found = random.Random(language), list[Case]()
    asked = [(a, p, q) for a in articles for p in a["paragraphs"] for q in p["qas"]]
    rng.shuffle(asked)
    for article, own, qa in asked:
        answers = [answer["text"] for answer in qa["answers"]]
        others = [p["context"] for p in article["paragraphs"] if answers[0] not in p["context"]]
        if len(others) >= 3 and len(found) < count:
            passages, place = rng.sample(others, 3), None
            if len(found) % 3:
                passages[place := rng.randrange(3)] = own["context"]
            found.append(Case(qa["question"], passages, answers, place))
    return found
