"""Gradient-free Bayesian sampling over MPI."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcmc_mpi.errors import InputError, Interrupted, ModelError, RunError

if TYPE_CHECKING:
    from mcmc_mpi.analysis.result import Result, load
    from mcmc_mpi.model.external import External
    from mcmc_mpi.model.model import Model
    from mcmc_mpi.run.sample import sample
    from mcmc_mpi.storage.recovery import recover

__version__ = "0.1.0"
__all__ = [
    "External",
    "InputError",
    "Interrupted",
    "Model",
    "ModelError",
    "Result",
    "RunError",
    "load",
    "recover",
    "sample",
]

# Imported on first use, so that `--help` and `bayesnet` do not pay for the sampler.
_HOMES = {
    "External": "model.external",
    "Model": "model.model",
    "Result": "analysis.result",
    "load": "analysis.result",
    "recover": "storage.recovery",
    "sample": "run.sample",
}


def __getattr__(name: str) -> Any:
    if name == "bayesnet":
        return import_module(f"{__name__}.bayesnet")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
