#!/bin/bash
# sbatch jobs/one-node.sbatch model.py [options], from an environment that has mcmc_mpi.
# $LAUNCHER must match the MPI library: srun --mpi=pmi2 (MPICH), srun --mpi=pmix (Open MPI), mpiexec.
#SBATCH --job-name=mcmc
#SBATCH --nodes=1
#SBATCH --ntasks=16
#SBATCH --time=01:00:00

# In an array, one task's number also stands for all the others, so pick this job's own line.
unset "${!SQUEUE_@}"  # A user's default filters could hide it.
own() { squeue -h -j "$SLURM_JOB_ID" -o "%A $1" | sed -n "s/^$SLURM_JOB_ID //p"; }
left=$(own %L | grep '^[0-9:-]*[1-9]')  # Not UNLIMITED, NOT_SET, INVALID or 0:00.

export SLURM_WAIT=30  # If a rank is killed, srun ends the others instead of waiting for them.
${LAUNCHER:-srun --mpi=pmi2} python -m mcmc_mpi run ${left:+--max-time "$left"} "$@"
