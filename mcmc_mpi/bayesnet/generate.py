"""Random networks of the shapes that the paper's experiments use."""

import numpy as np

from mcmc_mpi.bayesnet.dynamic import DynamicNetwork
from mcmc_mpi.bayesnet.graph import Node
from mcmc_mpi.bayesnet.network import Network

_STATES = ("no", "yes")


def random_tree(size: int, seed: int = 0) -> Network:
    """Two-state nodes n1, n2 ..., each the child of a random earlier one."""
    generator = np.random.default_rng(seed)
    nodes = {}
    for i in range(1, size + 1):
        parents = (f"n{generator.integers(1, i)}",) if i > 1 else ()
        nodes[f"n{i}"] = _random_node(generator, parents)
    return Network(nodes, "tree")


def paper_network(linked: int = 1, seed: int = 0) -> DynamicNetwork:
    """A tree of 38 two-state nodes, of which the first `linked` depend on their own past."""
    first = random_tree(38, seed).nodes
    generator = np.random.default_rng([seed, 1])
    transition = {
        name: _random_node(generator, (*first[name].parents, f"{name}[-1]"))
        for name in list(first)[:linked]
    }
    return DynamicNetwork(first, transition, name="paper", slices=3)


def _random_node(generator: np.random.Generator, parents: tuple[str, ...]) -> Node:
    yes = generator.uniform(0.05, 0.95, (2,) * len(parents))
    return Node(_STATES, parents, np.stack([1 - yes, yes], axis=-1))
