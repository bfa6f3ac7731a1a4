"""The supervised stage: fine-tuning on demonstrations or on the model's own right runs."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
from accelerate.utils import gather_object
from datasets import Dataset
from tqdm import tqdm
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from ..experiments import Example, Task
from ..llm_backends.common.lazy import naming_the_cause
from ..nodes.decoding.generate import derive_seed
from ..nodes.recroll.settings import SAMPLING_TEMPERATURE
from ..nodes.runtime.files import replacing
from .policy import Policy
from .rollouts import RolloutWorker
from .rows import Row, criterion_rows, grader, imitated_rows, pack
from .trainer import last_checkpoint, run_trainer

NO_REWARD_ADVICE = (
    "Give demonstrations, add easier questions, or raise max_new_tokens or max_rounds. If the "
    "answers look right, check the task's metric."
)

_RUNS_KEPT = 2  # of one question, so that the easy ones do not crowd out the rest
_QUESTIONS_AT_ONCE = 8
_PATIENCE = 32  # questions

_log = logging.getLogger(__name__)


def cold_start(
    policy: Policy,
    make_rows: Callable[[], Sequence[Row]],
    folder: Path,
    before_saving: Callable[[], None],
) -> bool:
    """Trains on the rows, and tells whether there were any."""
    stored, training = folder / "rows.parquet", policy.training
    is_stored = stored.exists()  # a resumed stage must see the rows that it began with
    policy.processes.wait_for_everyone()
    if not is_stored:
        if not (rows := make_rows()):
            return False
        if policy.processes.is_main_process:
            folder.mkdir(exist_ok=True)
            with replacing(stored) as draft:
                pd.DataFrame(map(vars, pack(rows))).to_parquet(draft)
        policy.processes.wait_for_everyone()
    with naming_the_cause(str(stored)):
        table = pd.read_parquet(stored)
    rows_in_each = (
        float(table.pop("rows").mean()) if "rows" in table else 1
    )  # older rows are unpacked
    size = max(1, round(training.rows_per_pass / rows_in_each))
    has_one_step = len(table) * training.cold_start_epochs <= size * policy.processes.num_processes
    config = policy.config(
        SFTConfig,
        folder,
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
        num_train_epochs=training.cold_start_epochs,
        learning_rate=training.cold_start_rate,
        warmup_steps=0 if has_one_step else 0.05,  # a warm-up begins at a rate of 0
        per_device_train_batch_size=size,
    )
    dataset = Dataset.from_pandas(table)
    trainer = SFTTrainer(
        policy.model, config, train_dataset=dataset, processing_class=policy.tokenizer
    )
    run_trainer(trainer, last_checkpoint(folder)[1], before_saving)
    return True


def own_rows(policy: Policy, task: Task) -> list[Row]:
    """Rejection sampling: returns the rows of right runs. Gives up early if there are none."""
    processes, training, graph = policy.processes, policy.training, policy.graph
    worker = RolloutWorker(
        graph, task, temperature=graph.settings.temperature or SAMPLING_TEMPERATURE
    )
    examples = task[: training.cold_start_questions]
    share = examples[processes.process_index :: processes.num_processes]
    tokenizer, imitated, checks = graph.backend.load_tokenizer(), list[Row](), list[Row]()
    bar = tqdm(desc="own runs", total=len(share), unit="question", disable=not policy.progress)

    async def try_out(example: Example, number: int) -> tuple[list[Row], list[Row]]:
        is_right = grader(task, example)
        rollout = await worker.rollout(example, derive_seed(training.seed, example.id, number))
        rows = imitated_rows(rollout, graph, is_right) if is_right(rollout.result["answer"]) else []
        return rows, [one.row for one in criterion_rows(rollout, tokenizer, is_right)]

    with bar:
        for start in range(0, len(share), _QUESTIONS_AT_ONCE):
            if start == _QUESTIONS_AT_ONCE and not imitated:
                _log.warning("No run of the first questions was right. %s", NO_REWARD_ADVICE)
            if start >= _PATIENCE and not imitated:
                break
            some, size = share[start : start + _QUESTIONS_AT_ONCE], training.group_size
            runs = worker.gather(try_out(one, n) for one in some for n in range(size))
            for group in (runs[first : first + size] for first in range(0, len(runs), size)):
                for rows, _ in [run for run in group if run[0]][:_RUNS_KEPT]:
                    imitated += rows
                # Wrong runs' self-checks count too, or the model would learn always to say yes.
                checks += [row for _, rows in group[:_RUNS_KEPT] for row in rows]
            bar.update(len(some))
    imitated, checks = gather_object(imitated), gather_object(checks)
    if not imitated:
        _log.warning("No run was right, so there is no cold start. %s", NO_REWARD_ADVICE)
    return imitated and imitated + checks * bool(training.criterion_weight)
