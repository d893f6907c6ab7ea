"""What a sampler is: declared state, `advance` and `adapt`.

A run is a series of rounds. Within a round the chains are independent, and any rank may advance
any of them, by any number of steps at a time. Between rounds, rank 0 adapts. So that the draws
depend on the seed alone, and a checkpoint is just the state:

- All that changes lives in the state, and nothing on `self`.
- A chain's bits do not depend on the other chains in its pack, or on where stretches end.
- `advance` draws from the chain's own stream, and `adapt` from `keyed_generator`.
- The size of a batch follows from the settings and the draws, never from the ranks.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple, Protocol

from mcmc_mpi.arrays import Floats, Words
from mcmc_mpi.findings import Report
from mcmc_mpi.lanes.jit import inline
from mcmc_mpi.lanes.streams import STREAM_WORDS
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.model.target import Target
from mcmc_mpi.samplers.state import Record, Records, State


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

    @property
    def improper(self) -> str | None:
        """The first parameter whose prior is."""
        proper = self.priors.proper
        return None if proper.all() else self.names[int(proper.argmin())]


class Point(Record):
    """The densities at one point. At inverse temperature b, the target is
    prior * likelihood^b * reference^(1 - b).
    """

    log_prior: float
    log_likelihood: float
    log_jacobian: float  # Of the map from the coordinates z in which moves work.
    log_reference: float
    log_base: float  # Of the density under which a move is reversible,
    base_number: int  # and which one that is. 0 if it is out of date.


class Walkers(NamedTuple):
    """Where the chains are. Each has a point on every rung, and its draws are those of rung 0."""

    stream: Annotated[Words, "chain", STREAM_WORDS]
    x: Annotated[Floats, "chain", "rung", "d"]
    point: Annotated[Records, Point, "chain", "rung"]
    derived: Annotated[Floats, "chain", "rung", "derived"]

    def log_density(self) -> Floats:
        density: Floats = self.point.log_prior[:, 0] + self.point.log_likelihood[:, 0]
        return density

    def values(self) -> "Values":
        """Views of rung 0."""
        point = self.point[:, 0]
        return Values(point.log_prior, point.log_likelihood, self.derived[:, 0])


class Values(NamedTuple):
    """What the model gave, with a row for each point."""

    log_prior: Floats
    log_likelihood: Floats  # Never NaN.
    derived: Floats


class Evaluate(Protocol):
    def __call__(self, points: Floats, *, derived: bool = False) -> Values:
        """Deal a batch of (n, d) points to all ranks. One that starts with NaN costs no call."""


class Round(NamedTuple):
    """`Round(0, keep=False)` asks for `adapt` again at the same step, and changes nothing else.

    Steps that are not kept, after some that were, mean that the sampler learns again: the draws
    so far become warm-up. That rewrites the file, so it is for a few times in a run at most.
    """

    steps: int | None  # Until the next `adapt`; None for the rest of the run.
    keep: bool  # Whether draws are kept.


class Outlook(NamedTuple):
    """What to tell someone who waits for warm-up to end."""

    phase: str  # A few plain words, such as "searching for peaks".
    calls_left: float | None  # A rough forecast for the rest of warm-up, as of the last `adapt`.
    draws_a_call: float | None  # Independent draws a call expected afterwards.
    draws: Floats | None  # (n, d) equally weighted provisional draws, n at most 400.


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


class Sampler(ABC):
    """Built on every rank. The constructor raises `InputError` for a problem it cannot take.

    Most are a `MoveSampler`. Only one with a kernel of its own starts from here.
    """

    parts: ClassVar[tuple[type, ...]] = ()  # Of the state, besides `Walkers`; see `state`.
    private: ClassVar[tuple[type, ...]] = ()  # Parts that only `adapt` and `report` see.
    options: ClassVar[tuple[str, ...]] = ()  # Which of `scale` and `target_acceptance` it uses.
    roams: ClassVar[bool] = False  # Whether it calls the model all over the priors.
    asks_for_calls: ClassVar[bool] = False  # Whether it is a `MoveSampler`, without importing one.
    works_ahead: ClassVar[bool] = False  # Whether a chain can keep several ranks busy.
    pack: int = 16  # The chains to advance together when the model is compiled.

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.warmup = problem.warmup  # For the progress bar; None where it is not known ahead.

    def sizes(self) -> dict[str, int]:
        """The length of each axis that the parts name."""
        problem = self.problem
        return {
            "chain": problem.chains,
            "rung": 1,
            "d": problem.dimensions,
            "derived": problem.derived_size,
        }

    def allocate(self) -> State:
        return State.zeros((Walkers, *self.parts), self.private, self.sizes())

    @abstractmethod
    def start(self, state: State) -> Round:
        """On rank 0, once every chain has a point of finite density on rung 0."""

    @abstractmethod
    def advance(self, state: State, target: Target, stretch: Stretch) -> None:
        """Move a pack of chains, in place, in a kernel that releases the GIL.

        The kernel returns at once when `out_of_time` is true before a step, or `evaluate` false.
        The arrays are contiguous. It is also called once with no chains and no steps, to compile.
        """

    @abstractmethod
    def adapt(self, state: State, step: int, evaluate: Evaluate) -> Round:
        """On rank 0, when every chain has taken `step` steps. It may change any of the state.

        After a kill it runs again from the same state, and `evaluate` knows the finished calls.
        """

    @abstractmethod
    def report(self, state: State, kept_steps: float) -> Report:
        """Change nothing. `kept_steps` is a chain's mean number of steps after warm-up, or 0."""

    def outlook(self, state: State) -> Outlook:
        """On rank 0, after `start` and until draws are kept. Change nothing.

        It is asked at most once for each `adapt`, and only if the answer is shown or saved.
        Without `calls_left`, the time left is forecast from `warmup`, where that is known.
        """
        return Outlook("tuning the proposal", None, None, None)
