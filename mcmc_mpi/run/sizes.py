"""Refuses a run that would not fit in memory or on the disk, before it starts."""

import math
import shutil
from pathlib import Path

import numpy as np

from mcmc_mpi import memory
from mcmc_mpi.arrays import size_text
from mcmc_mpi.errors import InputError
from mcmc_mpi.run.settings import Settings
from mcmc_mpi.storage.layout import Header, block_length
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.writer import file_size

MAX_STATE_BYTES = 4 * 10**9
MAX_OUTPUT_BYTES = 10**13
_LARGEST_PACK = 32  # Chains that a rank advances together, unless the model sets a batch.
_MATRICES = 8  # Of d by d numbers, that adapting works on.
_KERNELS_BYTES = 64 * 10**6


def working_memory(header: Header, ranks_on_node: int = 1) -> int:
    """The bytes that a run adds on rank 0's node, besides an output in memory."""
    sizes = dict.fromkeys(("chains", "shared", "private"), 0)
    for name, kind, shape in header.state:
        sizes[name.split("/")[0]] += np.dtype(kind).itemsize * math.prod(shape)
    ring = 2 * block_length(header.draw_bytes) * header.draw_bytes
    window = sizes["chains"] + sizes["shared"] + ring
    at_work = min(header.chains, ranks_on_node * (header.settings["batch"] or _LARGEST_PACK))
    # A kernel copies its chains, and so does a rank for the model's process.
    advancing = 2 * at_work * sizes["chains"] // header.chains
    adapting = _MATRICES * 8 * len(header.model["priors"]) ** 2 + sizes["private"]
    saving = ring
    return header.state_bytes + window + max(advancing, adapting) + saving + _KERNELS_BYTES


def check_sizes(
    header: Header, settings: Settings, stored: Stored | None, ranks_on_node: int = 1
) -> None:
    """No state may be allocated meanwhile: `ulimit -v` would count it twice."""
    if header.state_bytes > MAX_STATE_BYTES:
        raise InputError(
            f"the chains' state needs {size_text(header.state_bytes)}, past the limit of "
            f"{size_text(MAX_STATE_BYTES)}: use fewer --chains"
        )
    working, room = working_memory(header, ranks_on_node), memory.available()
    if working > room:
        raise InputError(
            f"the run needs {size_text(working)} of memory, for a state of "
            f"{size_text(header.state_bytes)} and its working copies, and {size_text(room)} is "
            "available: use fewer --chains, or ask for more memory"
        )
    certain = settings.draws if settings.ess is None and settings.draws else 1
    needed = file_size(header.without_state() if settings.output is None else header, certain)
    advice = "use fewer --draws with a larger --thin"
    if needed > MAX_OUTPUT_BYTES:
        limit = size_text(MAX_OUTPUT_BYTES)
        raise InputError(
            f"the output needs {size_text(needed)}, past the limit of {limit}: {advice}"
        )
    if settings.output is None:
        free, where = room - working, "memory"
        advice += ", or give an output file"
    else:
        folder = Path(settings.output).parent
        free, where = shutil.disk_usage(folder).free, f"the disk of {folder}"
    if needed > free and (stored is None or stored.capacity < certain):
        raise InputError(
            f"the output needs {size_text(needed)}; {where} has {size_text(free)} free: {advice}"
        )
