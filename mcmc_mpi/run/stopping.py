"""When a run ends: at a number of draws, or at convergence under a cap."""

import dataclasses
import math
from collections.abc import Callable

from mcmc_mpi.analysis.verdict import Assessment, assess
from mcmc_mpi.run.settings import DEFAULT_ESS, Settings
from mcmc_mpi.storage.layout import Header
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status

CAP_DRAWS_PER_ESS = 1_000
CAP_DRAWS_PER_CHAIN = 2_000  # The cap is never lower, however many chains there are.
CAP_BYTES = 8 * 10**9
_FIRST_ROOM = 2**26


class StopRule:
    """The draws at which it checks depend on the draws alone, never on the clock or the ranks."""

    def __init__(self, settings: Settings, header: Header) -> None:
        self.ess, self._header = settings.ess, header
        self._in_memory = settings.output is None
        self.passed: Assessment | None = None  # The check that ended the run, for its result.
        self.key = [settings.draws, settings.ess]
        per_chain = max(settings.ess or 0, DEFAULT_ESS) / header.chains
        usual = max(math.ceil(CAP_DRAWS_PER_ESS * per_chain), CAP_DRAWS_PER_CHAIN)
        self.cap = settings.draws or max(1, min(usual, CAP_BYTES // header.draw_bytes))

    def first_check(self, reached: int, view: Callable[[Status], Stored], status: Status) -> int:
        """The first check at or after `reached`, of those that a run from the start would make."""
        if self.ess is None:
            return max(self.cap, reached)
        check = min(self.cap, max(20, math.ceil(self.ess / self._header.chains)))
        while check < min(reached, self.cap):
            earlier = Status(True, draws=min(check, status.draws), ess_wanted=self.ess)
            check = self._after(check, assess(view(earlier)).shortfall if earlier.draws else 4)
        return max(check, reached)

    def check(self, view: Callable[[Status], Stored], status: Status) -> int | None:
        """The next check, or None after marking the status as complete."""
        if self.ess is not None:
            found = assess(view(dataclasses.replace(status, complete=True)))
            status.position["ess"] = found.min_ess_bulk if found.min_ess_bulk > 0 else 0.0
            if not (found.converged and found.min_ess_bulk >= self.ess):
                if status.draws < self.cap and not found.hopeless:
                    return self._after(status.draws, found.shortfall)
                status.capped = True
            else:
                self.passed = found
        status.complete = True
        return None

    def _after(self, draws: int, shortfall: float) -> int:
        # Where the draws look sufficient, the sampler's own checks object: give them much more.
        # A forecast from afar is rough, so stop short of it: a check costs less than overshooting.
        forecast = 0.88 * shortfall if shortfall > 1.4 else 0.98 * shortfall
        growth = 1.5 if shortfall <= 1 else min(4.0, max(1.04, forecast))
        return min(self.cap, math.ceil(draws * growth))

    def room_for(self, draws: int, check: int) -> int:
        """The file's next capacity, beyond `draws`. It grows by factors, as growing copies it."""
        if self.ess is not None:
            return max(check, min(self.cap, max(2 * check, 2**22 // self._header.draw_bytes)))
        room, least = check, max(2 * draws, _FIRST_ROOM // self._header.draw_bytes, 1)
        while not self._in_memory and room // 8 >= least:
            room //= 8
        return room
