"""Decides whether an existing file holds the same run, and names what differs if not."""

import itertools
import os
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from mcmc_mpi.errors import InputError
from mcmc_mpi.model.model import Model
from mcmc_mpi.run import migration
from mcmc_mpi.run.settings import flag
from mcmc_mpi.storage.layout import Header
from mcmc_mpi.storage.medium import Damaged
from mcmc_mpi.storage.reader import Stored

LOOSELY = 1e-5  # In another batch, a model in single precision rounds differently.
_CHOICE = "Choose another --output, or replace it with --overwrite."


def open_existing(path: Path, overwrite: bool) -> Stored | None:
    """The run to go on with, if there is one."""
    requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    if not path.exists() or (overwrite and not requeued and not array):
        return None
    try:
        stored = Stored.open(path)
    except InputError as error:
        # A requeued job's damaged file is probably its own work.
        if overwrite and not (requeued and isinstance(error, Damaged)):
            return None
        raise InputError(f"{error}. {_CHOICE}") from None
    ours = stored.header.slurm_job == os.environ.get("SLURM_JOB_ID")
    if overwrite and not (ours and requeued):
        stored.close()
        if array and stored.header.slurm_array == array and not ours:
            raise InputError(
                f"{path} holds the run of another task of this array: put %a, which stands for "
                "the task's index, in --output"
            )
        return None
    try:
        stored.verify()
    except BaseException:
        stored.close()
        raise
    return stored


def never_started(stored: Stored) -> bool:
    """The model failed in the search for starts. It may have been mended: nothing is at stake."""
    position = stored.status.position
    return position["attempt"] is not None and bool(position["failed"])


def refuse(path: Path | None, difference: str) -> NoReturn:
    raise InputError(f"{path} holds a different run: {difference}. {_CHOICE}")


def check_same_run(stored: Stored, header: Header, model: Model) -> None:
    old = stored.header
    found: list[str] = []
    for name, value in header.settings.items():
        if value != old.settings[name] and (name != "batch" or not found):
            what = "the vectorised model's batch" if name == "batch" else flag(name)
            found.append(f"{what} was {_text(old.settings[name])} and is now {_text(value)}")
    for part, what in ("parameters", "parameters"), ("derived", "derived quantities"):
        for was, now in itertools.zip_longest(old.model[part], header.model[part]):
            if was != now:
                found.append(f"the model's {what} had {_quantity(was)} for {_quantity(now)}")
                break
    if old.parameters == header.parameters:
        priors = zip(model.names, old.model["priors"], header.model["priors"], strict=True)
        changed = [
            f"the prior of {n} was {was} and is now {now}" for n, was, now in priors if was != now
        ]
        found += changed[:3]
    was, now = old.model["data"], header.model["data"]
    found += [f"the data {name!r} changed" for name in was | now if was.get(name) != now.get(name)]
    if not found and old.state != header.state and not migration.is_old(old):
        found.append(f"version {old.versions['mcmc_mpi']} of the sampler made it, with other state")
    if found:
        refuse(stored.path, "; ".join(found))


def _text(value: Any) -> str:
    return "unset" if value is None else str(value)


def _quantity(entry: list[Any] | None) -> str:
    return "nothing" if entry is None else f"{entry[0]!r}" + (f" {entry[1]}" if entry[1] else "")


def agree(one: Any, other: Any, share: float = 1e-7) -> Any:
    """Whether two evaluations are the same, within what another processor may round."""
    return np.isclose(one, other, rtol=share, atol=1e-6, equal_nan=True)
