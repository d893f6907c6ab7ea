"""What rank 0 decides before a run starts, and every rank then builds on."""

import os
import platform
import secrets
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

import mcmc_mpi
from mcmc_mpi.arrays import Floats
from mcmc_mpi.errors import InputError
from mcmc_mpi.model.model import Model
from mcmc_mpi.run.initial import Initial, read_initial
from mcmc_mpi.run.settings import DEFAULT_CHAINS, MAX_CHAINS, Settings, flag
from mcmc_mpi.run.sizes import check_sizes
from mcmc_mpi.samplers import sampler_class
from mcmc_mpi.samplers.contract import Problem, Sampler
from mcmc_mpi.samplers.state import State
from mcmc_mpi.storage.layout import Header
from mcmc_mpi.storage.reader import Stored


@dataclass
class Plan:
    settings: Settings
    header: Header
    initial: Floats | None
    pool: Floats | None = None  # Draws to try in turn, where `initial` is their first rows.


def make_plan(model: Model, settings: Settings, stored: Stored | None, ranks_on_node: int) -> Plan:
    initial = Initial() if settings.initial is None else read_initial(settings, model, stored)
    points = initial.points
    chains = (settings.chains or DEFAULT_CHAINS) if points is None else len(points)
    if chains > MAX_CHAINS:
        raise InputError(f"--initial has {chains:,} rows: the limit is {MAX_CHAINS:,} chains")
    seed = settings.seed
    if seed is None:
        seed = secrets.randbits(48) if stored is None else stored.settings["seed"]
    fixed = {
        "sampler": settings.sampler,
        "chains": chains,
        "seed": seed,
        "warmup": settings.warmup,
        "thin": settings.thin,
        "scale": None if settings.scale is None else np.ravel(settings.scale).tolist(),
        "target_acceptance": settings.target_acceptance,
        "initial": initial.label,
        "batch": batch_size(model, chains),
    }
    for option in "scale", "target_acceptance":
        if fixed[option] is not None and option not in sampler_class(settings.sampler).options:
            raise InputError(f"{flag(option)} is for --sampler ram or mh, not {settings.sampler}")
    job, job_array = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_ARRAY_JOB_ID")
    header = Header(fixed, model.describe(), [], _versions(), job, job_array)
    try:
        arrays = allocate(build_sampler(model, header)).named_arrays()
    except MemoryError:
        raise InputError("the chains' state does not fit in memory: use fewer --chains") from None
    header.state = [[name, array.dtype.str, list(array.shape)] for name, array in arrays.items()]
    del arrays  # `ulimit -v` would count them beside the real ones.
    check_sizes(header, settings, stored, ranks_on_node)
    settings.initial = None  # It may be large, or not picklable.
    return Plan(settings, header, points, initial.pool)


def batch_size(model: Model, chains: int) -> int | None:
    """Fixed by the chains alone: NumPy's last bits can depend on the shape of a batch."""
    if not model.vectorized:
        return None
    return min(chains, model.batch or min(max(8, 8 * (chains // 32)), 256))


def build_sampler(model: Model, header: Header) -> Sampler:
    fixed = header.settings
    problem = Problem(
        model.priors,
        model.names,
        model.derived_size,
        fixed["chains"],
        fixed["seed"],
        fixed["warmup"],
        None if fixed["scale"] is None else tuple(fixed["scale"]),
        fixed["target_acceptance"],
        has_initial=fixed["initial"] is not None,
    )
    return sampler_class(fixed["sampler"])(problem)


def allocate(sampler: Sampler) -> State:
    state = sampler.allocate()
    state.private["steps"] = np.zeros(sampler.problem.chains, np.int64)
    return state


def _versions() -> dict[str, str]:
    libraries: dict[str, Any] = {"mcmc_mpi": mcmc_mpi}
    libraries |= {name: sys.modules.get(name) for name in ("numpy", "numba", "h5py", "scipy")}
    libraries["mpi4py"] = sys.modules.get("mpi4py")
    versions = {name: module.__version__ for name, module in libraries.items() if module}
    return {"python": platform.python_version(), **versions}
