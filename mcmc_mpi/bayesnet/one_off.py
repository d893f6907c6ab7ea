"""A small query by the same kernels uncompiled, which ends before numba could be imported."""

import numpy as np

from mcmc_mpi.bayesnet.evidence import Evidence, findings
from mcmc_mpi.bayesnet.graph import State
from mcmc_mpi.bayesnet.kernels import space as at
from mcmc_mpi.bayesnet.kernels.message import propagate, read
from mcmc_mpi.bayesnet.kernels.ordering import order_greedily
from mcmc_mpi.bayesnet.kernels.planning import collect
from mcmc_mpi.bayesnet.kernels.pruning import observe, prune
from mcmc_mpi.bayesnet.network import Network
from mcmc_mpi.bayesnet.plan import Plan
from mcmc_mpi.bayesnet.posteriors import labelled

# Past these, loading the compiled code is sooner.
_MAX_NODES, _MAX_MEMBERS, _MAX_TERMS = 3000, 250, 100_000


def query_once(net: Network, target: str, evidence: Evidence) -> dict[State, float]:
    """The same as `net.query`, for a process that will ask little else."""
    if len(net) > _MAX_NODES:
        return net.query(target, evidence)
    given, plan = findings(net.graph, evidence), Plan(net.graph)
    space = plan.space
    space.lists[at.GIVEN, : len(given.codes)] = given.codes
    space.lists[at.TARGETS, 0] = net.graph.find(target)
    observe(space, len(given.codes))
    prune(space, 1, at.CHECKED)
    if len(plan.members) <= _MAX_MEMBERS:
        plan.reorder(order_greedily, 0)
        if collect(space, _MAX_TERMS) <= _MAX_TERMS:
            for v, weights in given.likelihoods.items():
                plan.weigh(v, weights)
            space, table = plan.room(at.PLAIN), np.empty(space.factors["size"][plan.root])
            propagate(space, plan.steps, at.PLAIN)
            if read(space, plan.steps[-1:], at.PLAIN, table) > at.LOG_TINY:
                return labelled(net.graph, target, table)
    return net.query(target, evidence)
