"""Reinforcement learning: TRL's GRPO trainer, on rows from the real graph's rollouts."""

import asyncio
import logging
import math
import random
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, pstdev
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch.nn.utils import get_total_norm
from transformers import Trainer
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import pad

from ..experiments import Example, Task
from ..nodes.decoding.generate import derive_seed
from .cold_start import NO_REWARD_ADVICE
from .policy import Policy
from .rewards import Group, Reward, RewardFunction, advantages
from .rollouts import RolloutWorker, ValueEstimator
from .rows import Row, SelfCheck, criterion_rows, grader

_PATIENCE = 8  # steps

_ACCEPTED, _RIGHT = "criterion/accepted", "criterion/right"
_STEPS_TO_COLLAPSE = 8
_LEAST_MISJUDGED = 0.1

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Outcome:
    """What came of one question's runs."""

    scores: list[float]
    rounds: list[int]
    rewards: list[Reward]
    checks: list[SelfCheck]
    is_mixed: bool


class RecRollTrainer(GRPOTrainer):
    """Each step samples groups of rollouts, and accumulates the gradients of their rows.

    TRL would split a step into a fixed number of passes, which drops rows and grows with rounds.
    """

    def __init__(
        self,
        policy: Policy,
        task: Task,
        own_rewards: Mapping[RewardFunction, float],
        folder: Path,
        steps: int,
    ) -> None:
        training = policy.training
        config = policy.config(
            GRPOConfig,
            folder,
            max_steps=steps,
            num_generations=training.group_size,
            per_device_train_batch_size=training.group_size * training.questions_per_step,
            learning_rate=training.learning_rate,
            lr_scheduler_type="constant",  # so that a run can be given more steps
            loss_type="dapo",
            disable_dropout=True,
        )
        # TRL's sampler leaves out a batch that it cannot fill.
        count = max(len(task), training.questions_per_step * policy.processes.num_processes)
        indices = [index % len(task) for index in range(count)]
        dataset = Dataset.from_dict({"prompt": [""] * count, "index": indices})
        unused: Any = task.score  # TRL demands a reward function
        super().__init__(policy.model, unused, config, dataset, processing_class=policy.tokenizer)
        self._policy, self._task, self._own_rewards = policy, task, own_rewards
        # At temperature 1, rollouts are sampled from the distribution that the loss assumes.
        self._worker = RolloutWorker(policy.graph, task, temperature=1.0)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any) -> torch.Tensor:
        training, step = self._policy.training, self.state.global_step
        examples = [self._task[one["index"]] for one in inputs[:: training.group_size]]
        place = (training.seed, step, self.args.process_index)
        self._policy.clear_cache()
        work = (self._sample_group(one, derive_seed(*place, n)) for n, one in enumerate(examples))
        outcomes: list[_Outcome] = gather_object(self._worker.gather(work))
        self._policy.clear_cache()
        self._report(outcomes)
        weights = advantages([one.rewards for one in outcomes], gdpo=training.gdpo)
        loss = self._add_gradient(model, weights)
        checks = [check for one in outcomes if one.is_mixed for check in one.checks]
        if rows := balanced(checks, random.Random(derive_seed(training.seed, step))):
            with clipped(model.parameters(), training.criterion_weight) as lengths:
                # A constant advantage makes the loss a log loss.
                self._add_gradient(model, dict.fromkeys(rows, 1.0))
            for name, length in lengths.items():
                self._metrics["train"][f"gradient/{name}"].append(length)
        return loss

    def _add_gradient(self, model: Any, weights: Mapping[Row, float]) -> torch.Tensor:
        tokens, losses = float(sum(len(row.token_ids) for row in weights)), []
        for batch, share in self._batches(weights):
            # TRL adds a mixture's router loss, and any entropy bonus, to every pass, divided by
            # this. It divides the rows' own loss by it too, which the count of tokens makes up for.
            self.current_gradient_accumulation_steps = 1 / share if share else math.inf
            batch["num_items_in_batch"] = torch.tensor(tokens * share)
            losses.append(Trainer.training_step(self, model, batch))
        return torch.stack(losses).sum()

    def _prepare_inputs(self, generation_batch: Any) -> Any:  # type: ignore[override]
        return Trainer._prepare_inputs(self, generation_batch)

    async def _sample_group(self, example: Example, seed: int) -> _Outcome:
        training, graph = self._policy.training, self._policy.graph
        seeds = [derive_seed(seed, number) for number in range(training.group_size)]
        runs = await asyncio.gather(*(self._worker.rollout(example, one) for one in seeds))
        values = ValueEstimator(self._worker, example, runs, training.value_runs, seed)
        group = Group(example, runs, values, training)
        is_mixed, own = differ(values.scores), self._own_rewards
        rewards = await group.rewards(graph, own, seed) if is_mixed else group.user_rewards(own)
        tokenizer, is_right = graph.backend.load_tokenizer(), grader(self._task, example)
        checked = runs if training.criterion_weight else []
        checks = [one for run in checked for one in criterion_rows(run, tokenizer, is_right)]
        rounds = [len(run.decided) for run in runs]
        return _Outcome(values.scores, rounds, rewards, checks, is_mixed)

    def _batches(self, weights: Mapping[Row, float]) -> Iterator[tuple[dict[str, Any], float]]:
        """Splits the rows into batches, padded so that every process makes the same passes.

        Each comes with its share of a process's rows, in which padding does not count.
        """
        merged = defaultdict[tuple[tuple[int, ...], ...], float](float)
        for row, weight in weights.items():  # equal rows need only one pass
            merged[tuple(row.context), tuple(row.token_ids)] += weight
        rows = [(Row(*ids), weight) for ids, weight in merged.items() if abs(weight) > 1e-6]
        rows.sort(key=lambda pair: len(pair[0].context) + len(pair[0].token_ids))
        count, size = self.args.world_size, self._policy.training.rows_per_pass
        share_of_one = count / max(1, len(rows))
        rows = rows or [(Row([0], [0]), 0.0)]
        rows += [(rows[-1][0], 0.0)] * (-len(rows) % count)
        own = rows[self.args.process_index :: count]
        for start in range(0, len(own), size):
            batch = own[start : start + size]
            yield collate(batch), share_of_one * sum(weight != 0 for _, weight in batch)

    def _report(self, outcomes: Sequence[_Outcome]) -> None:
        """Logs each reward where TRL does, and ends a run that has nothing to learn from."""
        logged = defaultdict[str, list[float]](list)
        for one in outcomes:
            logged["score"] += one.scores
            logged["criterion"] += [math.log(max(check.probability, 1e-6)) for check in one.checks]
            for reward in one.rewards:
                logged[reward.name].append(reward.value)
        metrics = self._metrics["train"]
        for name, values in logged.items():
            if values:
                metrics[f"rewards/{name}/mean"].append(mean(values))
                metrics[f"rewards/{name}/std"].append(pstdev(values))
        metrics["reward"].append(mean(logged["score"]))
        metrics["mixed_groups"].append(mean(one.is_mixed for one in outcomes))
        least = self._policy.graph.settings.min_confidence
        for name, share in verdicts([c for one in outcomes for c in one.checks], least).items():
            metrics[name].append(share)
        metrics["rounds"].append(mean(count for one in outcomes for count in one.rounds))

        earned = any(any(values) for name, values in logged.items() if name != "criterion")
        metrics["earned"].append(earned)
        if earned or any(entry.get("earned") for entry in self.state.log_history):
            return
        step = self.state.global_step + 1
        if step >= _PATIENCE:
            raise ValueError(f"No run has earned a reward in {step} steps. {NO_REWARD_ADVICE}")
        if step == 1 and self.is_world_process_zero():
            _log.warning("No run of the first step earned a reward. %s", NO_REWARD_ADVICE)


def differ(scores: Sequence[float]) -> bool:
    """Tells whether a group's scores differ. If not, its value estimates would be only noise."""
    return len(set(scores)) > 1


def collate(rows: Sequence[tuple[Row, float]]) -> dict[str, torch.Tensor]:
    """Lays out weighted rows for TRL's loss. All padding is on the right, so no position moves."""
    shared = min(len(row.context) for row, _ in rows)
    rests = [[*row.context[shared:], *row.token_ids] for row, _ in rows]
    chosen = [[0] * (len(row.context) - shared) + [1] * len(row.token_ids) for row, _ in rows]
    prompts = torch.tensor([row.context[:shared] for row, _ in rows])
    return {
        "prompt_ids": prompts,
        "prompt_mask": torch.ones_like(prompts),
        "completion_ids": pad([torch.tensor(rest) for rest in rests]),
        "completion_mask": pad([torch.ones(len(rest), dtype=torch.long) for rest in rests]),
        "tool_mask": pad([torch.tensor(mask) for mask in chosen]),  # 0 where there is no loss
        "advantages": torch.tensor([weight for _, weight in rows]),
    }


def balanced(checks: Sequence[SelfCheck], rng: random.Random) -> list[Row]:
    """Takes as many right answers as wrong ones, so that always saying the same gains nothing."""
    classes = [[one.row for one in checks if one.is_right == truth] for truth in (True, False)]
    return [row for rows in classes for row in rng.sample(rows, min(map(len, classes)))]


@contextmanager
def clipped(weights: Iterable[torch.Tensor], share: float) -> Generator[dict[str, float]]:
    """Clips the criterion's gradient, added in this block, to `share` of the rewards' norm.

    The rows of a log loss all pull one way, while those of the rewards mostly cancel, so no fixed
    weight would suit all models. The yielded dict receives both norms, before clipping.
    """
    before = [(weight, weight.grad) for weight in weights if weight.grad is not None]
    for weight, _ in before:
        weight.grad = None
    lengths: dict[str, float] = {}
    yield lengths
    added = [weight.grad for weight, _ in before if weight.grad is not None]
    lengths["rewards"] = float(get_total_norm([gradient for _, gradient in before]))
    lengths["criterion"] = float(get_total_norm(added))
    scale = min(1.0, share * lengths["rewards"] / max(lengths["criterion"], 1e-12))
    for weight, gradient in before:
        weight.grad = gradient if weight.grad is None else gradient.add_(weight.grad, alpha=scale)


def verdicts(checks: Sequence[SelfCheck], min_confidence: float) -> dict[str, float]:
    """Returns, for a step's log, the shares of answers that were accepted and that were right."""
    if not checks:
        return {}
    yes = [one.probability if one.is_right else 1 - one.probability for one in checks]
    return {
        _ACCEPTED: mean(one >= min_confidence for one in yes),
        _RIGHT: mean(one.is_right for one in checks),
    }


def collapse(log: Sequence[Mapping[str, float]]) -> str | None:
    """Describes a criterion that once told answers apart, and now says the same of them all."""
    steps = [entry for entry in log if _ACCEPTED in entry]
    earlier, latest = steps[:-_STEPS_TO_COLLAPSE], steps[-_STEPS_TO_COLLAPSE:]
    if not any(0 < entry[_ACCEPTED] < 1 for entry in earlier):
        return None
    accepted, right = (mean(entry[name] for entry in latest) for name in (_ACCEPTED, _RIGHT))
    if 0 < accepted < 1 or abs(accepted - right) < _LEAST_MISJUDGED:
        return None
    return (
        f"the criterion has {'accepted' if accepted else 'rejected'} every answer for "
        f"{_STEPS_TO_COLLAPSE} steps, though {right:.0%} were right"
    )
