"""Emulators in which every kind of term and shape is at work."""

import numpy as np

from mcmc_mpi.samplers.density.tables import Proposals
from mcmc_mpi.samplers.density.warp import Warp
from mcmc_mpi.samplers.emulation.emulator import KINDS, Emulator, warp_sizes
from mcmc_mpi.samplers.emulation.frames import widest_first
from mcmc_mpi.samplers.state import State


def random_emulator(random, centre, factor, strength=0.15):
    """Roughly the normal with that centre and Cholesky factor, but turned, bent and skewed."""
    d = len(centre)
    frame = widest_first(centre, factor, np.abs(factor).max(axis=1) * random.uniform(0.3, 3, d))
    frame = frame._replace(low=-random.uniform(1, 2, d), high=random.uniform(1, 2, d))
    polynomials = Emulator.normal(frame).polynomials
    for place, polynomial in enumerate(polynomials):
        before = place // KINDS
        for degree in (1, 2, 3) if before else (0,):
            polynomial[tuple(sorted(random.choice(before, degree).tolist()))] = 0.0
        for monomial in polynomial:
            polynomial[monomial] = random.normal(0, strength / max(1, len(monomial)))
    return Emulator(frame, polynomials, random.normal(0, strength, (3, d)))


def warp_of(proposals, place=0):
    return Warp(*(part[place] for part in proposals.warps))


def empty_proposals(d):
    sizes = {"table": 2, "component": 5, "d": d, "rung": 1} | warp_sizes(d)
    return State.zeros([Proposals], [], sizes)[Proposals]
