"""What there is to say of a run that has no draws yet: as a dict, in sentences and in one line."""

from typing import Any, TypeAlias

import numpy as np

from mcmc_mpi.analysis.columns import columns_of
from mcmc_mpi.arrays import Floats
from mcmc_mpi.findings import Marginal
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status
from mcmc_mpi.tables import printable

Description: TypeAlias = dict[str, Any]  # The summary's "outlook".

MOST_MARGINALS = 100  # Each takes about 250 bytes of every save.
_BINS = 20
_ESTIMATES = ("mean", "sd", "q05", "q50", "q95")
_MOST_VALUES = 12  # That a sentence or a line names.


@np.errstate(all="ignore")
def marginals(draws: Floats) -> list[Marginal]:
    """Of the first parameters of (n, d) provisional draws."""
    draws = draws[:, :MOST_MARGINALS]
    draws = draws[np.isfinite(draws).all(axis=1)]
    if len(draws) < 2:
        return []
    low, q05, q50, q95, high = np.quantile(draws, [0, 0.05, 0.5, 0.95, 1], axis=0)
    # Far outliers would squeeze all the others into one bin.
    low, high = np.maximum(low, 2 * q05 - q95), np.minimum(high, 2 * q95 - q05)
    figures = np.column_stack([draws.mean(0), draws.std(0, ddof=1), q05, q50, q95, low, high])
    shares = np.nan_to_num((draws - low) / (high - low), nan=0.5)
    return [
        Marginal(*row.tolist(), counts=np.histogram(column, _BINS, (0, 1))[0].tolist())  # type: ignore[misc]
        for row, column in zip(figures, shares.T, strict=True)
    ]


def of_run(stored: Stored) -> Description | None:
    if stored.draws or stored.status.prospect is None:
        return None
    return describe(stored.status, [column.name for column in columns_of(stored.parameters)])


def describe(status: Status, names: list[str]) -> Description:
    prospect, best = status.prospect, status.best
    assert prospect is not None
    return {
        "phase": prospect.phase,
        "calls": status.calls_so_far,
        "warmup_seconds_left": prospect.warmup_seconds,
        "sampling_seconds": prospect.sampling_seconds,
        "best_log_density": best and best.log_density,
        "best_fit": dict(zip(names, best.parameters, strict=True)) if best else {},
        "provisional": {
            name: {key: getattr(marginal, key) for key in _ESTIMATES}
            for name, marginal in zip(names, prospect.marginals, strict=False)
        },
    }


def sentences(ahead: Description) -> list[str]:
    warmup, sampling = ahead["warmup_seconds_left"], ahead["sampling_seconds"]
    parts = [
        f"{what} of unknown length" if seconds is None else f"about {_duration(seconds)} of {what}"
        for what, seconds in (("warm-up", warmup), ("sampling", sampling))
        if seconds != 0
    ]
    left = "not known yet" if warmup is sampling is None else ", then ".join(parts)
    found = [f"Phase: {ahead['phase']}, after {_calls(ahead)}.", f"Time left: {left}."]
    if values := _best_values(ahead):
        more = len(ahead["best_fit"]) - len(values)
        where = ", ".join(values) + f" and {more:,} more" * bool(more)
        found.append(f"Best fit so far: log density {ahead['best_log_density']:.6g}, at {where}.")
    return found


def provisional_title(shown: int, ahead: Description) -> str:
    count = len(ahead["best_fit"])
    some = f" of {shown:,} of the {count:,} parameters" if shown < count else ""
    return f"Provisional posterior{some}, which is unchecked and may still change"


def line(ahead: Description, width: int) -> str:
    """It names as many parameters as there is room for."""
    warmup, sampling = ahead["warmup_seconds_left"], ahead["sampling_seconds"]
    text = f"{ahead['phase']}: {_calls(ahead)}"
    if warmup is not None:
        text += f", ~{_duration(warmup + (sampling or 0))}"
        text += " to sampling" if sampling is None else " left"
    elif sampling is not None:
        text += f", over {_duration(sampling)} left"
    if ahead["best_fit"]:
        text += f", best {ahead['best_log_density']:.6g}"
    values, lead = _best_values(ahead), " at "
    if rows := list(ahead["provisional"].items())[:_MOST_VALUES]:
        text, lead = f"{text}, provisional", " "
        values = [f"{printable(name)}={row['mean']:.4g}+/-{row['sd']:.2g}" for name, row in rows]
    for count in range(len(values), 0, -1):
        rest = " ..." * (count < len(ahead["best_fit"]))
        if len(longer := text + lead + ", ".join(values[:count]) + rest) <= width:
            return f"warm-up, {longer}" if len(f"warm-up, {longer}") <= width else longer
    return (f"{text} in summary" if rows else text)[:width]


def _calls(ahead: Description) -> str:
    return f"{ahead['calls']:,} call{'s' * (ahead['calls'] != 1)}"


def _best_values(ahead: Description) -> list[str]:
    first = list(ahead["best_fit"].items())[:_MOST_VALUES]
    return [f"{printable(name)}={value:.5g}" for name, value in first]


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("h", 3_600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
