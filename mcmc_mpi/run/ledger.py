"""Rank 0's record of finished work, and its way into the file."""

import copy
import time
from collections.abc import Callable

import numpy as np

from mcmc_mpi.arrays import Ints, assign, rows
from mcmc_mpi.errors import InputError, RunError
from mcmc_mpi.run.jobs import Matrix, Reply
from mcmc_mpi.run.plan import allocate, saved_arrays
from mcmc_mpi.samplers.contract import Sampler
from mcmc_mpi.storage import losses
from mcmc_mpi.storage.layout import WORK
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status
from mcmc_mpi.storage.writer import Checkpoint, Writer

CHECKPOINT_SECONDS = 2.0
_LONGEST_INTERVAL = 120.0
_INCIDENTS_KEPT = 3  # Of each kind, in warm-up and after it.
_MESSAGE_LENGTH = 1_500


class Ledger:
    """Holds whole jobs only, so that it can be saved at any moment, while other jobs are out."""

    def __init__(
        self, sampler: Sampler, matrix: Matrix, writer: Writer, interval: float | None
    ) -> None:
        self._sampler, self.matrix, self.writer, self._interval = sampler, matrix, writer, interval
        self.state = allocate(sampler)
        self.steps: Ints = self.state.private["steps"]
        self.status = Status()
        self._work = {name: np.zeros(len(self.steps)) for name in WORK}
        self._written = 0  # Every chain's draws before this one are in the file.
        self._unsaved = False
        self._overwritten: RunError | None = None
        self._clock = self._next_look = time.monotonic()
        self._next_save = self._clock + (interval or CHECKPOINT_SECONDS)

    def restore(self, stored: Stored) -> None:
        if losses.state_is_lost(stored.status):
            raise InputError(
                f"{stored.path} was recovered without the sampler's state, so it cannot go on. "
                "Read it with summary, plot or export, and choose another --output for a new run."
            )
        self.status, self._work, self._written = stored.status, stored.work, stored.draws
        stored.restore_state(saved_arrays(self.state).values())
        self.writer.adopt(stored)
        for first, slots in self._ring_pieces(int(self.kept().max())):
            self.writer.read(first, self.matrix.ring[:, slots])

    def publish(self) -> None:
        """Give the workers the state as it is here. No job may be out."""
        assign(self.matrix.chains, self.state.chains)
        assign(self.matrix.shared, self.state.shared)
        self.matrix.window.sync()

    def enter(self, rank: int, reply: Reply) -> None:
        status, work = self.status, self._work
        steps = sum(job.work for job in reply.done)
        for job in reply.done:
            assign(rows(self.state.chains, job.chains), rows(self.matrix.chains, job.chains))
            self.steps[job.chains] = job.end
            work["chain_seconds"][job.chains] += reply.seconds * (job.end - job.step) / steps
            work["chain_last_rank"][job.chains] = rank
        warmup = status.warmup_steps is None
        (status.in_warmup if warmup else status.after_warmup).add(reply.tally)
        for incident in reply.incidents:
            alike = sum(i.kind == incident.kind and i.warmup == warmup for i in status.incidents)
            if alike < _INCIDENTS_KEPT:
                incident.warmup, incident.message = warmup, incident.message[-_MESSAGE_LENGTH:]
                status.incidents.append(incident)
        work["rank_seconds"][rank] += reply.seconds
        work["rank_steps"][rank] += steps
        work["rank_calls"][rank] += reply.tally.calls
        self._unsaved = True

    def seconds_per_call(self) -> float:
        return float(self._work["rank_seconds"].sum()) / max(1, self.status.evaluations)

    def kept(self) -> Ints:
        """Each chain's number of draws."""
        if self.status.warmup_steps is None:
            return np.zeros_like(self.steps)
        kept: Ints = (self.steps - self.status.warmup_steps) // self.matrix.thin
        return kept

    def step_of(self, draws: int) -> int:
        assert self.status.warmup_steps is not None
        return int(self.status.warmup_steps + draws * self.matrix.thin)

    def ring_limit(self) -> int:
        """The step that no chain may pass until more draws are written."""
        return self.step_of((self._written // self.matrix.block + 2) * self.matrix.block)

    def write_full_blocks(self) -> None:
        block = self.matrix.block
        if self.steps.min() >= self.step_of((self._written // block + 1) * block):
            self._write(int(self.kept().min()) // block * block)

    def _ring_pieces(self, stop: int) -> list[tuple[int, slice]]:
        length = self.matrix.ring.shape[1]
        wrap = min(stop, (self._written // length + 1) * length)
        spans = [span for span in ((self._written, wrap), (wrap, stop)) if span[0] < span[1]]
        return [(first, slice(first % length, (end - 1) % length + 1)) for first, end in spans]

    def _write(self, stop: int) -> None:
        self._stop_if_overwritten()
        kept = self.kept()
        for first, slots in self._ring_pieces(stop):
            block = self.matrix.ring[:, slots]
            ahead = first + np.arange(block.shape[1]) >= kept[:, None]
            block = np.where(ahead[..., None], np.nan, block) if ahead.any() else block
            self.writer.write(first, block, min(first + block.shape[1], int(kept.min())))
        self._written = max(self._written, min(stop, int(kept.min())))

    def _stop_if_overwritten(self) -> None:
        """The stored draws are then gone. Save what is in memory: the state and the newest."""
        if self._overwritten is None and self.writer.is_overwritten():
            path, kept, status = self.writer.path, self.kept(), copy.deepcopy(self.status)
            losses.lose_draws(status, self._written, self.matrix.thin)
            status.draws, status.complete = int(kept.min()) - self._written, False
            ring = self.matrix.ring
            newest = ring[:, np.arange(self._written, kept.max()) % ring.shape[1]]
            state = saved_arrays(self.state).values()
            checkpoint = Checkpoint(status, state, self._work, kept - self._written)
            self.writer.start_again(checkpoint, newest)
            self._overwritten = RunError(
                f"something else wrote over {path} during the run, and with it over "
                f"{self._written:,} draws a chain. The rest is saved in {self.writer.path}: give "
                "that as --output to go on."
            )
        if self._overwritten is not None:
            raise self._overwritten

    def bring_up_to_date(self) -> None:
        """Write all draws, and make the status describe them."""
        status, now = self.status, time.monotonic()
        self._write(int(self.kept().max()))
        status.draws = self._written
        status.seconds, self._clock = status.seconds + now - self._clock, now
        if status.warmup_steps is not None:
            kept_steps = float(self.steps.mean()) - status.warmup_steps
            kept_steps += losses.lost_draws(status) * self.matrix.thin
            status.report = self._sampler.report(self.state, kept_steps)
            losses.note_losses(status)

    def _checkpoint(self) -> Checkpoint:
        self.bring_up_to_date()
        self._unsaved = False
        return Checkpoint(self.status, saved_arrays(self.state).values(), self._work, self.kept())

    def save_if_due(self) -> None:
        began = time.monotonic()
        if began < self._next_save or not self.writer.path or self.writer.busy:
            return
        if self._unsaved:
            creating = not self.writer.exists
            self.save()
            # Saving takes at most a hundredth of the time, unless the user chose an interval.
            now = time.monotonic()
            affordable = 0.0 if creating else min(100 * (now - began), _LONGEST_INTERVAL)
            self._next_save = now + (self._interval or max(CHECKPOINT_SECONDS, affordable))
        elif began >= self._next_look:
            # A call may take hours, and a file that is removed meanwhile must not wait for it.
            self._stop_if_overwritten()
            self.writer.wait()
            self._next_look = began + CHECKPOINT_SECONDS

    def save(self) -> None:
        if self.writer.exists:
            # A finished run fills both slots, so that one can stand in for the other.
            for _ in range(2 if self.status.complete and self.writer.path else 1):
                self.writer.commit(self._checkpoint())
        else:
            self.resize(1, lambda: None)

    def resize(self, capacity: int, poll: Callable[[], None]) -> None:
        self.writer.rebuild(capacity, self._checkpoint(), poll)
