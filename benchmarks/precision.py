"""Measures what fewer bits cost in accuracy, by greedy decoding of the same questions in each."""

import statistics
from itertools import takewhile

from common import (
    SMOL_360M,
    options,
    print_table,
    score_rows,
)

from backtrail.experiments import evaluate, load_task
from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import TransformersBackend

DTYPES = ("float32", "bfloat16", "int8")


def main() -> None:
    parser = options(__doc__, model=SMOL_360M, out="precision", limit=100)
    parser.add_argument("task", help="A file of questions, or a task's name.")
    args = parser.parse_args()
    task = load_task(args.task, shuffle=True)[: args.limit]
    settings = GCoTSettings(max_new_tokens=160)
    graphs = {
        dtype: create_baseline(TransformersBackend(args.model, dtype=dtype), "greedy", settings)
        for dtype in DTYPES
    }
    results = evaluate(graphs, task, out=args.out)
    print_table(task.name, score_rows(results.to_pandas(), baseline="float32"))

    def steps(dtype: str, id: int) -> list[tuple[int, float]]:
        [path] = results.result(dtype, id)["paths"]
        return list(zip(path["token_ids"], path["probs"], strict=True))

    rows = []
    for dtype in DTYPES[1:]:
        errors, partings = list[float](), 0
        for example in task:
            exact, rounded = steps("float32", example.id), steps(dtype, example.id)
            pairs = zip(exact, rounded, strict=False)
            shared = list(takewhile(lambda pair: pair[0][0] == pair[1][0], pairs))
            errors += [abs(a - b) for (_, a), (_, b) in shared]
            partings += len(shared) < max(len(exact), len(rounded))
        rows.append(
            {
                "Type": dtype,
                "Same text": f"{1 - partings / len(task):.0%}",
                "Same token, until they part": f"{len(errors) / (len(errors) + partings):.2%}",
                "Mean error of a probability": f"{statistics.mean(errors or [0]):.4f}",
            }
        )
    print_table("Against float32", rows)


if __name__ == "__main__":
    main()
