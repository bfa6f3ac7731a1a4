"""Has the model try questions, and makes rows to imitate of the runs that were right."""

import logging

from accelerate.utils import gather_object
from tqdm import tqdm

from ..experiments import Example, Task
from ..nodes.decoding.generate import derive_seed
from ..nodes.recroll.settings import SAMPLING_TEMPERATURE
from .policy import Policy
from .rollouts import Player
from .rows import Row, criterion_rows, imitated_rows

NO_REWARD_ADVICE = (
    "Give demonstrations, add easier questions, or raise max_new_tokens or max_rounds. If the "
    "answers look right, check the task's metric."
)

_RUNS_KEPT = 2  # of one question, so that the easy ones do not crowd out the rest
_QUESTIONS_AT_ONCE = 8
_PATIENCE = 32  # questions

_log = logging.getLogger(__name__)


def own_rows(policy: Policy, task: Task, *, progress: bool) -> list[Row]:
    """Samples a group of runs for each question, and gives up early if none is right."""
    processes, training, graph = policy.processes, policy.training, policy.graph
    player = Player(graph, task, temperature=graph.settings.temperature or SAMPLING_TEMPERATURE)
    examples = task[: training.cold_start_questions]
    share = examples[processes.process_index :: processes.num_processes]
    tokenizer, imitated, checks = graph.backend.load_tokenizer(), list[Row](), list[Row]()
    bar = tqdm(
        desc="own runs",
        total=len(share),
        unit="question",
        disable=not (progress and processes.is_main_process),
    )

    async def try_out(example: Example, number: int) -> tuple[list[Row], list[Row]]:
        def is_right(answer: str) -> bool:
            return task.score(answer, example) == 1

        played = await player.play(example, derive_seed(training.seed, example.id, number))
        rows = imitated_rows(played, graph, is_right) if is_right(played.result["answer"]) else []
        return rows, [one.row for one in criterion_rows(played, tokenizer, is_right)]

    with bar:
        for start in range(0, len(share), _QUESTIONS_AT_ONCE):
            if start == _QUESTIONS_AT_ONCE and not imitated:
                _log.warning("No run of the first questions was right. %s", NO_REWARD_ADVICE)
            if start >= _PATIENCE and not imitated:
                break
            some, size = share[start : start + _QUESTIONS_AT_ONCE], training.group_size
            runs = player.play_all(try_out(one, n) for one in some for n in range(size))
            for group in (runs[first : first + size] for first in range(0, len(runs), size)):
                for rows, _ in [run for run in group if run[0]][:_RUNS_KEPT]:
                    imitated += rows
                # Whether right or wrong, or the criterion would learn to say yes too often.
                checks += [row for _, rows in group[:_RUNS_KEPT] for row in rows]
            bar.update(len(some))
    imitated, checks = gather_object(imitated), gather_object(checks)
    if not imitated:
        _log.warning("No run was right, so there is no cold start. %s", NO_REWARD_ADVICE)
    return imitated and imitated + checks * bool(training.criterion_weight)
