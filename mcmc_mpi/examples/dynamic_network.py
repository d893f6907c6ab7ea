"""Sample a dynamic Bayesian network's unknown probabilities, with its likelihood as the model.

A hidden weather chain drives a rain gauge and a soil probe, both of which err and have gaps. The
record is simulated from TRUTH, so the posterior should cover those values.
"""

import functools

import numpy as np
from numpy.typing import ArrayLike

import mcmc_mpi as mm
from mcmc_mpi import bayesnet
from mcmc_mpi.arrays import Floats
from mcmc_mpi.bayesnet.online import Likelihood

TRUTH = {"turns_wet": 0.15, "stays_wet": 0.75, "false_alarm": 0.05, "detection": 0.85}
DAYS = 500


def tables(x: ArrayLike) -> dict[str, list[list[float]]]:
    turns_wet, stays_wet, false_alarm, detection = np.asarray(x).tolist()
    return {
        "weather": [[1 - turns_wet, turns_wet], [1 - stays_wet, stays_wet]],
        "gauge": [[1 - false_alarm, false_alarm], [1 - detection, detection]],
    }


def network(x: ArrayLike) -> bayesnet.DynamicNetwork:
    unknown = tables(x)
    return bayesnet.DynamicNetwork(
        first={
            "weather": (["dry", "wet"], [], [0.6, 0.4]),
            "gauge": (["empty", "rain"], ["weather"], unknown["gauge"]),
            "soil": (["dry", "moist"], ["weather"], [[0.8, 0.2], [0.1, 0.9]]),
        },
        transition={"weather": (["weather[-1]"], unknown["weather"])},
    )


def record() -> list[dict[str, str]]:
    """What the two instruments showed each day. Each misses one day in ten."""
    days = network(list(TRUTH.values())).unroll(DAYS)
    states = days.simulate(1, seed=0)[0]
    drawn = {
        name: node.states[s] for (name, node), s in zip(days.nodes.items(), states, strict=True)
    }
    gaps = np.random.default_rng(1)
    return [
        {name: drawn[f"{name}[{day}]"] for name in ("gauge", "soil") if gaps.random() > 0.1}
        for day in range(DAYS)
    ]


@functools.cache
def likelihood() -> Likelihood:
    """Planned once in each process. A call then only swaps the tables and filters the record."""
    return network([0.5] * len(TRUTH)).likelihood(record())


def log_likelihood(x: Floats) -> float:
    return likelihood()(tables(x))


model = mm.Model(log_likelihood, parameters=dict.fromkeys(TRUTH, (0, 1)))
