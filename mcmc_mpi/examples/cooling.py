"""Calibrates an external program: Newton's law of cooling, written in awk, on synthetic data."""

from pathlib import Path
from typing import Any

import numpy as np

import mcmc_mpi as mm
from mcmc_mpi.arrays import Floats

TRUTH = {"start": 90.0, "air": 15.0, "rate": 0.2}
NOISE = 1.0


def load() -> dict[str, Floats]:
    start, air, rate = TRUTH.values()
    exact = air + (start - air) * np.exp(-rate * np.arange(24))
    return {"measured": np.random.default_rng(0).normal(exact, NOISE)}


def log_likelihood(folder: Path, x: Floats, data: Any) -> tuple[float, Floats]:
    temperature = np.loadtxt(folder / "stdout.txt")
    return -0.5 * float(np.sum(((temperature - data.measured) / NOISE) ** 2)), temperature


model = mm.Model(
    mm.External(
        ["awk", "-f", "cool.awk", "settings.txt"],
        Path(__file__).with_name("cooling_template"),
        log_likelihood,
        inputs=["settings.txt"],
    ),
    parameters={"start": (50, 120), "air": (0, 40), "rate": (0.01, 1)},
    data=load,
    derived={"temperature": None},
    observed={"temperature": "measured"},
)
