"""The moves on a mixture: their shares of the steps, and how many steps go together."""

import math
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.density.tables import Proposals
from mcmc_mpi.samplers.engine import MoveSampler
from mcmc_mpi.samplers.moves.crank_nicolson import CrankNicolson
from mcmc_mpi.samplers.moves.independent import Independent
from mcmc_mpi.samplers.state import Records, State

_SIZES = np.array([1.0, *tuning.LOCAL_SIZES])


class MixtureSampler(MoveSampler):
    """Option 0 is an independent draw, and the others are ever smaller local steps."""

    roams = works_ahead = True
    parts = (Proposals,)
    menu = ((0, 1.0), *((1, size) for size in tuning.LOCAL_SIZES))

    def moves(self, state: State) -> tuple[Any, ...]:
        proposals = state[Proposals]
        return Independent(proposals), CrankNicolson(proposals)  # type: ignore[call-arg]


def first_shares(local: float) -> Floats:
    """With that share for each local size."""
    return np.array([1 - local * len(tuning.LOCAL_SIZES)] + [local] * len(tuning.LOCAL_SIZES))


def share_by_progress(scores: Records, *, learning: bool, evenness: float = 1) -> Floats:
    """From one rung's scores. `evenness` discounts the independent draws."""
    gains = _gains(scores)
    gains[0] *= evenness * (tuning.TRAINING_BONUS if learning else tuning.EVIDENCE_BONUS)
    wanted = (gains / gains.max()) ** tuning.GREED
    least = np.array(tuning.LEAST_SHARES)
    # Where independent draws mostly pass, few local steps are needed.
    least[1:] *= np.clip(2 * (1 - scores.accepted[0] / max(scores.tried[0], 1)), 0.2, 1)
    shares: Floats = least + (1 - least.sum()) * wanted / wanted.sum()
    return shares


def _gains(scores: Records) -> Floats:
    """Progress for a call. Where nothing was accepted, the smallest size wins."""
    gains: Floats = scores.progress / (scores.tried + 2) + 1e-30 / _SIZES
    return gains


def block_length(scores: Records, shares: Floats, chains: int) -> int:
    """The local steps to take together, so that many calls can be under way at once.

    A chain waits only for its local steps, or once for each block of them. But a block moves it no
    further than one accepted step does, so blocks suit steps that matter little or mostly fail.
    """
    wanted = math.ceil(tuning.CALLS_AT_ONCE * (1 - shares[0]) / chains)
    acceptance = np.clip((scores.accepted + 1) / (scores.tried + 2), 1e-9, 1)[1:]
    progress = shares * _gains(scores)
    for length in range(min(wanted, tuning.LONGEST_BLOCK), 1, -1):
        lost = 1 - (1 - (1 - acceptance) ** length) / (length * acceptance)
        if progress[1:] @ lost <= tuning.BLOCK_LOSS * progress.sum():
            return length
    return 1
