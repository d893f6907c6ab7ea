"""Made-up chains and runs with known properties."""

import numpy as np
from scipy.signal import lfilter

from mcmc_mpi.storage.layout import Header
from mcmc_mpi.storage.status import Status
from mcmc_mpi.storage.writer import Checkpoint, Writer


def correlated(chains, length, correlation, seed=0):
    """Stationary standard normal AR(1) chains."""
    noise = np.random.default_rng(seed).normal(size=(chains, length))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise)


def stored_run(parameters, derived=None, observed=None, path=None, **status):
    """A real file, or its image, that holds these draws and has room for more."""
    derived = derived or {}
    arrays = [*parameters.values(), *derived.values()]
    chains, length = arrays[0].shape[:2]
    header = Header(
        settings={"sampler": "ram", "chains": chains, "seed": 7, "thin": 1},
        model={
            "parameters": [[name, values.shape[2:]] for name, values in parameters.items()],
            "derived": [[name, values.shape[2:]] for name, values in derived.items()],
            "priors": [],
        },
        state=[["x", "float64", [1]]],
        versions={},
    )
    columns = [values.reshape(chains, length, -1) for values in arrays]
    lp = -np.abs(columns[0][:, :, :1])
    writer = Writer(path, header, observed or {})
    writer.rebuild(length + 3, Checkpoint(Status(), bytes(8), {}), lambda: None)
    writer.write(0, np.concatenate([lp, *columns], axis=2))
    writer.commit(Checkpoint(Status(**{"complete": True, "draws": length} | status), bytes(8), {}))
    writer.close()
    return writer.reopen()
