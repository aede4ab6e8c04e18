#!/usr/bin/env bash
# sbatch --array=0-7 launch/sweep.sh --sweep=table3 --workdir=SHARED_FOLDER [flags]
# Each task of the array takes its part of the runs, on one GPU. Submit it again to finish what a time limit cut short.
#SBATCH --job-name=upr-sweep
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail
# With gaps, some parts would be left out.
if ((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1 != SLURM_ARRAY_TASK_COUNT)); then
  echo "The array has gaps; give one range, such as --array=0-7." >&2
  exit 1
fi
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${PYTHON:-python}" -m upr.main sweep \
  --part=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN)) --parts="$SLURM_ARRAY_TASK_COUNT" "$@"
