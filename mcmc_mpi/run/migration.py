"""Takes over the state that version 0.1.0 saved, whose arrays had other names.

`mh` and `ram` go on exactly as they would have. The others keep their draws and their chains'
points, and repeat their warm-up from there before they take another step.
"""

import numpy as np

from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.samplers.state import State
from mcmc_mpi.storage import losses
from mcmc_mpi.storage.layout import Header
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status


def is_old(header: Header) -> bool:
    return any(name == "chains/x" for name, *_ in header.state)


def migrate(stored: Stored, state: State, status: Status) -> None:
    """Fill in a state of zeros, and change the status to suit."""
    old = {name: np.empty(shape, kind) for name, kind, shape in stored.header.state}
    stored.restore_state(old.values())
    walkers, position, thin = state[Walkers], status.position, stored.settings["thin"]
    walkers.stream[:], walkers.x[:, 0] = old["chains/stream"], old["chains/x"]
    for name, values in walkers.values()._asdict().items():
        values[:] = old[f"chains/{name}"]
    if position["attempt"] is not None:  # It was still looking for starts.
        return
    if stored.settings["sampler"] in ("mh", "ram"):
        for name in "factor", "noise", "accepted":
            state.chains[f"Walk.{name}"][:] = old[f"chains/{name}"]
        state.private["steps"][:] = old["private/steps"]
        if status.warmup_steps is not None:
            position["kept_since"] = status.warmup_steps - losses.lost_draws(status) * thin
    else:
        position["earlier_steps"] = (status.warmup_steps or 0) + status.draws * thin
        del position["round_end"]
