#!/usr/bin/env bash
# launch/tpu.sh NAME ZONE --config=imagenet --workdir=SHARED_FOLDER [flags]
# Every worker needs upr with its tpu extra, and the same mounted folders for the data and the run.
set -euo pipefail
name=${1:?usage: launch/tpu.sh NAME ZONE --config=... [flags]}
zone=${2:?usage: launch/tpu.sh NAME ZONE --config=... [flags]}
shift 2
exec gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
  --command="$(printf '%q ' "${PYTHON:-python3}" -m upr.main --coordinator=auto "$@")"
