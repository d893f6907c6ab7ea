#!/bin/bash
# sbatch jobs/scaling.sbatch [options of scripts/paper.py], from the top of the checkout.
# Times runs on 1 to 8 ranks and draws the figures; see one-node.sbatch for $LAUNCHER.
#SBATCH --job-name=mcmc-scaling
#SBATCH --nodes=1
#SBATCH --ntasks=8
#SBATCH --time=01:00:00

python scripts/paper.py --launcher "${LAUNCHER:-srun --mpi=pmi2}" --output "scaling-$SLURM_JOB_ID" "$@"
