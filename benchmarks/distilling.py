"""Distils a model on word problems without their answers, and scores greedy on others and XQuAD.

The rows that are scored are those of rivals.py, which has GCoT's score. A stopped run resumes.
"""

from pathlib import Path

from chains import print_scores
from common import (
    SMOL_360M,
    options,
)
from rivals import TASKS, questions

from backtrail.experiments import Task, evaluate, load_task
from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import TransformersBackend
from backtrail.training import TrainingSettings, distil

FILES = ("gsm8k_train.jsonl", "SVAMP.json", "MultiArith.json")


def to_learn_from(data: Path, count: int) -> Task:
    scored = {one.question for one in questions(data, "arithmetic", 300)}
    files = [load_task(data / file, shuffle=True) for file in FILES]
    mixed = (one for group in zip(*files, strict=False) for one in group)
    return load_task([one for one in mixed if one.question not in scored], limit=count)


def main() -> None:
    parser = options(__doc__, model=SMOL_360M, out="distilling", data="the tasks' files")
    parser.add_argument("--rate", type=float, default=TrainingSettings().cold_start_rate)
    parser.add_argument("--answers", action="store_true", help="Let them choose the paths.")
    parser.add_argument("--bf16", action="store_true", help="Faster on a CPU that has it.")
    args = parser.parse_args()
    task = to_learn_from(args.data, args.limit or 200)
    adapter = distil(
        args.model,
        task if args.answers else [one.question for one in task],
        out=args.out / "adapter",
        settings=GCoTSettings(max_new_tokens=TASKS["arithmetic"][2], answer_format="short"),
        search_dtype="int8",
        held_out=0,
        training=TrainingSettings(cold_start_rate=args.rate, trainer_options={"bf16": args.bf16}),
    )
    models = {"untrained": args.model, "distilled": adapter}
    backends = {name: TransformersBackend(model, dtype="int8") for name, model in models.items()}
    for kind, count in {"arithmetic": 300, "reading": 200}.items():
        settings = GCoTSettings(max_new_tokens=TASKS[kind][2], answer_format="short")
        graphs = {name: create_baseline(one, "greedy", settings) for name, one in backends.items()}
        results = evaluate(
            graphs, questions(args.data, kind, count)[: args.limit], out=args.out / kind
        )
        print_scores(kind, results, "untrained")


if __name__ == "__main__":
    main()
