"""The peaks, or the beads, that climbs have found: a table of them in the state."""

import itertools
import math
from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.ascent import Summit
from mcmc_mpi.samplers.density.mixture import Mixture, factor_of
from mcmc_mpi.samplers.state import Record, Records

_SAME = tuning.Linear(4, 1)  # The squared distance, and the nats, within which two are one.
_DOF = tuning.Linear(8, 3)  # A summit's shape is a guess, so its tails are heavy.


class Listing(Record):
    height: float
    log_mass: float
    hits: int  # The climbs that led there. 0 in an empty row.
    is_top: bool
    is_new: bool  # The chains have yet to hear of it.


class Summits(NamedTuple):
    """The heaviest first."""

    listings: Annotated[Records, Listing, "summit"]
    z: Annotated[Floats, "summit", "d"]
    bases: Annotated[Floats, "summit", "d", "d"]

    def all(self) -> list[Summit]:
        rows = zip(self.listings.tolist(), self.z, self.bases, strict=True)
        return [
            Summit(z.copy(), height, basis.copy(), is_top)
            for (height, _, hits, is_top, _), z, basis in rows
            if hits
        ]

    def news(self) -> list[Summit]:
        """Those entered since it was last asked."""
        found = list(itertools.compress(self.all(), self.listings.is_new))
        self.listings.is_new = False
        return found

    def keep_only(self, summits: list[Summit]) -> None:
        self.listings.hits = 0
        for one in summits:
            self.enter(one, slack=0)

    def enter(self, summit: Summit, slack: float = 1) -> bool:
        """True if it is a new one. A full table drops its lightest."""
        known, listings, log_mass = self.all(), self.listings, summit.log_mass
        if not math.isfinite(log_mass):
            return False
        place = Nearness(known).same_as(summit.z, summit.height, slack)
        if is_new := place is None:
            place = min(len(known), len(listings) - 1)
            if listings.hits[place] and log_mass < listings.log_mass[place]:
                return True
            listings.hits[place] = 0
        listings.hits[place] += 1
        if is_new or summit.height > listings.height[place] + 1:
            listings[place] = summit.height, log_mass, listings.hits[place], summit.is_top, True
            self.z[place], self.bases[place] = summit.z, summit.basis
            order = np.argsort(-listings.log_mass[listings.hits > 0], kind="stable")
            for column in self:
                column[: len(order)] = column[order]
        return is_new


class Nearness:
    def __init__(self, summits: list[Summit]) -> None:
        self._heights = np.array([one.height for one in summits])
        self._normals = normals_at(summits) if summits else None

    def same_as(self, z: Floats, height: float, slack: float) -> int | None:
        """The place of the summit that this point is at, if any."""
        near = np.abs(self._heights - height) < (limit := slack * _SAME(len(z)))
        if self._normals is None or not near.any():
            return None
        distances = np.where(near, self._normals.distances(z[:, None])[:, 0], math.inf)
        return int(distances.argmin()) if distances.min() < limit else None


def normals_at(summits: list[Summit]) -> Mixture:
    ones, means = np.ones(len(summits)), np.array([one.z for one in summits])
    factors = np.array([factor_of(one.basis.T) for one in summits])
    return Mixture(ones / len(ones), means, factors, _DOF(means.shape[1]) * ones)
