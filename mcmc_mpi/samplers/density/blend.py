"""The proposal of `auto`: a mixture in z, and beside it the emulator, with heavier tails added."""

from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.density.mixture import Mixture

_PROBED = 4  # The leading coordinates, which drive the rest.
WARPED_COMPONENTS = 2 + _PROBED
_CORE_DOF = tuning.Linear(60, 20)
_CONTROL = 0.9  # The rest still tells of draws that are wasted where the target has none.
_SHARES = np.linspace(0.01, 0.99, 50)


def around_normal(d: int, caution: float) -> Mixture:
    """In w. `caution` is the share of all but the normal itself.

    Those are one with heavy tails, and some that are wider along one coordinate alone, and so
    follow its profile outwards.
    """
    probed, eye = min(d, _PROBED), np.eye(d)
    factors = [
        eye,
        eye * (1 + 0.5 / np.sqrt(d)),
        *(eye + 1.5 * np.diag(row) for row in eye[:probed]),
    ]
    probes = 0.7 * caution * (falling := 1 / np.arange(1, 1 + probed)) / falling.sum()
    weights = np.array([1 - caution, 0.3 * caution, *probes])
    dofs = np.array([_CORE_DOF(d), 4.0] + [_CORE_DOF(d)] * probed)
    return Mixture(weights, np.zeros((len(weights), d)), np.array(factors), dofs)


class Blend(NamedTuple):
    share: float  # Of the first density.
    score: float  # The mean log density of the points.


def best_blend(first: Floats, second: Floats, target: Floats, weights: Floats) -> Blend:
    """Of two densities, from logarithms at weighted draws of the target (Yao and others, 2018).

    The mean ratio of blend to target is known to be constant, so it serves as a control variate:
    most of the noise goes, as far as the ratio is even.
    """
    first, second = (np.nan_to_num(one - target, nan=-1e300) for one in (first, second))
    top, shares, weights = np.maximum(first, second), _SHARES[:, None], weights / weights.sum()
    logs = top + np.log(shares * np.exp(first - top) + (1 - shares) * np.exp(second - top))
    means = logs @ weights
    spread = np.clip(logs - means[:, None], -30, 30)
    trust = _CONTROL / (1 + np.square(spread) @ weights)
    level = np.log(np.exp(np.minimum(logs - means.max(), 3)) @ weights)
    scores = means - trust[means.argmax()] * level
    return Blend(float(_SHARES[scores.argmax()]), float(means.max()))
