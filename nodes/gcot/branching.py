"""The nodes that make paths: prepare, branch, backtrack and extract_answer."""

from collections.abc import Sequence

from langgraph.types import Overwrite

from ...llm_backends import Token
from ..run import Run
from ..state import FORMAT_VERSION, Task, Update
from ..task import check_room, read_task
from ..transcript import Transcript
from ..valleys import first_valley
from ..writing import answer_room, new_transcript, peek, write, write_answer
from .maths import fibonacci_ranks, kept_before_valley
from .settings import GCoTSettings
from .state import AnsweredDraft, Draft, DraftJob, GCoTState, Stem, StemJob

GCoTRun = Run[GCoTSettings]

_THINKING_TAG = "<think>"


async def prepare(state: GCoTState, run: GCoTRun) -> Update:
    """Prefills the prompt and picks the first tokens."""
    ranks = _checked_ranks(run, "k", run.settings.k)
    _checked_ranks(run, "k_backtrack", run.settings.k_backtrack)
    task = await run.call(read_task, state, run.tokenizer)

    async def first_tokens() -> tuple[Token, ...]:
        needed = run.settings.max_new_tokens + answer_room(run)
        check_room(task, run.tokenizer, needed, "max_new_tokens")
        return await peek(run, task["token_ids"], ranks)

    firsts = await first_tokens()
    # Branch inside a thinking block: past its tag, and past the line break that follows it.
    for expected in (_THINKING_TAG, ""):
        if run.tokenizer.decode([firsts[0].id]).strip() != expected:
            break
        task["token_ids"].append(firsts[0].id)
        firsts = await first_tokens()
    return {
        "task": task,
        "stems": [_stem([rank], None, [first]) for rank, first in zip(ranks, firsts, strict=True)],
        "answered": Overwrite([]),
        "format_version": FORMAT_VERSION,
    }


async def branch(job: StemJob, run: GCoTRun) -> Update:
    """Decodes greedily, but only until a valley is certain, so that its forks start early."""
    stem, delta = job["stem"], run.settings.delta
    path = _replay(run, job["task"], stem)
    fork_ranks = fibonacci_ranks(run.settings.k_backtrack)
    checked = 0

    def has_valley() -> bool:
        nonlocal checked
        start, checked = max(0, checked - 3), path.settled
        probs = [token.prob for token in path.tokens[start:checked]]
        # The last token is no valley yet: the next may be lower still.
        return first_valley(probs, delta) not in (None, len(probs))

    await write(run, path, _label(stem), ranks=fork_ranks, pause=has_valley)
    valley = first_valley(path.probs[: path.settled], delta)
    if valley is None:
        return {"forks": [], "drafts": [_draft(stem, path)]}
    kept = kept_before_valley(valley)
    others = [[*path.tokens[:kept], token] for token in path.tokens[kept].alternatives[1:]]
    # The rank-1 fork is this very path, so it goes on from where it paused.
    forks = zip(fork_ranks, [path.received, *others], strict=True)
    return {"forks": [_stem([*stem["ranks"], rank], valley, tokens) for rank, tokens in forks]}


async def backtrack(job: StemJob, run: GCoTRun) -> Update:
    """Eq. 5: completes one fork greedily."""
    path = _replay(run, job["task"], job["stem"])
    await write(run, path, _label(job["stem"]))
    return {"drafts": [_draft(job["stem"], path)]}


async def extract_answer(job: DraftJob, run: GCoTRun) -> Update:
    draft = job["draft"]
    answer = await write_answer(run, job["task"], draft["token_ids"], _label(draft))
    answered = AnsweredDraft(
        answer=answer.text.strip(),
        **draft,
        answer_finish_reason=answer.finish_reason or "length",
        answer_tokens=answer.pieces,
        answer_token_ids=answer.token_ids,
        answer_probs=answer.probs,
        answer_gaps=answer.gaps,
    )
    return {"answered": [answered]}


def _checked_ranks(run: GCoTRun, name: str, count: int) -> list[int]:
    ranks, size = fibonacci_ranks(count), run.tokenizer.vocab_size
    if ranks[-1] > size:
        raise ValueError(
            f"{name}={count} needs the token of rank {ranks[-1]}, but the vocabulary has {size}. "
            f"The largest {name} that works is {sum(rank <= size for rank in ranks)}."
        )
    return ranks


def _label(stem: Stem) -> dict[str, object]:
    return {"path": stem["ranks"], "part": "reasoning"}


def _replay(run: GCoTRun, task: Task, stem: Stem) -> Transcript:
    path = new_transcript(run, task, [], run.settings.max_new_tokens)
    for token in map(Token, stem["token_ids"], stem["probs"], stem["gaps"]):
        if not path.finish_reason:
            path.add(token)
    return path


def _stem(ranks: list[int], valley: int | None, tokens: Sequence[Token]) -> Stem:
    return Stem(
        ranks=ranks,
        valley=valley,
        token_ids=[token.id for token in tokens],
        probs=[token.prob for token in tokens],
        gaps=[token.gap for token in tokens],
    )


def _draft(stem: Stem, path: Transcript) -> Draft:
    return Draft(
        text=path.text,
        finish_reason=path.finish_reason or "length",
        **_stem(stem["ranks"], stem["valley"], path.tokens),
        tokens=path.pieces,
    )
