"""Rank 0's record of finished work, and its way into the file."""

import copy
import time
from collections.abc import Callable

import numpy as np

from mcmc_mpi.arrays import Floats, Ints, assign, rows
from mcmc_mpi.errors import InputError, RunError
from mcmc_mpi.findings import Tally
from mcmc_mpi.model import witnesses
from mcmc_mpi.run import migration, relearning
from mcmc_mpi.run.jobs import NO_CHAIN, NodeCopy, Purpose, Reply
from mcmc_mpi.run.plan import allocate
from mcmc_mpi.run.supervisor import SLOW_CALL
from mcmc_mpi.samplers.contract import Sampler, Walkers
from mcmc_mpi.samplers.state import State
from mcmc_mpi.storage import losses
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status
from mcmc_mpi.storage.writer import Checkpoint, Writer

CHECKPOINT_SECONDS = 2.0
_LONGEST_INTERVAL = 120.0
_URGENCY = 10  # Slow calls that no journal holds are saved this much sooner.
_INCIDENTS_KEPT = 3  # Of each kind, in warm-up and after it.
_MESSAGE_LENGTH = 1_500


class Ledger:
    """Holds whole jobs only, so that it can be saved at any moment, while other jobs are out."""

    def __init__(
        self, sampler: Sampler, node: NodeCopy, writer: Writer, interval: float | None
    ) -> None:
        self._sampler, self.node, self.writer, self._interval = sampler, node, writer, interval
        self.state = allocate(sampler)
        self.steps: Ints = self.state.private["steps"]
        self.status, self.walkers = Status(), self.state[Walkers]
        self._work = {name: np.zeros(n) for name, n in writer.header.work_lengths.items()}
        self.may_save = True
        self.before_save: Callable[[], None] = lambda: None
        self._written = 0  # Every chain's draws before this one are in the file.
        self._unsaved = self._urgent = False
        self._overwritten: RunError | None = None
        self._clock = self._next_look = time.monotonic()
        self._next_save = self._clock + (interval or CHECKPOINT_SECONDS)
        self._next_urgent_save = self._clock + (interval or 0)

    def restore(self, stored: Stored) -> None:
        if losses.state_is_lost(stored.status):
            raise InputError(
                f"{stored.path} was recovered without the sampler's state, so it cannot go on. "
                "Read it with summary, plot or export, and choose another --output for a new run."
            )
        self.status, self._written = stored.status, stored.draws
        self.status.calls_under_way = 0  # They are asked for again.
        for name, values in stored.work.items():
            self._work[name][: len(values)] = values
        if migration.is_old(stored.header):
            migration.migrate(stored, self.state, self.status)
        else:
            stored.restore_state(self.state.named_arrays().values())
        self.writer.adopt(stored)
        for first, slots in self._ring_pieces(int(self.kept().max())):
            self.writer.read(first, self.node.ring[:, slots])

    def publish(self) -> None:
        """Give the workers the state as it is here. No job may be out."""
        assign(self.node.state.chains, self.state.chains)
        assign(self.node.state.shared, self.state.shared)
        self.node.window.sync()

    def draft(self) -> State:
        """A copy to adapt, so that the record stays whole meanwhile. No job may be out."""
        private = {name: array.copy() for name, array in self.state.private.items()}
        return State(self.node.state.chains, self.node.state.shared, private)

    def adopt(self, draft: State, spent: Tally) -> None:
        """With the calls that adapting has made."""
        self.tally.add(spent)
        if not self.is_warming_up:
            self.status.in_search.add(spent)
        assign(self.state.named_arrays(), draft.named_arrays())
        self.node.window.sync()
        self._unsaved = True

    @property
    def is_warming_up(self) -> bool:
        return "kept_since" not in self.status.position

    @property
    def tally(self) -> Tally:
        """To which calls now count."""
        return self.status.in_warmup if self.is_warming_up else self.status.after_warmup

    def enter(self, rank: int, reply: Reply) -> None:
        """A job of whole chains."""
        steps, work = sum(job.work for job in reply.done), self._work
        for job in reply.done:
            assign(rows(self.state.chains, job.chains), rows(self.node.state.chains, job.chains))
            self.steps[job.chains] = job.end
            work["chain_seconds"][job.chains] += reply.seconds * (job.end - job.step) / steps
            work["chain_last_rank"][job.chains] = rank
        self.tally.add(reply.tally)
        self._enter_work(rank, reply, steps)
        self._enter_examples(reply, warmup=self.is_warming_up)
        self._urgent |= max(reply.longest, reply.seconds / max(reply.tally.calls, 1)) > SLOW_CALL

    def enter_calls(self, rank: int, reply: Reply, chains: Ints, purpose: Purpose) -> None:
        """All but their tally, which counts once they have been used."""
        own = chains[chains != NO_CHAIN]
        np.add.at(self._work["chain_seconds"], own, reply.seconds / len(chains))
        self._work["chain_last_rank"][own] = rank
        self._enter_work(rank, reply, len(own) * (purpose == Purpose.SAMPLER))
        if purpose != Purpose.SURVEY:
            # A search far from the posterior is no example of what befalls the proposals.
            self._enter_examples(reply, warmup=self.is_warming_up or not len(own))

    def enter_steps(self, tally: Floats) -> None:
        """The chains have moved in the ledger's own state, using those calls."""
        self.tally.add(Tally(*map(int, tally)))
        self._unsaved = True

    def _enter_work(self, rank: int, reply: Reply, steps: int) -> None:
        self._work["rank_seconds"][rank] += reply.seconds
        self._work["rank_steps"][rank] += steps
        self._work["rank_calls"][rank] += reply.tally.calls
        self._unsaved = True

    def _enter_examples(self, reply: Reply, *, warmup: bool) -> None:
        status = self.status
        for incident in reply.incidents:
            alike = sum(i.kind == incident.kind and i.warmup == warmup for i in status.incidents)
            if alike < _INCIDENTS_KEPT:
                incident.warmup, incident.message = warmup, incident.message[-_MESSAGE_LENGTH:]
                status.incidents.append(incident)
        witnesses.remember(status.witnesses, reply.witnesses, warmup=warmup)

    def calls_made(self) -> float:
        """As they come in, and without those that the journal answered."""
        return float(self._work["rank_calls"].sum())

    def seconds_per_call(self) -> float:
        return float(self._work["rank_seconds"].sum()) / max(1, self.status.evaluations)

    def kept(self) -> Ints:
        """Each chain's number of draws."""
        if self.is_warming_up:
            return np.full_like(self.steps, self._written)
        kept: Ints = (self.steps - self.step_of(0)) // self.node.thin
        return kept

    def draws_begun(self) -> int:
        """By the chain that is furthest ahead."""
        if self.is_warming_up:
            return self._written
        return -int((self.step_of(0) - self.steps.max()) // self.node.thin)

    def step_of(self, draws: int) -> int:
        """Steps count from the sampler's start, which a migration moves past the earlier ones."""
        assert self.status.warmup_steps is not None
        earlier = self.status.position.get("earlier_steps", 0)
        return int(self.status.warmup_steps - earlier + draws * self.node.thin)

    def ring_limit(self) -> int:
        """The step that no chain may pass until more draws are written."""
        return self.step_of((self._written // self.node.block + 2) * self.node.block)

    def write_full_blocks(self) -> None:
        block = self.node.block
        if self.steps.min() >= self.step_of((self._written // block + 1) * block):
            self._write(int(self.kept().min()) // block * block)

    def _ring_pieces(self, stop: int) -> list[tuple[int, slice]]:
        length = self.node.ring.shape[1]
        wrap = min(stop, (self._written // length + 1) * length)
        spans = [span for span in ((self._written, wrap), (wrap, stop)) if span[0] < span[1]]
        return [(first, slice(first % length, (end - 1) % length + 1)) for first, end in spans]

    def _write(self, stop: int) -> None:
        self._stop_if_overwritten()
        kept = self.kept()
        for first, slots in self._ring_pieces(stop):
            block = self.node.ring[:, slots]
            ahead = first + np.arange(block.shape[1]) >= kept[:, None]
            block = np.where(ahead[..., None], np.nan, block) if ahead.any() else block
            self.writer.write(first, block, min(first + block.shape[1], int(kept.min())))
        self._written = max(self._written, min(stop, int(kept.min())))

    def _stop_if_overwritten(self) -> None:
        """The stored draws are then gone. Save what is in memory: the state and the newest."""
        if self._overwritten is None and self.writer.is_overwritten():
            path, kept, status = self.writer.path, self.kept(), copy.deepcopy(self.status)
            losses.lose_draws(status, self._written, self.node.thin)
            status.draws, status.complete = int(kept.min()) - self._written, False
            ring = self.node.ring
            newest = ring[:, np.arange(self._written, kept.max()) % ring.shape[1]]
            state = self.state.named_arrays().values()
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
        if not (self.is_warming_up or relearning.is_due(status)):
            kept_steps = float(self.steps.mean()) - status.position["kept_since"]
            status.report = self._sampler.report(self.state, kept_steps)
            losses.note_losses(status)

    def _checkpoint(self) -> Checkpoint:
        self.bring_up_to_date()
        self.before_save()
        self._unsaved = self._urgent = False
        return self._as_it_stands()

    def _as_it_stands(self) -> Checkpoint:
        return Checkpoint(self.status, self.state.named_arrays().values(), self._work, self.kept())

    def go_on_writing(self, poll: Callable[[], None]) -> None:
        """Before a resumed run changes its file."""
        self.writer.check_writable()
        if self.writer.is_outdated:
            self.writer.rebuild(self.writer.capacity, self._as_it_stands(), poll)

    def save_if_due(self) -> None:
        began = time.monotonic()
        due = self._next_urgent_save if self._urgent else self._next_save
        if began < due or not self.may_save or not self.writer.path or self.writer.busy:
            return
        if self._unsaved:
            creating = not self.writer.exists
            self.save()
            # Saving takes at most a hundredth of the time, unless the user chose an interval.
            now = time.monotonic()
            affordable = 0.0 if creating else min(100 * (now - began), _LONGEST_INTERVAL)
            self._next_save = now + (self._interval or max(CHECKPOINT_SECONDS, affordable))
            self._next_urgent_save = now + (self._interval or affordable / _URGENCY)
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

    def learn_again(self, poll: Callable[[], None]) -> None:
        """Go back to warm-up. Nothing changes here until the new file stands, as that may fail."""
        self.bring_up_to_date()
        status = copy.deepcopy(self.status)
        relearning.return_to_warmup(status)
        checkpoint = Checkpoint(status, self.state.named_arrays().values(), self._work)
        self.writer.set_aside(self._written, checkpoint, poll)
        relearning.return_to_warmup(self.status)
        self._written = 0
        if self.writer.path is not None:
            self.save()  # With the sampler's outlook.
