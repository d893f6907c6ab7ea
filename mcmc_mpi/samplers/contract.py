"""What a sampler is: plain arrays of state, `advance` and `adapt`.

A run is a series of rounds. Within a round the chains are independent and any rank may advance
any of them, by any number of steps at a time. Between rounds, rank 0 adapts. So that the draws
depend on the seed alone, and a checkpoint is just `State`:

- All that changes lives in `State`, in arrays whose shapes never change, and nothing on `self`.
- A chain's bits do not depend on the other chains in its pack, or on where stretches end.
- `advance` draws from the chain's own stream, and `adapt` from `keyed_generator`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Arrays, Floats, Ints
from mcmc_mpi.findings import Report
from mcmc_mpi.lanes.jit import inline
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.model.target import Target


@dataclass(frozen=True)
class Problem:
    """All that a sampler may depend on. The length of the run is left out on purpose."""

    priors: Priors
    names: list[str]
    derived_size: int
    chains: int
    seed: int
    warmup: int | None = None  # Steps per chain; None leaves it to the sampler.
    scale: tuple[float, ...] | None = None
    target_acceptance: float | None = None
    has_initial: bool = False  # The starts are the user's, not draws from the priors.

    @property
    def dimensions(self) -> int:
        return len(self.priors)


@dataclass
class State:
    """The run adds to `chains`: stream (4), x (d), log_prior, log_likelihood and derived (m)."""

    chains: Arrays  # A row for each chain. It travels with the chain, so keep it small.
    shared: Arrays = field(default_factory=dict)  # Frozen within a round; every rank reads it.
    private: Arrays = field(default_factory=dict)  # Only `adapt` and `report` see it.


class Round(NamedTuple):
    steps: int | None  # Until the next `adapt`; None for the rest of the run.
    keep: bool  # Whether draws are kept. Once true, it stays true.


class Stretch(NamedTuple):
    """Some steps within one round, for a pack of chains."""

    step: int  # Steps that these chains have taken so far, warm-up included.
    steps: int
    until_kept: int  # The first step to keep, counted from 1. Beyond `steps` in warm-up.
    thin: int
    draws: Floats  # (chain, slot, 1 + d + m), filled through `keep`.
    slot: int  # Of the first kept draw; the others follow it.


@inline
def keep(draw: Floats, log_density: float, x: Floats, derived: Floats) -> None:
    """Fill one row of `Stretch.draws`. The density is log-likelihood plus log-prior."""
    draw[0] = log_density
    copy(x, draw[1:])
    copy(derived, draw[1 + len(x) :])


@inline
def copy(source: Floats, destination: Floats) -> None:
    """Far quicker to compile than assigning to a slice."""
    for index in range(len(source)):
        destination[index] = source[index]


def log_density(chains: Arrays) -> Floats:
    density: Floats = chains["log_prior"] + chains["log_likelihood"]
    return density


def restart(chains: Arrays, which: NDArray[np.bool_], donors: Ints, *also: str) -> None:
    """Move some chains to their donors' points. They keep their own streams, and so part again."""
    for name in "x", "log_prior", "log_likelihood", "derived", *also:
        chains[name][which] = chains[name][donors]


def far_below(density: Floats, best: float, dimensions: int) -> NDArray[np.bool_]:
    """Which log densities lie so far below the best that they hold no posterior mass."""
    return density < best - (30 + 5 * dimensions)


def note_arrival(arrival: Floats, chains: Arrays, steps: int) -> None:
    """Call as each kept round begins. `arrival` is (rounds, 3) and remembers the first ones."""
    density = log_density(chains)
    for row in np.flatnonzero(arrival[:, 0] == 0)[:1]:
        arrival[row] = steps, density.min(), density.mean()


def arrival_warnings(arrival: Floats, chains: Arrays, kept_steps: float) -> list[str]:
    """R-hat overlooks a few wild first draws, which can still spoil a mean or a variance."""
    steps, lowest, mean = arrival[arrival[:, 0] > 0].T
    usual = float(np.median(log_density(chains)))
    wild = far_below(lowest, usual, chains["x"].shape[1])
    # In a normal posterior, this much lost log density adds at most 5% to a variance.
    if (steps * (usual - mean))[wild].sum() <= 0.025 * kept_steps:
        return []
    return [
        "Warm-up ended before the chains had reached the posterior, and their first draws distort "
        "it. Start again with a longer --warmup."
    ]


class Sampler(ABC):
    """Built on every rank. The constructor raises `InputError` for a problem it cannot take."""

    options: ClassVar[tuple[str, ...]] = ()  # Which of `scale` and `target_acceptance` it uses.
    roams: ClassVar[bool] = False  # Whether it calls the model all over the priors.
    pack: int = 16  # The chains to advance together when the model is compiled.

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.warmup = problem.warmup  # For the progress bar; None where it is not known ahead.

    @abstractmethod
    def allocate(self) -> State:
        """The sampler's own arrays, from `np.zeros`, which costs no memory until written."""

    @abstractmethod
    def start(self, state: State) -> Round:
        """On rank 0, once every chain has a point of finite density."""

    @abstractmethod
    def advance(self, chains: Arrays, shared: Arrays, target: Target, stretch: Stretch) -> None:
        """Move a pack of chains, in place, in a kernel that releases the GIL.

        The kernel returns at once when `out_of_time` is true before a step, or `evaluate` false.
        The arrays are contiguous. It is also called once with no chains and no steps, to compile.
        """

    @abstractmethod
    def adapt(self, state: State, step: int) -> Round:
        """On rank 0, when every chain has taken `step` steps. It may change any of the state."""

    @abstractmethod
    def report(self, state: State, kept_steps: float) -> Report:
        """Change nothing. `kept_steps` is a chain's mean number of steps after warm-up, or 0."""

    def per_chain(self, *shape: int) -> Floats:
        return np.zeros((self.problem.chains, *shape))
