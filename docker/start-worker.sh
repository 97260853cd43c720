#!/usr/bin/env bash
# Runs a Spark standalone worker in the foreground. docs/docker.md lists the variables.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/spark-home.sh"

exec "$SPARK_HOME/bin/spark-class" org.apache.spark.deploy.worker.Worker \
  --cores "${SPARK_WORKER_CORES:-1}" \
  --memory "${SPARK_WORKER_MEMORY:-2g}" \
  --work-dir "${SPARK_WORKER_DIR:-$(mktemp -d)}" \
  --webui-port "${SPARK_WORKER_WEBUI_PORT:-0}" \
  "${SPARK_MASTER_URL:-spark://127.0.0.1:7077}"
