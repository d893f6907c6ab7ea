"""Settings for all tests. They are made before NumPy loads, and pass to child processes."""

import os
import sys
from pathlib import Path

from hypothesis import settings

from mcmc_mpi.parallel.launcher import default_to_one_thread

default_to_one_thread()
sys.path.append(str(Path(__file__).parents[1] / "scripts"))  # They import each other by bare names.
os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
