#!/usr/bin/env bash
# sbatch --nodes=2 launch/slurm.sh --config=imagenet --workdir=SHARED_FOLDER [flags]
# One task for each GPU. Two minutes before the time limit the run saves and stops; submit it again to go on.
#SBATCH --job-name=upr
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${PYTHON:-python}" -m upr.main --coordinator=auto "$@"
