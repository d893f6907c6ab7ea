"""Random networks, and their answers by enumeration."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from mcmc_mpi import bayesnet

DATA = Path(__file__).parents[3] / "shared" / "data" / "networks"
BNLEARN = ["alarm", "andes", "asia", "barley", "child", "hepar2", "link", "munin1", "pigs", "water"]
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"the network files are not in {DATA}")
generators = st.integers(0, 2**32).map(np.random.default_rng)

WET = {
    "rain": (["no", "yes"], [], [0.8, 0.2]),
    "wet": (["no", "yes"], ["rain"], [[0.9, 0.1], [0.1, 0.9]]),
}
UMBRELLA = """<smile id="umbrella"><nodes>
<cpt id="place"><state id="damp"/><state id="dry"/><probabilities>0.5 0.5</probabilities></cpt>
<cpt id="rain" dynamic="plate"><state id="true"/><state id="false"/><parents>place</parents>
  <probabilities>0.6 0.4 0.1 0.9</probabilities></cpt>
<cpt id="umbrella" dynamic="plate"><state id="true"/><state id="false"/><parents>rain</parents>
  <probabilities>0.8 0.2 0.25 0.75</probabilities></cpt>
</nodes><dynamic numslices="4">
<cpt id="rain" order="1"><parents>rain</parents>
  <probabilities>0.75 0.25 0.4 0.6 0.2 0.8 0.05 0.95</probabilities></cpt>
</dynamic></smile>"""


def random_table(generator, shape, zeros=0.0):
    table = generator.gamma(0.7, size=shape) + 1e-3
    table[(generator.random(shape) < zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
    return table / table.sum(axis=-1, keepdims=True)


def random_definition(generator, size=None, prefix="v", earlier=None, zeros=None):
    """Loops, forests, hubs, one-state nodes and zeros, declared in any order."""
    size = size or generator.integers(1, 10)
    zeros = generator.choice([0, 0.3, 0.8]) if zeros is None else zeros
    density, nodes = generator.choice([0.15, 0.4, 0.8]), dict(earlier or {})
    for i in range(size):
        parents = [
            str(p) for p in generator.permutation(list(nodes)) if generator.random() < density
        ]
        states = [f"s{k}" for k in range(generator.choice([1, 2, 2, 2, 3, 3]))]
        shape = [*(len(nodes[parent][0]) for parent in parents[:4]), len(states)]
        nodes[f"{prefix}{i}"] = (states, parents[:4], random_table(generator, shape, zeros))
    names = [name for name in nodes if name not in (earlier or {})]
    return {str(name): nodes[name] for name in generator.permutation(names)}


def random_evidence(generator, definition, soft=0.15):
    evidence = {}
    for name, (states, *_) in definition.items():
        chance = generator.random()
        if chance < 0.25:
            evidence[name] = states[generator.integers(len(states))]
        elif chance < 0.25 + soft:
            evidence[name] = (3 * random_table(generator, [len(states)], 0.3)).tolist()
    return evidence


def joint(definition, evidence):
    """The probability of every assignment together with the evidence."""
    axes, operands = {name: i for i, name in enumerate(definition)}, []
    for name, (states, parents, table) in definition.items():
        value = evidence.get(name, [1.0] * len(states))
        weights = [float(state == value) for state in states] if isinstance(value, str) else value
        operands += [np.asarray(table) * weights, [axes[node] for node in (*parents, name)]]
    return np.einsum(*operands, list(axes.values()))


def posterior(definition, evidence, *targets):
    table, names = joint(definition, evidence), list(definition)
    table = np.einsum(table, range(len(names)), [names.index(name) for name in targets])
    return table.ravel() / table.sum()


def assert_close(found, expected, tolerance=1e-12):
    found = list(found.values()) if isinstance(found, dict) else found
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def assert_same_network(found, expected):
    assert list(found.nodes) == list(expected.nodes)
    for one, other in zip(found.nodes.values(), expected.nodes.values(), strict=True):
        assert one[:2] == other[:2]
        np.testing.assert_array_equal(one.table, other.table)


def bnlearn(name):
    return bayesnet.load(DATA / "bnlearn" / f"{name}.bif.gz")
