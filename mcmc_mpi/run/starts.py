"""The search for starts of finite density, in the priors or in a pool of earlier draws."""

import math

import numpy as np

from mcmc_mpi.arrays import Bools, Floats
from mcmc_mpi.errors import InputError
from mcmc_mpi.findings import Tally
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.run.calls import Caller
from mcmc_mpi.run.jobs import Purpose
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.plan import Plan
from mcmc_mpi.run.progress import Progress
from mcmc_mpi.samplers.adaptation.rescue import restart
from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.storage.status import Status

MOST_CANDIDATES = 20_000
_ATTEMPTS_BEFORE_SHARING = 100
_FAILURES_IN_A_ROW = 500
_MOST_AT_ONCE, _MOST_VALUES = 1_024, 2**22  # Candidates in a batch, and all their numbers.
_START_KEY = 2**32 - 1  # Sets these generators apart from the samplers'.


class StartSearch:
    """A chain that lacks a start has zero likelihood, and its next candidate as its point."""

    def __init__(
        self, model: Model, plan: Plan, ledger: Ledger, caller: Caller, progress: Progress
    ) -> None:
        self._model, self._plan, self._caller, self._progress = model, plan, caller, progress
        self._walkers, self._status, self._writer = ledger.walkers, ledger.status, ledger.writer
        self._chains, self._seed = plan.header.chains, plan.header.settings["seed"]

    def begin(self) -> None:
        self._walkers.values().log_likelihood[:] = -math.inf
        self._prepare(attempt=1)

    def _lacking(self) -> Bools:
        return np.isneginf(self._walkers.values().log_likelihood)

    def _candidates(self, attempt: int) -> Floats:
        return candidates(self._model.priors, self._seed, attempt - 1, self._chains)

    def _prepare(self, attempt: int) -> None:
        lacking, points = self._lacking(), self._plan.initial
        if points is None:
            points = self._candidates(attempt)
        elif self._plan.pool is not None and attempt > 1:
            points = replacements(self._plan.pool, self._walkers)
        self._walkers.x[lacking, 0] = points[lacking]
        self._status.position["attempt"] = attempt

    def run(self) -> None:
        status, plan = self._status, self._plan
        while (attempt := status.position["attempt"]) is not None:
            attempt = self._try(attempt)
            try:
                given = plan.initial is not None
                found = settle(self._walkers, attempt, self._model, given, status, plan.pool)
            except InputError:
                self._writer.discard()
                raise
            if found:
                status.position["attempt"] = None
                return
            if attempt == 1 and status.in_warmup.failures == self._chains and status.incidents:
                cause = status.incidents[0].message
                self._progress.note(f"note: the first call of every chain failed:\n{cause}")
            self._prepare(attempt + 1)
            self._caller.unsaved.trim()

    def _try(self, attempt: int) -> int:
        """That attempt and perhaps some more, as one batch. Returns the last one's number."""
        walkers, status, lacking = self._walkers, self._status, self._lacking()
        drawn = self._plan.initial is None
        count = attempts_at_once(attempt, int(lacking.sum()), self._chains) if drawn else 1
        count = max(
            1, min(count, _MOST_VALUES // (walkers.x[:, 0].size + walkers.derived[:, 0].size))
        )
        points = np.stack(
            [walkers.x[:, 0], *map(self._candidates, range(attempt + 1, attempt + count))]
        )
        points[:, ~lacking] = math.nan
        flat, chains = points.reshape(-1, points.shape[2]), np.tile(np.arange(self._chains), count)
        found = self._caller.evaluate(flat, Purpose.START, derived=True, chains=chains)
        # Each takes its first candidate of finite density.
        first = np.isfinite(found.values.log_likelihood).reshape(count, -1).argmax(axis=0)
        taken = (first * self._chains + np.arange(self._chains))[lacking]
        for own, new in zip(
            (walkers.x[:, 0], *walkers.values()), (flat, *found.values), strict=True
        ):
            own[lacking] = new[taken]
        status.in_warmup.add(found.tally)
        if drawn and self._model.priors.proper.all():
            tried = count * int(lacking.sum())
            status.at_starts.add(Tally(tried, found.tally.nans, found.tally.failures))
        self._caller.unsaved.settle()
        return attempt + count - 1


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


def attempts_at_once(attempt: int, lacking: int, chains: int) -> int:
    """The longer the search has lasted, the more candidates each chain tries side by side."""
    last = (
        _ATTEMPTS_BEFORE_SHARING if attempt <= _ATTEMPTS_BEFORE_SHARING else _last_attempt(chains)
    )
    return max(1, min(attempt // 3, _MOST_AT_ONCE // max(lacking, 1), last + 1 - attempt))


def replacements(pool: Floats, walkers: Walkers) -> Floats:
    """The chains' points, with the pool's next draws for those that have zero density."""
    points, untried = walkers.x[:, 0].copy(), _untried(pool, walkers)
    lacking = np.flatnonzero(np.isneginf(walkers.values().log_likelihood))[: len(untried)]
    points[lacking] = untried[: len(lacking)]
    return points


def _untried(pool: Floats, walkers: Walkers) -> Floats:
    """A pool is tried in order, so the chains' points tell how far, also after a resume."""
    held = {point.tobytes() for point in walkers.x[:, 0]}
    last = max((place for place, draw in enumerate(pool) if draw.tobytes() in held), default=-1)
    return pool[last + 1 :]


def _last_attempt(chains: int) -> int:
    return max(_ATTEMPTS_BEFORE_SHARING, MOST_CANDIDATES // chains)


def settle(
    walkers: Walkers,
    attempts: int,
    model: Model,
    given: bool,
    status: Status,
    pool: Floats | None = None,
) -> bool:
    """Whether every chain has a start, after so many attempts. Raises if there is no hope."""
    found = np.isfinite(walkers.values().log_likelihood)
    if found.all():
        return True
    if pool is not None:
        if len(_untried(pool, walkers)):
            return False
        if not found.any():
            tried = f"all {len(pool):,} draws tried from --initial"
            raise InputError(f"the density is zero at {tried}{_causes(status)}")
        _share(walkers, found)
        return True
    if given:
        chain = int(found.argmin())
        where = f"--initial, row {chain + 1} ({model.show(walkers.x[chain, 0])})"
        raise InputError(f"the density is zero at {where}{_causes(status)}")
    exhausted = attempts >= _last_attempt(len(found))
    exhausted |= status.in_warmup.failures == status.in_warmup.calls >= _FAILURES_IN_A_ROW
    if exhausted or (attempts >= _ATTEMPTS_BEFORE_SHARING and found.mean() >= 0.25):
        if not found.any():
            raise InputError(
                f"no start with finite density among {attempts * len(found):,} points from the "
                f"priors: narrow the priors, or give starts with --initial{_causes(status)}"
            )
        _share(walkers, found)
        return True
    return False


def _share(walkers: Walkers, found: Bools) -> None:
    restart(walkers, ~found, np.resize(np.flatnonzero(found), (~found).sum()))


def _causes(status: Status) -> str:
    tally = status.in_warmup
    text = f"\n{tally.nans:,} calls returned NaN." if tally.nans else ""
    for incident in [one for one in status.incidents if one.kind == "failure"][:1]:
        text += f"\n{tally.failures:,} calls failed, for example with:\n{incident.message}"
    return text
