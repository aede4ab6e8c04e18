#!/usr/bin/env bash
# launch/tpu.sh NAME ZONE --config=imagenet --workdir=SHARED_FOLDER [flags]
# Every worker needs upr with its tpu extra, and the same mounted folders for the data and the run.
# Set PYTHON to the workers' Python 3.14. The run outlives the connection, and each worker logs to ~/upr.log.
set -euo pipefail
name=${1:?usage: launch/tpu.sh NAME ZONE --config=... [flags]}
zone=${2:?usage: launch/tpu.sh NAME ZONE --config=... [flags]}
shift 2
command=(nohup env ${TFDS_DATA_DIR:+"TFDS_DATA_DIR=$TFDS_DATA_DIR"} "${PYTHON:-python3}" -m upr.main --coordinator=auto)
exec gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
  --command="$(printf '%q ' "${command[@]}" "$@") >>upr.log 2>&1 </dev/null &"
