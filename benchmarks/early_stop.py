"""Times GCoT with and without `early_stop`, in turns and from an empty cache."""

import argparse
import time
from pathlib import Path

from backtrail.experiments import load_task
from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import TransformersBackend

QUESTIONS = Path(__file__).parents[1] / "notebooks/questions.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="int8")
    parser.add_argument("--limit", type=int, default=5)
    given = parser.parse_args()
    backend = TransformersBackend(dtype=given.dtype)
    graph = create_gcot(backend, GCoTSettings(max_new_tokens=160))
    graph.invoke({"question": "Name a colour."}, context={"max_new_tokens": 4})  # loads the models

    def measure(question: str, *, early_stop: bool) -> tuple[float, int]:
        backend.clear_cache()
        start = time.perf_counter()
        result = graph.invoke({"question": question}, context={"early_stop": early_stop})
        return time.perf_counter() - start, result["usage"]["generated_tokens"]

    rows = []
    print("Seconds and tokens in full, and with early_stop")
    for example in load_task(QUESTIONS, limit=given.limit):
        full, early = (measure(example.question, early_stop=on) for on in (False, True))
        rows.append((*full, *early))
        print("{:6.1f} {:6} {:6.1f} {:6}".format(*rows[-1]))
    seconds, tokens, early_seconds, early_tokens = map(sum, zip(*rows, strict=True))
    print(
        f"{early_seconds / seconds:.2f} of the time, and {early_tokens / tokens:.2f} of the tokens"
    )


if __name__ == "__main__":
    main()
