#!/bin/bash
# sbatch jobs/requeue.sbatch model.py [options]; see one-node.sbatch for $LAUNCHER.
# Saves before each time limit, and goes back into the queue until the run is finished.
#SBATCH --job-name=mcmc
#SBATCH --ntasks=16
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# In an array, one task's number also stands for all the others, so pick this job's own line.
unset "${!SQUEUE_@}"  # A user's default filters could hide it.
own() { squeue -h -j "$SLURM_JOB_ID" -o "%A $1" | sed -n "s/^$SLURM_JOB_ID //p"; }
left=$(own %L | grep '^[0-9:-]*[1-9]')  # Not UNLIMITED, NOT_SET, INVALID or 0:00.

export SLURM_WAIT=30  # If a rank is killed, srun ends the others instead of waiting for them.
${LAUNCHER:-srun --mpi=pmi2} python -m mcmc_mpi run ${left:+--max-time "$left"} "$@"
status=$?
# scancel also ends a run with 75, and a cancelled job must stay cancelled.
if [ $status = 75 ] && [ "$(own %T)" = RUNNING ]; then
    scontrol requeue "$(own %i)"
fi
exit $status
