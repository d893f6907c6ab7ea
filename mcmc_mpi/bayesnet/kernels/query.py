"""Whole queries in one call each, since a few calls from Python cost as much as the query."""

import numpy as np

from mcmc_mpi.bayesnet.kernels.lazy import kernel
from mcmc_mpi.bayesnet.kernels.message import normalise, propagate
from mcmc_mpi.bayesnet.kernels.planning import collect
from mcmc_mpi.bayesnet.kernels.pruning import observe, prune
from mcmc_mpi.bayesnet.kernels.space import (
    N_FACTORS,
    N_MEMBERS,
    N_VALUES,
    PLAIN,
    ROOT,
    TARGETS,
    ZERO,
    Space,
)

# The search for an order costs about as much as adding up this many terms.
SEARCH_COST, SEARCH_COST_PER_NODE = 6000.0, 500.0


@kernel
def ask(space: Space, given: int, target: int, reach: int) -> float:
    """Put one node's posterior in `answer`, and return the log total that was normalised away.

    Returns -inf where the query needs more care: a better order, more room or logarithms.
    """
    observe(space, given)
    space.lists[TARGETS, 0] = target
    prune(space, ZERO + 1, reach)
    budget = SEARCH_COST + SEARCH_COST_PER_NODE * space.work[N_MEMBERS]
    if collect(space, budget) > budget or space.work[N_VALUES] > len(space.values):
        return -np.inf
    root = space.work[ROOT]
    propagate(space, space.steps[2 * len(space.nodes) : root + 1], PLAIN)
    return normalise(space, root, PLAIN, space.answer, ZERO)


@kernel
def ask_all(space: Space, given: int) -> float:
    """Pass all the planned messages and put every marginal in `answer`. Returns the log total."""
    observe(space, given)
    propagate(space, space.steps[2 * len(space.nodes) : space.work[N_FACTORS]], PLAIN)
    at, total = ZERO, 0.0
    for v in range(len(space.nodes)):
        total = normalise(space, space.nodes[v]["belief"], PLAIN, space.answer, at)
        at += space.nodes[v]["card"]
    return total
