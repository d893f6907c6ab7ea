"""`python -m mcmc_mpi`."""

import sys

from mcmc_mpi.cli.main import main

sys.exit(main())
