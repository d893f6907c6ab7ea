"""Where chains begin: the user's points, or dispersed ones of finite density."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats
from mcmc_mpi.errors import InputError
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.run.settings import DEFAULT_CHAINS
from mcmc_mpi.samplers.contract import restart
from mcmc_mpi.storage.status import Status
from mcmc_mpi.tables import read_table

MOST_CANDIDATES = 20_000
_ATTEMPTS_BEFORE_SHARING = 100
_FAILURES_IN_A_ROW = 500
_START_KEY = 2**32 - 1  # Sets these generators apart from the samplers'.


def read_initial(initial: Any, model: Model, chains: int | None) -> Floats:
    """A row for each chain, from a CSV file, a dict by name or an array. One row serves all."""
    if isinstance(initial, str | os.PathLike):
        table = read_table(initial, expected=model.names)
        columns = [table.find(name) for name in model.names]
        if None in columns:
            raise InputError(f"{initial} has no column {model.names[columns.index(None)]!r}")
        initial = np.column_stack([table.numbers(column or 0) for column in columns])
    elif isinstance(initial, Mapping):
        initial = _from_names(initial, model)
    try:
        points = np.array(initial, np.float64, ndmin=2)
    except (TypeError, ValueError):
        raise InputError("--initial must be a CSV file, or a table of numbers") from None
    if points.ndim != 2 or points.shape[1] != len(model.names) or not len(points):
        raise InputError(f"--initial needs rows of {len(model.names)} values, not {points.shape}")
    priors = model.priors
    for row, column in np.argwhere(~((priors.lower < points) & (points < priors.upper)))[:1]:
        raise InputError(
            f"--initial, row {row + 1}: {model.names[column]} is {points[row, column]}, but must "
            f"lie strictly between {priors.lower[column]} and {priors.upper[column]}"
        )
    if len(points) == 1:
        return np.repeat(points, chains or DEFAULT_CHAINS, axis=0)
    if chains not in (None, len(points)):
        raise InputError(f"--initial has {len(points)} rows, but --chains is {chains}")
    return points


def _from_names(values: Mapping[str, Any], model: Model) -> Floats:
    try:
        parts = [
            np.reshape(values[name], (-1, *(s or (1,)))) for name, s in model.parameters.items()
        ]
        rows = max(map(len, parts))
        return np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in parts])
    except KeyError as missing:
        raise InputError(f"--initial has no parameter {missing}") from None
    except ValueError:
        raise InputError("--initial needs one value for each parameter, or one a chain") from None


def candidates(priors: Priors, seed: int, attempt: int, chains: int) -> Floats:
    """From the priors. An improper one gives values of order 1, and of any order if those fail."""
    generator = keyed_generator(seed, _START_KEY, attempt)
    shape = chains, len(priors)
    shares = generator.uniform(size=shape)
    # At first, stay out of the far tails, from which a random walk is slow to return.
    points = priors.quantiles(0.02 + 0.96 * shares if attempt < 10 else shares)
    reach = 1.0 if attempt < 10 else 10.0 ** generator.uniform(-2, 2, (chains, 1))
    if attempt >= 30 and attempt % 2:
        reach = 10.0 ** generator.uniform(-6, 8, shape)
    near, off = (4 * shares - 2) * reach, np.exp(4 * shares - 2) * reach
    if attempt >= 10 and attempt % 3 == 0:
        near = np.abs(near)  # Most hidden constraints ask for positive values.
    one_sided = np.where(np.isfinite(priors.lower), priors.lower + off, priors.upper - off)
    improper = np.where(np.isfinite(one_sided), one_sided, near)
    return np.where(priors.proper, points, improper)


def settle(chains: Arrays, attempts: int, model: Model, given: bool, status: Status) -> bool:
    """Whether every chain has a start, after so many attempts. Raises if there is no hope."""
    found = np.isfinite(chains["log_likelihood"])
    if found.all():
        return True
    if given:
        chain = int(found.argmin())
        where = f"--initial, row {chain + 1} ({model.show(chains['x'][chain])})"
        raise InputError(f"the density is zero at {where}{_causes(status)}")
    exhausted = attempts >= max(_ATTEMPTS_BEFORE_SHARING, MOST_CANDIDATES // len(found))
    exhausted |= status.in_warmup.failures == status.in_warmup.calls >= _FAILURES_IN_A_ROW
    if exhausted or (attempts >= _ATTEMPTS_BEFORE_SHARING and found.mean() >= 0.25):
        if not found.any():
            raise InputError(
                f"no start with finite density among {attempts * len(found):,} points from the "
                f"priors: narrow the priors, or give starts with --initial{_causes(status)}"
            )
        donors = np.resize(np.flatnonzero(found), (~found).sum())
        restart(chains, ~found, donors)
        return True
    return False


def _causes(status: Status) -> str:
    tally = status.in_warmup
    text = f"\n{tally.nans:,} calls returned NaN." if tally.nans else ""
    for incident in [one for one in status.incidents if one.kind == "failure"][:1]:
        text += f"\n{tally.failures:,} calls failed, for example with:\n{incident.message}"
    return text
