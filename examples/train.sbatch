#!/bin/bash
# A run that survives time limits and pre-emption:
#   sbatch examples/train.sbatch build/bin/kinema-vqvae train configs/vqvae/published.toml --out runs/bair
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# As `srun -K --cpus-per-task=N`: a rank that fails ends the step, even before the others have met it, and each has
# cores for its loader. Some versions of srun do not take that number from the job.
export SLURM_KILL_BAD_EXIT=1 SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

# Three minutes before the limit, SLURM sends SIGUSR1 to the ranks, which save and exit with status 138. On pre-emption
# it sends SIGTERM, to this script too, and puts the job back in the queue itself.
trap : TERM
srun "$@" --resume
status=$?
[ "$status" != 138 ] || exec scontrol requeue "$SLURM_JOB_ID"
exit "$status"
