"""What a file says about its run, besides the draws. Stored as JSON with each checkpoint."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, Self

from mcmc_mpi.findings import BestFit, Incident, Marginal, Prospect, Report, Tally, Witness


@dataclass
class Status:
    """How far the run has come."""

    complete: bool = False  # The stop rule was met, or its cap reached.
    capped: bool = False  # It ran for convergence and reached the cap without it.
    draws: int = 0  # Draws that every chain has stored.
    warmup_steps: int | None = None  # None until warm-up ends.
    ess_wanted: int | None = None  # None where only a number of draws was asked for.
    seconds: float = 0.0
    in_warmup: Tally = field(default_factory=Tally)
    after_warmup: Tally = field(default_factory=Tally)
    in_search: Tally = field(default_factory=Tally)  # Those after warm-up that `adapt` made.
    calls_under_way: int = 0  # Finished, but in no tally until what asked for them has ended.
    incidents: list[Incident] = field(default_factory=list)  # A sample of each kind.
    witnesses: list[Witness] = field(default_factory=list)
    at_prior: Tally = field(default_factory=Tally)  # Those calls that were at draws of the priors.
    at_starts: Tally = field(default_factory=Tally)  # Those at starts from the priors' middle.
    edited: list[str] = field(default_factory=list)  # Source files that changed during the run.
    report: Report = field(default_factory=Report)
    best: BestFit | None = None
    prospect: Prospect | None = None  # Only while there are no draws to show, or in warm-up.
    position: dict[str, Any] = field(default_factory=dict)  # The loop's own place, for a resume.

    @property
    def evaluations(self) -> int:
        return self.in_warmup.calls + self.after_warmup.calls

    @property
    def calls_so_far(self) -> int:
        return self.evaluations + self.calls_under_way

    @property
    def proposals(self) -> Tally:
        """The calls of the chains' steps after warm-up."""
        return self.after_warmup.without(self.in_search)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=lambda number: number.tolist())

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text)
        fields["in_warmup"] = Tally(**fields["in_warmup"])
        fields["after_warmup"] = Tally(**fields["after_warmup"])
        fields["incidents"] = [Incident(**incident) for incident in fields["incidents"]]
        fields["witnesses"] = [Witness(**witness) for witness in fields.get("witnesses", ())]
        for name in "at_prior", "at_starts", "in_search":
            fields[name] = Tally(**fields.get(name, {}))
        fields["report"] = Report(**fields["report"])
        if best := fields.get("best"):
            fields["best"] = BestFit(**best)
        if prospect := fields.get("prospect"):
            prospect["marginals"] = [Marginal(**marginal) for marginal in prospect["marginals"]]
            fields["prospect"] = Prospect(**prospect)
        return cls(**fields)
