"""The search for starts of finite density, in the priors or in a pool of earlier draws."""

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Arrays, Floats
from mcmc_mpi.errors import InputError
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.samplers.contract import restart
from mcmc_mpi.storage.status import Status

MOST_CANDIDATES = 20_000
_ATTEMPTS_BEFORE_SHARING = 100
_FAILURES_IN_A_ROW = 500
_START_KEY = 2**32 - 1  # Sets these generators apart from the samplers'.


def candidates(priors: Priors, seed: int, attempt: int, chains: int) -> Floats:
    """From the priors. An improper one gives values of order 1, and of any order if those fail."""
    generator = keyed_generator(seed, _START_KEY, attempt)
    shape = chains, len(priors)
    shares = generator.uniform(size=shape)
    # At first, stay out of the far tails, from which a random walk is slow to return.
    points = priors.quantiles(0.02 + 0.96 * shares if attempt < 10 else shares)
    reach = 1.0 if attempt < 10 else 10.0 ** generator.uniform(-2, 2, (chains, 1))
    if attempt >= 30 and attempt % 2:
        reach = 10.0 ** generator.uniform(-6, 8, shape)
    near, off = (4 * shares - 2) * reach, np.exp(4 * shares - 2) * reach
    if attempt >= 10 and attempt % 3 == 0:
        near = np.abs(near)  # Most hidden constraints ask for positive values.
    one_sided = np.where(np.isfinite(priors.lower), priors.lower + off, priors.upper - off)
    improper = np.where(np.isfinite(one_sided), one_sided, near)
    return np.where(priors.proper, points, improper)


def replacements(pool: Floats, chains: Arrays) -> Floats:
    """The chains' points, with the pool's next draws for those that have zero density."""
    points, untried = chains["x"].copy(), _untried(pool, chains)
    lacking = np.flatnonzero(np.isneginf(chains["log_likelihood"]))[: len(untried)]
    points[lacking] = untried[: len(lacking)]
    return points


def _untried(pool: Floats, chains: Arrays) -> Floats:
    """A pool is tried in order, so the chains' points tell how far, also after a resume."""
    held = {point.tobytes() for point in chains["x"]}
    last = max((place for place, draw in enumerate(pool) if draw.tobytes() in held), default=-1)
    return pool[last + 1 :]


def settle(
    chains: Arrays,
    attempts: int,
    model: Model,
    given: bool,
    status: Status,
    pool: Floats | None = None,
) -> bool:
    """Whether every chain has a start, after so many attempts. Raises if there is no hope."""
    found = np.isfinite(chains["log_likelihood"])
    if found.all():
        return True
    if pool is not None:
        if len(_untried(pool, chains)):
            return False
        if not found.any():
            tried = f"all {len(pool):,} draws tried from --initial"
            raise InputError(f"the density is zero at {tried}{_causes(status)}")
        _share(chains, found)
        return True
    if given:
        chain = int(found.argmin())
        where = f"--initial, row {chain + 1} ({model.show(chains['x'][chain])})"
        raise InputError(f"the density is zero at {where}{_causes(status)}")
    exhausted = attempts >= max(_ATTEMPTS_BEFORE_SHARING, MOST_CANDIDATES // len(found))
    exhausted |= status.in_warmup.failures == status.in_warmup.calls >= _FAILURES_IN_A_ROW
    if exhausted or (attempts >= _ATTEMPTS_BEFORE_SHARING and found.mean() >= 0.25):
        if not found.any():
            raise InputError(
                f"no start with finite density among {attempts * len(found):,} points from the "
                f"priors: narrow the priors, or give starts with --initial{_causes(status)}"
            )
        _share(chains, found)
        return True
    return False


def _share(chains: Arrays, found: NDArray[np.bool_]) -> None:
    restart(chains, ~found, np.resize(np.flatnonzero(found), (~found).sum()))


def _causes(status: Status) -> str:
    tally = status.in_warmup
    text = f"\n{tally.nans:,} calls returned NaN." if tally.nans else ""
    for incident in [one for one in status.incidents if one.kind == "failure"][:1]:
        text += f"\n{tally.failures:,} calls failed, for example with:\n{incident.message}"
    return text
