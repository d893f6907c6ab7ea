"""Refuses a run that would not fit in memory or on the disk, before it starts."""

import shutil
from pathlib import Path

import psutil

from mcmc_mpi.arrays import size_text
from mcmc_mpi.errors import InputError
from mcmc_mpi.run.settings import Settings
from mcmc_mpi.storage.layout import Header
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.writer import file_size

MAX_STATE_BYTES = 4 * 10**9
MAX_OUTPUT_BYTES = 10**13


def check_sizes(header: Header, settings: Settings, stored: Stored | None) -> None:
    if header.state_bytes > MAX_STATE_BYTES:
        raise InputError(
            f"the chains' state needs {size_text(header.state_bytes)}, past the limit of "
            f"{size_text(MAX_STATE_BYTES)}: use fewer --chains"
        )
    certain = settings.draws if settings.ess is None and settings.draws else 1
    needed = file_size(header, certain)
    advice = "use fewer --draws with a larger --thin"
    if needed > MAX_OUTPUT_BYTES:
        limit = size_text(MAX_OUTPUT_BYTES)
        raise InputError(
            f"the output needs {size_text(needed)}, past the limit of {limit}: {advice}"
        )
    if settings.output is None:
        free, where = psutil.virtual_memory().available, "memory"
        advice += ", or give an output file"
    else:
        folder = Path(settings.output).parent
        free, where = shutil.disk_usage(folder).free, f"the disk of {folder}"
    if needed > free and (stored is None or stored.capacity < certain):
        raise InputError(
            f"the output needs {size_text(needed)}; {where} has {size_text(free)} free: {advice}"
        )
