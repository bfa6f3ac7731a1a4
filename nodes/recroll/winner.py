# ruff: noqa: ANN001, ANN201
"""Goes once its importers have switched."""

from ..voting.candidate import candidates_of, winner_of
from . import finish


def winning_round(output):
    return winner_of(output).record


def own_text(reasoning, winner, rounds):
    return finish.own_text(reasoning, winner, candidates_of({"rounds": rounds}))
