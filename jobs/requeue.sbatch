#!/bin/bash
# sbatch jobs/requeue.sbatch model.py [options]; see one-node.sbatch for $LAUNCHER.
# Saves before each time limit, and goes back into the queue until the run is finished.
#SBATCH --job-name=mcmc
#SBATCH --ntasks=16
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

export SLURM_WAIT=30  # If a rank is killed, srun ends the others instead of waiting for them.
${LAUNCHER:-srun --mpi=pmi2} python -m mcmc_mpi run --max-time "$(squeue -h -j "$SLURM_JOB_ID" -o %L)" "$@"
status=$?
# scancel also ends a run with 75, and a cancelled job must stay cancelled.
if [ $status = 75 ] && [ "$(squeue -h -j "$SLURM_JOB_ID" -o %T)" = RUNNING ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
