"""Measures what fewer bits cost in accuracy, by greedy decoding of the same questions in each."""

import argparse
import statistics
from itertools import takewhile

from backtrail.experiments import evaluate, load_task
from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import TransformersBackend

DTYPES = ("float32", "bfloat16", "int8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="A file of questions, or a task's name.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--out", help="A folder in which to keep the run, and to resume it.")
    args = parser.parse_args()
    task = load_task(args.task, shuffle=True)[: args.limit]
    settings = GCoTSettings(max_new_tokens=160)
    graphs = {
        dtype: create_baseline(TransformersBackend(args.model, dtype=dtype), "greedy", settings)
        for dtype in DTYPES
    }
    results = evaluate(graphs, task, out=args.out)
    print(results.summary().to_string())

    def steps(dtype: str, id: int) -> list[tuple[int, float]]:
        [path] = results.result(dtype, id)["paths"]
        return list(zip(path["token_ids"], path["probs"], strict=True))

    for dtype in DTYPES[1:]:
        errors, partings = list[float](), 0
        for example in task:
            exact, rounded = steps("float32", example.id), steps(dtype, example.id)
            pairs = zip(exact, rounded, strict=False)
            shared = list(takewhile(lambda pair: pair[0][0] == pair[1][0], pairs))
            errors += [abs(a - b) for (_, a), (_, b) in shared]
            partings += len(shared) < max(len(exact), len(rounded))
        print(
            f"{dtype}: {1 - partings / len(task):.0%} of texts are float32's. Until one parts, "
            f"{len(errors) / (len(errors) + partings):.2%} of tokens are, and a probability is off "
            f"by {statistics.mean(errors):.4f} on average."
        )


if __name__ == "__main__":
    main()
