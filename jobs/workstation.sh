#!/usr/bin/env bash
# jobs/workstation.sh model.py [options], from an environment that has mcmc_mpi.
# One rank a core ($RANKS changes that), at low priority. Ctrl-C saves; the same command resumes.
set -euo pipefail
cores=$(python -c 'import psutil; print(psutil.cpu_count(logical=False) or 1)')
exec nice mpiexec -n "${RANKS:-$cores}" python -m mcmc_mpi run "$@"
