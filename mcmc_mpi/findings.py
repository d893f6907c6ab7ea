"""What models and samplers find out in a run, besides the draws."""

from dataclasses import dataclass, field


@dataclass
class Tally:
    """Calls of the model, and how many of them gave NaN or failed."""

    calls: int = 0
    nans: int = 0
    failures: int = 0

    @property
    def lost(self) -> int:
        return self.nans + self.failures

    def add(self, other: "Tally") -> None:
        self.calls += other.calls
        self.nans += other.nans
        self.failures += other.failures

    def without(self, part: "Tally") -> "Tally":
        return Tally(self.calls - part.calls, self.nans - part.nans, self.failures - part.failures)


@dataclass
class Incident:
    """One call that gave NaN or failed."""

    kind: str  # "nan" or "failure"
    chain: int  # -1 for a call that was no chain's.
    parameters: list[float]
    message: str = ""
    warmup: bool = True


@dataclass
class Witness:
    """One call, accepted or not, by which a later run can tell that the model has changed."""

    kind: str  # "finite"; "zero" for -inf; "lost" for NaN or an exception that was rejected.
    parameters: list[float]
    log_likelihood: float
    warmup: bool = True


@dataclass
class Report:
    """What the sampler's own checks found."""

    warnings: list[str] = field(default_factory=list)  # Any of these means not converged.
    hopeless: bool = False  # More draws cannot lift the warnings.
    notes: list[str] = field(default_factory=list)  # Shown, but no bar to convergence.
    statistics: dict[str, float | list[float]] = field(default_factory=dict)
    log_evidence: float | None = None
    log_evidence_error: float | None = None


@dataclass
class BestFit:
    """The point of the highest density that the run has noticed."""

    log_density: float
    parameters: list[float]


@dataclass
class Marginal:
    """One parameter's provisional posterior."""

    mean: float
    sd: float
    q05: float
    q50: float
    q95: float
    low: float  # The range of the histogram.
    high: float
    counts: list[int]


@dataclass
class Prospect:
    """What there is to show while a run has no draws. None stands for what is not known."""

    phase: str = ""
    warmup_calls: float | None = None  # All calls of the run, by the end of warm-up.
    draws_a_call: float | None = None
    warmup_seconds: float | None = None  # That are left.
    sampling_seconds: float | None = None
    marginals: list[Marginal] = field(default_factory=list)  # Of the first parameters.
