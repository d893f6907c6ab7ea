"""The samplers, which know nothing of MPI or files. Each is imported when it is chosen."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcmc_mpi.samplers.contract import Sampler

DEFAULT_SAMPLER = "auto"
SAMPLERS = {
    "auto": ".auto:Auto",
    "ram": ".metropolis:RobustAdaptiveMetropolis",
    "mh": ".metropolis:Metropolis",
    "dream": ".dream:Dream",
    "tempering": ".tempering:Tempering",
}


def sampler_class(name: str) -> "type[Sampler]":
    module, member = SAMPLERS[name].split(":")
    found: type[Sampler] = getattr(import_module(module, __name__), member)
    return found
