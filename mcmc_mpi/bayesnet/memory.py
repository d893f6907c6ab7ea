"""Refuse work that would not fit in memory, before it starts."""

import os

from mcmc_mpi.errors import InputError
from mcmc_mpi.memory import available

_VARIABLE = "MCMC_MPI_BN_MEMORY_GB"
_TRIFLE = 2**24  # Bytes that are not worth a check.


class TooLarge(InputError):
    """An exact answer would need more memory than there is."""


def fits(size: float) -> bool:
    return size <= _TRIFLE or size <= _limit()


def require(size: float, what: str = "This query", at_least: bool = False) -> None:
    """Raise unless `size` bytes are there to be had."""
    if not fits(size):
        raise TooLarge(
            f"{what} would need {'at least ' if at_least else ''}{amount(size)} of memory, and "
            f"the limit is {amount(_limit())} (set by {_VARIABLE}, or else half of what is free)."
        )


def _limit() -> float:
    if text := os.environ.get(_VARIABLE):
        try:
            return float(text) * 1e9
        except ValueError:
            raise InputError(f"{_VARIABLE} must be a number of gigabytes, not {text!r}.") from None
    return available() / 2.0


def amount(size: float) -> str:
    for unit in "MB", "GB", "TB":
        if size < 1e9:
            return f"{size / 1e6:.3g} {unit}"
        size /= 1000
    return f"{size / 1e6:.3g} PB"
