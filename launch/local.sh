#!/usr/bin/env bash
# One machine, as several processes: launch/local.sh PROCESSES --config=... [flags]
# A single process already uses every device of a machine, so this is for trying a job of several hosts.
# On GPUs, process i gets the i-th of CUDA_VISIBLE_DEVICES, or GPU i if that is not set.
set -euo pipefail
processes=${1:?usage: launch/local.sh PROCESSES --config=... [flags]}
shift

IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES-$(seq -s, 0 $((processes - 1)))}"
pids=()
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
for ((process = 0; process < processes; process++)); do
  CUDA_VISIBLE_DEVICES=${gpus[process]-} "${PYTHON:-python}" -m upr.main \
    --coordinator="127.0.0.1:${PORT:-29500}" --processes="$processes" --process="$process" "$@" &
  pids+=($!)
done

status=0
for pid in "${pids[@]}"; do
  # A signal ends `wait` while the process is still saving.
  while wait "$pid" && code=0 || code=$?; kill -0 "$pid" 2>/dev/null; do :; done
  ((code == 0)) || status=$code
done
exit "$status"
