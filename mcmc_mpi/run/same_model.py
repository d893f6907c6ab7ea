"""Notices that the model is no longer the one that made a file, by asking it again."""

import functools
import itertools
import math
from pathlib import Path

import numpy as np

from mcmc_mpi.findings import Witness
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.witnesses import group_of
from mcmc_mpi.run.calls import Caller
from mcmc_mpi.run.jobs import Purpose
from mcmc_mpi.run.resume import LOOSELY, agree, refuse
from mcmc_mpi.samplers.contract import Walkers

_STATES = 16
_TRIES = 8  # A simulator that crashes now and then is the same model still.
_NOISY = "if it is random on purpose, say Model(noisy=True)"


def check_states(path: Path | None, walkers: Walkers, caller: Caller) -> None:
    saved = walkers.values()
    count = caller.lot * math.ceil(caller.affordable(_STATES) / caller.lot)
    known = np.flatnonzero(np.isfinite(saved.log_likelihood))[:count]
    # A vectorised model may have met these points in batches of other shapes.
    agrees = functools.partial(agree, share=LOOSELY) if caller.lot > 1 else agree
    for _ in range(_TRIES):
        again = caller.evaluate(walkers.x[known, 0], Purpose.COMPARISON, derived=True)
        if not again.failures:
            break
    else:
        refuse(path, f"the model now fails at a saved state ({again.failures[0].splitlines()[-1]})")
    for what, was, now in (
        ("log-likelihood", saved.log_likelihood[known], again.values.log_likelihood),
        ("log-prior", saved.log_prior[known], again.values.log_prior),
        ("derived quantity", saved.derived[known], again.values.derived),
    ):
        if (differs := ~agrees(now, was)).any():
            values = f"was {was[differs][0]:.10g} and is now {now[differs][0]:.10g}"
            refuse(path, f"the model has changed: a saved state's {what} {values} ({_NOISY})")


def check_witnesses(
    path: Path | None, model: Model, witnesses: list[Witness], caller: Caller, *, edited: bool
) -> None:
    """Saved states are all of high density, and so say nothing of a wall that has been moved."""
    # A NaN or an exception that has gone may have been chance, unless the source has changed too.
    usable = [one for one in witnesses if edited or one.kind != "lost"]
    usable.sort(key=group_of)
    groups = [list(group) for _, group in itertools.groupby(usable, group_of)]
    in_turn = [one for turn in itertools.zip_longest(*groups) for one in turn if one]
    asked = in_turn if edited else in_turn[: max(len(groups), caller.affordable(len(in_turn)))]
    if not asked:
        return
    points = np.array([one.parameters for one in asked])
    probe = functools.partial(caller.evaluate, purpose=Purpose.COMPARISON, derived=False)
    for witness, x, now in zip(asked, points, probe(points).values.log_likelihood, strict=True):
        if _differs(witness.log_likelihood, now, edited):
            # Far from the posterior a call may time out or crash today, and that proves nothing.
            alone = probe(x[None])
            now = alone.values.log_likelihood[0]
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
