"""Decides which rank advances which chains, and how far. Timing affects speed, never results."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Ints

LONGEST_JOB = 0.2  # Seconds. A checkpoint holds whole jobs only.
SHORTEST_JOB = 0.01  # Seconds. A message costs up to a millisecond.
PACK_STEP = 0.004  # Seconds. Chains whose step takes longer are dealt singly.
_CHEAP_STEP = 5e-6  # Below this, a full pack saves more than balance could.
_FULL_PACK = 16
_BUSY = np.iinfo(np.int64).max


class Job(NamedTuple):
    """Chains `first` to `stop` - 1 go from step `step` to step `end`."""

    first: int
    stop: int
    step: int
    end: int

    @property
    def chains(self) -> slice:
        return slice(self.first, self.stop)

    @property
    def work(self) -> int:
        return (self.stop - self.first) * (self.end - self.step)


class Pace:
    """Recent seconds for a chain's step, or for a call. Old jobs fade, so a change shows soon."""

    def __init__(self) -> None:
        self.seconds = self.work = 0.0

    def add(self, seconds: float, work: int, fading: float) -> None:
        self.seconds, self.work = fading * self.seconds + seconds, fading * self.work + work

    def work_in(self, seconds: float) -> int:
        """Never far beyond the experience: a few steps may have been free by luck."""
        return int(min(seconds * self.work / max(self.seconds, 1e-9), 8 * self.work))

    @property
    def per_step(self) -> float:
        return max(self.seconds / self.work, 1e-12) if self.work else math.inf


class Dealer:
    """Static: each rank owns a range of chains. Dynamic: any rank takes those furthest behind.

    Chains move in indivisible groups of `grain`.
    """

    def __init__(self, chains: int, ranks: int, cores: int, schedule: str, grain: int = 1) -> None:
        self._chains, self.grain = chains, grain
        self._groups = math.ceil(chains / grain)
        self.ranks = min(ranks, self._groups)  # Those that get work.
        self.is_ample = ranks == 1 or self._groups >= 2 * ranks  # To keep all ranks busy.
        self._cores = min(cores, self.ranks)
        self.static = schedule == "static"
        self.singly = False  # Whether a job is one step of one group.
        self._paces = [Pace() for _ in range(self.ranks)]
        self._overall = Pace()
        self._free_at = np.zeros(self._groups, np.int64)
        self._undealt = 0

    def begin(self, steps: Ints, goal: int) -> None:
        """Deal from each chain's step to the goal. No job may be out."""
        self._free_at = steps[:: self.grain].copy()
        self._undealt = int(np.maximum(goal - steps, 0).sum())

    def expect(self, seconds_a_step: float) -> None:
        """Before the first job. It is a guess, so short jobs are tried first."""
        for pace in *self._paces, self._overall:
            pace.seconds, pace.work = seconds_a_step * _FULL_PACK, _FULL_PACK

    def take(self, rank: int, limit: int, boundary: int = _BUSY, origin: int = 0) -> Job | None:
        """A job that ends by step `limit`, and crosses no step `origin + k * boundary`."""
        if rank >= self.ranks:
            return None
        low, high = 0, self._groups
        if self.static:
            low, high = (math.ceil(r * self._groups / self.ranks) for r in (rank, rank + 1))
        first = low + int(self._free_at[low:high].argmin())
        step = int(self._free_at[first])
        if step >= limit:
            return None
        budget = 1 if self.singly else max(1, self._paces[rank].work_in(LONGEST_JOB))
        size = max(1, self._pack_size(budget) // self.grain)
        start = first - (first - low) % size
        pack = self._free_at[start : min(start + size, high)]
        ahead = pack != step
        stop = start + len(pack)
        if ahead.any():
            # Catch up with the rest of the pack, so that it can move as one again.
            limit = min(limit, int(pack[ahead].min()))
            later = ahead[first - start :]
            stop = first + int(later.argmax()) if later.any() else stop
        chains = min(stop * self.grain, self._chains) - first * self.grain
        if not self.static and 1 < self.ranks < self._groups / size:
            # Jobs shrink towards the goal, so that the ranks finish together.
            pace = self._paces[rank]
            speed = min(1, self._overall.per_step / pace.per_step) if pace.work else 0
            share = int(speed * self._undealt / (2 * self.ranks))
            budget = min(budget, max(share, pace.work_in(SHORTEST_JOB)))
        limit = min(limit, step + boundary - (step - origin) % boundary)
        end = min(limit, step + max(1, budget // chains))
        if limit - end <= (end - step) // 4:
            end = limit
        job = Job(first * self.grain, first * self.grain + chains, step, end)
        self._free_at[first:stop] = _BUSY
        self._undealt -= job.work
        return job

    def finish(self, rank: int, job: Job, seconds: float, done: list[Job] | None = None) -> None:
        """`done` has the parts that were carried out, where that is less than the job."""
        done = done or [job]
        for part in [job._replace(end=job.step), *done]:
            self._free_at[part.first // self.grain : math.ceil(part.stop / self.grain)] = part.end
        work = sum(part.work for part in done)
        self._undealt += job.work - work
        for pace in self._paces[rank], self._overall:
            pace.add(seconds, work, fading=0.6 if work == job.work else 0)

    def expected(self, rank: int, job: Job) -> float:
        """The seconds that a job should take, or 0 where there is little to go by."""
        pace = self._paces[rank]
        return job.work * pace.per_step if pace.work >= job.work else 0.0

    def _pack_size(self, budget: int) -> int:
        cost = self._overall.per_step
        if self.static or self.ranks == 1:
            share = self._chains
            affordable = budget
        else:
            # Ranks beyond the cores help only a model that waits, and a cheap one does not.
            ranks = self._cores if cost < 10 * _CHEAP_STEP else self.ranks
            share = math.ceil(self._chains / (4 * ranks))
            if cost < 10 * _CHEAP_STEP:
                share = max(share, min(_FULL_PACK, math.ceil(self._chains / ranks)))
            affordable = min(budget, int(PACK_STEP / cost))
        if affordable < share:
            return 1 << max(1, affordable).bit_length() - 1
        return share if share <= 8 else 8 * math.ceil(share / 8)
