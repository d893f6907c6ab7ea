#!/bin/bash
# sbatch jobs/many-nodes.sbatch model.py [options]; see one-node.sbatch for $LAUNCHER.
# The chains are a fixed number, four a rank, so that the run can resume on another allocation.
#SBATCH --job-name=mcmc
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=32
#SBATCH --time=04:00:00

# In an array, one task's number also stands for all the others, so pick this job's own line.
unset "${!SQUEUE_@}"  # A user's default filters could hide it.
own() { squeue -h -j "$SLURM_JOB_ID" -o "%A $1" | sed -n "s/^$SLURM_JOB_ID //p"; }
left=$(own %L | grep '^[0-9:-]*[1-9]')  # Not UNLIMITED, NOT_SET, INVALID or 0:00.

export SLURM_WAIT=30  # If a rank is killed, srun ends the others instead of waiting for them.
${LAUNCHER:-srun --mpi=pmi2} python -m mcmc_mpi run --chains 512 ${left:+--max-time "$left"} "$@"
