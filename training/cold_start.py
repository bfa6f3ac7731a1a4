"""The supervised stage: the model imitates rows, which are stored so that it can resume."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
from datasets import Dataset
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from ..llm_backends.common.lazy import naming_the_cause
from ..nodes.runtime.files import replacing
from .checkpoints import last_checkpoint
from .policy import Policy
from .rows import Row
from .sequence_packing import joined
from .trainer_loop import run_trainer


def cold_start(
    policy: Policy,
    make_rows: Callable[[], Sequence[Row]],
    folder: Path,
    before_saving: Callable[[], None],
    *,
    progress: bool,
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
                pd.DataFrame(map(vars, joined(rows))).to_parquet(draft)
        policy.processes.wait_for_everyone()
    with naming_the_cause(str(stored)):
        table = pd.read_parquet(stored)
    rows_in_each = float(table.pop("rows").mean()) if "rows" in table else 1  # as in format 2
    size = max(1, round(training.rows_per_pass / rows_in_each))
    has_one_step = len(table) * training.cold_start_epochs <= size * policy.processes.num_processes
    config = policy.config(
        SFTConfig,
        folder,
        progress=progress,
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
