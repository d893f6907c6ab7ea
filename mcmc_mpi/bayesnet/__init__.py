"""Exact inference on static and dynamic discrete Bayesian networks."""

from mcmc_mpi.bayesnet.dynamic import DynamicNetwork
from mcmc_mpi.bayesnet.evidence import ImpossibleEvidence
from mcmc_mpi.bayesnet.formats.reading import load
from mcmc_mpi.bayesnet.memory import TooLarge
from mcmc_mpi.bayesnet.network import Network
from mcmc_mpi.bayesnet.posteriors import Posteriors

__all__ = ["DynamicNetwork", "ImpossibleEvidence", "Network", "Posteriors", "TooLarge", "load"]
