#!/bin/bash
# sbatch jobs/one-node.sbatch model.py [options], from an environment that has mcmc_mpi.
# $LAUNCHER must match the MPI library: srun --mpi=pmi2 (MPICH), srun --mpi=pmix (Open MPI), mpiexec.
#SBATCH --job-name=mcmc
#SBATCH --nodes=1
#SBATCH --ntasks=16
#SBATCH --time=01:00:00

export SLURM_WAIT=30  # If a rank is killed, srun ends the others instead of waiting for them.
${LAUNCHER:-srun --mpi=pmi2} python -m mcmc_mpi run --max-time "$(squeue -h -j "$SLURM_JOB_ID" -o %L)" "$@"
