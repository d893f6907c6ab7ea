"""The options of a run, checked once for the command line and for Python."""

import difflib
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from mcmc_mpi.errors import InputError
from mcmc_mpi.samplers import DEFAULT_SAMPLER, SAMPLERS

DEFAULT_CHAINS = 16
DEFAULT_ESS = 2_000
MAX_CHAINS = 100_000
MAX_STEPS = 10**12
MAX_WORKERS = 1_024
ON_ERROR = ("stop", "reject")
SCHEDULES = ("dynamic", "static")
_CLOCK = re.compile(r"(?:(\d+)-(?=\d+:\d+:))?(?:(\d+):)?(\d+):([0-5]\d)")


@dataclass
class Settings:
    """The options of `mcmc-mpi run`, by name; see docs/running.md."""

    sampler: str = DEFAULT_SAMPLER
    chains: int | None = None
    draws: int | None = None
    ess: int | None = None
    warmup: int | None = None
    thin: int = 1
    seed: int | None = None
    schedule: str = "dynamic"
    initial: Any = None
    scale: float | Sequence[float] | None = None
    target_acceptance: float | None = None
    data: str | os.PathLike[str] | None = None
    output: str | os.PathLike[str] | None = None
    overwrite: bool = False
    max_time: float | str | None = None
    on_error: str = "stop"
    timeout: float | None = None
    checkpoint: float | None = None
    quiet: bool = False
    workers: int | None = None

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> "Settings":
        for name in options:
            _choice("an option", name, cls.__dataclass_fields__)
        self = cls(**{name: value for name, value in options.items() if value is not None})
        self.sampler = _choice("--sampler", self.sampler, SAMPLERS)
        self.schedule = _choice("--schedule", self.schedule, SCHEDULES)
        self.on_error = _choice("--on-error", self.on_error, ON_ERROR)
        for name, least, most in (
            ("chains", 1, MAX_CHAINS),
            ("draws", 1, MAX_STEPS),
            ("ess", 1, MAX_STEPS),
            ("warmup", 0, MAX_STEPS),
            ("thin", 1, 10**9),
            ("seed", 0, 2**128),
            ("workers", 1, MAX_WORKERS),
        ):
            if getattr(self, name) is not None:
                setattr(self, name, _whole(name, getattr(self, name), least, most))
        if (self.draws or 1) * self.thin > MAX_STEPS:
            raise InputError(f"--draws times --thin is past the limit of {MAX_STEPS:,} steps")
        if self.draws is None and self.ess is None:
            self.ess = DEFAULT_ESS
        if self.max_time == "UNLIMITED":  # As SLURM prints it.
            self.max_time = None
        if isinstance(self.max_time, str) and (clock := _CLOCK.fullmatch(self.max_time.strip())):
            parts = zip(clock.groups(0), (86_400, 3_600, 60, 1), strict=True)
            self.max_time = sum(int(part) * unit for part, unit in parts)
        for name in "max_time", "timeout", "checkpoint", "target_acceptance":
            if getattr(self, name) is not None:
                setattr(self, name, _positive(name, getattr(self, name)))
        if (self.target_acceptance or 0) >= 1:
            raise InputError("--target-acceptance must lie between 0 and 1, such as 0.234")
        if self.scale is not None:
            given: Any = self.scale
            many = isinstance(given, Collection) and not isinstance(given, str)
            self.scale = tuple(_positive("scale", one) for one in (given if many else [given]))
        for name in "output", "data":
            path = getattr(self, name)
            if path is not None and not (isinstance(path, str | os.PathLike) and os.fspath(path)):
                raise InputError(f"--{name} must be a file name, not {path!r}")
        return self


def worker_count(given: Any) -> int:
    return 1 if given is None else _whole("workers", given, 1, MAX_WORKERS)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _choice(what: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    close = difflib.get_close_matches(str(value), list(choices), 1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    raise InputError(f"{value!r} is not valid as {what}: {hint}")


def _number(value: Any) -> Any:
    if isinstance(value, str):
        for kind in int, float:
            try:
                return kind(value)
            except ValueError:
                continue
    return value if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def _whole(name: str, value: Any, least: int, most: int) -> int:
    number = _number(value)
    if number > most:
        raise InputError(f"{flag(name)} {value} is past the limit of {most:,}")
    if not number >= least or number != int(number):
        raise InputError(f"{flag(name)} must be a whole number, at least {least}, not {value!r}")
    return int(number)


def _positive(name: str, value: Any) -> float:
    number = _number(value)
    if not 0 < number < math.inf:
        forms = "seconds or H:MM:SS" if name == "max_time" else "a positive number"
        raise InputError(f"{flag(name)} must be {forms}, not {value!r}")
    return float(number)
