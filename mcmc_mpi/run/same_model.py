"""Notices that the model is no longer the one that made a file, by asking it again."""

import itertools
import math
from pathlib import Path

import numpy as np

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.findings import Witness
from mcmc_mpi.model.model import Model
from mcmc_mpi.run.probe import Probe
from mcmc_mpi.run.resume import LOOSELY, agree, refuse
from mcmc_mpi.storage.status import Status

_STATES = 16
_TRIES = 8  # A simulator that crashes now and then is the same model still.
_MOST_ALIKE = 8  # Witnesses of finite and of zero density, in warm-up and after it.
_ROOM, _ROOM_PER_PARAMETER = 500, 1  # The values that each of those four groups may take.
_NOISY = "if it is random on purpose, say Model(noisy=True)"


def remember(status: Status, new: list[Witness]) -> None:
    """Keep a few witnesses of each group, as far apart as possible."""
    for witness in new:
        witness.warmup = status.warmup_steps is None
        status.witnesses.append(witness)
    for group in {_group(witness) for witness in new}:
        alike = [one for one in status.witnesses if _group(one) == group]
        most = min(_MOST_ALIKE, _ROOM // len(alike[0].parameters) + _ROOM_PER_PARAMETER)
        if len(alike) > most:
            others = [one for one in status.witnesses if _group(one) != group]
            status.witnesses = others + _spread(alike, most)


def _group(witness: Witness) -> tuple[bool, bool]:
    return witness.kind == "finite", witness.warmup


def _spread(witnesses: list[Witness], count: int) -> list[Witness]:
    """By ranks, which no scale of a parameter distorts. The first one stays."""
    ranks = np.array([one.parameters for one in witnesses]).argsort(0).argsort(0)
    distances, chosen = np.square(ranks[:, None] - ranks).sum(2), [0]
    while len(chosen) < count:
        chosen.append(int(distances[chosen].min(0).argmax()))
    return [witnesses[index] for index in chosen]


def check_states(path: Path | None, chains: Arrays, probe: Probe) -> None:
    known = np.flatnonzero(np.isfinite(chains["log_likelihood"]))[: probe.affordable(_STATES)]
    for _ in range(_TRIES):
        again = probe(chains["x"][known])
        if not again.failures:
            break
    else:
        refuse(path, f"the model now fails at a saved state ({again.failures[0].splitlines()[-1]})")
    for name, what in (
        ("log_likelihood", "log-likelihood"),
        ("log_prior", "log-prior"),
        ("derived", "derived quantity"),
    ):
        was, now = chains[name][known], again.values[name]
        if (differs := ~agree(now, was)).any():
            values = f"was {was[differs][0]:.10g} and is now {now[differs][0]:.10g}"
            refuse(path, f"the model has changed: a saved state's {what} {values} ({_NOISY})")


def check_witnesses(
    path: Path | None, model: Model, witnesses: list[Witness], probe: Probe, *, edited: bool
) -> None:
    """Saved states are all of high density, and so say nothing of a wall that has been moved."""
    # A NaN or an exception that has gone may have been chance, unless the source has changed too.
    usable = [one for one in witnesses if edited or one.kind != "lost"]
    usable.sort(key=_group)
    groups = [list(group) for _, group in itertools.groupby(usable, _group)]
    in_turn = [one for turn in itertools.zip_longest(*groups) for one in turn if one]
    asked = in_turn if edited else in_turn[: max(len(groups), probe.affordable(len(in_turn)))]
    if not asked:
        return
    points = np.array([one.parameters for one in asked])
    for witness, x, now in zip(asked, points, probe(points).values["log_likelihood"], strict=True):
        if _differs(witness.log_likelihood, now, edited):
            # Far from the posterior a call may time out or crash today, and that proves nothing.
            alone = probe(x[None])
            now = alone.values["log_likelihood"][0]
            if not alone.tally.failures and _differs(witness.log_likelihood, now, edited):
                values = f"{_text(witness.log_likelihood)} and is now {_text(now)}"
                refuse(
                    path, f"the model has changed: at {model.show(x)} it was {values} ({_NOISY})"
                )


def _differs(was: float, now: float, edited: bool) -> bool:
    """Far out, a solver may be unstable, and another processor then gives another figure."""
    was, now = max(was, -1e100), max(now, -1e100)
    return not (
        agree(was, now, LOOSELY) if edited else math.isclose(was, now, rel_tol=0.1, abs_tol=0.1)
    )


def _text(log_likelihood: float) -> str:
    finite = log_likelihood > -math.inf
    return f"of log-likelihood {log_likelihood:.10g}" if finite else "of zero density"
