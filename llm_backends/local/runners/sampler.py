"""Turns a step's logits into tokens. Only a few numbers per job leave the device."""

import math
import random
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ...protocol import Request, Token
from ..engine.job import Job
from ..native.choice import kernels
from ..native.logits import MOST_RANKS, draw_token, rank_logits

Outcome = tuple[Job, Token | Exception]


def select(guesses: Mapping[Job, Sequence[int]], logits: Tensor) -> list[Outcome]:
    """Picks each job's next token, and one more after each of its guesses that proves right.

    `logits` has the jobs' rows in turn: one for the last token, and one for each guess.
    """
    places = [(job, ahead) for job, guess in guesses.items() for ahead in range(len(guess) + 1)]
    if not places:
        return []
    dtype = logits.dtype
    logits, allowed = _constrain(guesses, logits.float())
    ranks = sorted({1, 2}.union(*(job.request.ranks for job in guesses)))
    likeliest, totals = _rank(logits, ranks[-1])
    # Column 0 is the chosen token, and the others are the tokens at `ranks`.
    ids = likeliest[:, [0, *(rank - 1 for rank in ranks)]]
    for row, (job, ahead) in enumerate(places):
        if given := job.given(ahead):
            ids[row, 0] = given[0]
        elif job.request.temperature:
            ids[row, 0] = _sample(job.request, len(job.tokens) + ahead, logits[row])
    chosen = logits.gather(1, ids)
    scores = torch.cat([(chosen - chosen[:, 1:2]).exp() / totals, allowed[:, None]], 1)
    column_of = {rank: column for column, rank in enumerate(ranks, start=1)}

    def outcome(job: Job, ids: list[int], scores: list[float]) -> Token:
        *probs, mass = scores
        if math.isnan(probs[0] + mass):
            # Attention spreads a NaN across the pass, so the engine must find whose it is.
            raise ValueError(f"The model's logits are not finite in {dtype}.")
        gap = probs[1] - probs[2]
        columns = (column_of[rank] for rank in job.request.ranks)
        others = tuple(Token(ids[c], probs[c], gap, (), mass) for c in columns)
        return Token(ids[0], probs[0], gap, others, mass)

    outcomes, diverged = list[Outcome](), set[Job]()
    for (job, ahead), row_ids, row in zip(places, ids.tolist(), scores.tolist(), strict=True):
        if job not in diverged:
            outcomes.append((job, outcome(job, row_ids, row)))
            if row_ids[0] not in guesses[job][ahead : ahead + 1]:
                diverged.add(job)
    return outcomes


def _rank(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Returns each row's likeliest tokens, and its sum of exp(logit - largest logit)."""
    if logits.is_cpu and count <= MOST_RANKS and (library := kernels()):
        return rank_logits(library, logits, count)
    ids = logits.topk(count).indices
    return ids, 1 / logits.softmax(-1).gather(1, ids[:, :1])


def _constrain(guesses: Mapping[Job, Sequence[int]], logits: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the logits without the tokens that grammars forbid, and the mass left in each row."""
    size = next((len(job.constraint.mask) for job in guesses if job.constraint), 0)
    if not size:
        return logits, logits.new_ones(len(logits))
    masks = bytearray()
    for job, guess in guesses.items():
        if job.constraint:
            masks += b"".join(job.constraint.masks_along(guess))
        else:
            masks += b"\xff" * size * (len(guess) + 1)
    packed = torch.frombuffer(masks, dtype=torch.uint8).to(logits.device).view(-1, size, 1)
    bits = 1 << torch.arange(8, dtype=torch.uint8, device=logits.device)
    is_forbidden = (packed & bits == 0).flatten(1)[:, : logits.shape[1]]
    kept = logits.masked_fill(is_forbidden, -torch.inf)
    return kept, (kept.logsumexp(-1) - logits.logsumexp(-1)).exp()


def _sample(request: Request, position: int, logits: Tensor) -> Tensor | int:
    """Draws a token by Gumbel-max, which rounding noise changes only on a near tie."""
    # Seeded afresh, so that a draw depends neither on the batch nor on a step being tried again.
    seed = random.Random(f"{request.seed} {position}").getrandbits(63)
    if request.top_k is not None or request.top_p < 1:
        logits = _only_the_top(request, logits)
    if logits.is_cpu and (library := kernels()):
        return draw_token(library, logits, request.temperature, seed)
    generator = torch.Generator(logits.device).manual_seed(seed)
    # Exponential draws, finite and above 0. On a CPU, `exponential_` takes three times as long.
    waits = torch.rand(len(logits), generator=generator, device=logits.device)
    waits = waits.add_(2.0**-25).clamp_(max=1 - 2.0**-24).neg_().log1p_().neg_()
    return (logits - request.temperature * waits.log_()).argmax()


def _only_the_top(request: Request, logits: Tensor) -> Tensor:
    """Returns the logits without the tokens that `top_k` and `top_p` leave out."""
    count = min(request.top_k or len(logits), len(logits))
    if request.top_k is None and logits.is_cpu:  # sorting all would take longer than the pass
        shares = ((logits - logits.max()) / request.temperature).softmax(-1)
        # Tokens below this share cannot add up to what `top_p` leaves out.
        top = logits.topk(max(1, int((shares >= (1 - request.top_p) / count).sum())))
        tempered = shares[top.indices]
    else:
        top = logits.topk(count)
        tempered = ((top.values - top.values[0]) / request.temperature).softmax(-1)
    kept = top.values.masked_fill(tempered.cumsum(-1) - tempered >= request.top_p, -torch.inf)
    return torch.full_like(logits, -torch.inf).scatter_(0, top.indices, kept)
