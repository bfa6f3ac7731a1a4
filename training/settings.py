"""How a model is trained, as opposed to the settings of the method that it is trained for."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ..nodes.runtime.upgrade import earlier_defaults


class TrainingSettings(BaseModel):
    """The settings of `train_recroll`'s two stages. `distil` trains as the cold start does."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rank: int = Field(default=16, ge=1, le=1024, description="The rank of the LoRA adapter.")
    cold_start_epochs: float = Field(
        default=1, ge=0, le=1000, description="Passes over the demonstrations. 0: no cold start."
    )
    cold_start_rate: float = Field(
        default=5e-4, gt=0, le=1, description="The cold start's learning rate, which falls to 0."
    )
    cold_start_questions: int = Field(
        default=128,
        ge=1,
        description="Without demonstrations: on how many questions the model tries to make some.",
    )
    learning_rate: float = Field(
        default=2e-5, gt=0, le=1, description="That of reinforcement learning, which is constant."
    )
    questions_per_step: int = Field(default=4, ge=1, le=1024, description="On each device.")
    group_size: int = Field(default=4, ge=2, le=1024, description="The runs of one question.")
    credit: Literal["value", "uniform", "none"] = Field(
        default="uniform",
        description="A round earns the change that it makes in the expected score; every round "
        "earns the run's score; or only the last round does.",
    )
    summary_weight: float = Field(
        default=0, ge=0, description="Of a summary's value over a fresh retry's. 0: off."
    )
    traceback_weight: float = Field(
        default=0.5,
        ge=0,
        description="Of a rollback point's value over the others', with the traceback model. "
        "0: off.",
    )
    criterion_weight: float = Field(
        default=1,
        ge=0,
        description="The gradient of the criterion confident is at most this many times as long "
        "as that of the rewards. 0: off.",
    )
    value_runs: int = Field(
        default=3, ge=1, le=1024, description="The fewest runs from which a state's value is taken."
    )
    gdpo: bool = Field(
        default=True, description="Standardise each reward apart, and not their sum as GRPO does."
    )
    rows_per_pass: int = Field(
        default=4,
        ge=1,
        le=1024,
        description="The model calls in one backward pass, and in an average step of the cold "
        "start.",
    )
    score_steps: int = Field(
        default=10, ge=1, description="The steps of reinforcement learning between held-out scores."
    )
    keep: Literal["best", "last"] | None = Field(
        default=None,
        description="Keep the adapter with the best held-out score, and stop if training does "
        "harm; or take every step, and keep the last. Unset: as the folder began, else best.",
    )
    save_steps: int = Field(default=10, ge=1, description="The steps between two checkpoints.")
    seed: int = Field(default=0, ge=0, lt=2**32, description="Of the adapter and of all sampling.")
    trainer_options: dict[str, JsonValue] = Field(
        default={}, description='For both of TRL\'s configs, such as {"report_to": "tensorboard"}.'
    )


def as_begun(training: TrainingSettings, recorded: Mapping[str, Any]) -> TrainingSettings:
    """Returns the settings with the older defaults, if any, that a folder's training began with."""
    keep = training.keep or recorded.get("keep", "last")  # before that setting, the last was kept
    return training.model_copy(update={**earlier_defaults(training, recorded), "keep": keep})
