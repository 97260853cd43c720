#!/usr/bin/env bash
# Runs a Spark standalone master in the foreground. docs/docker.md lists the variables.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/spark-home.sh"

export SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false ${SPARK_MASTER_OPTS:-}"
exec "$SPARK_HOME/bin/spark-class" org.apache.spark.deploy.master.Master \
  --host "$SPARK_LOCAL_IP" \
  --port "${SPARK_MASTER_PORT:-7077}" \
  --webui-port "${SPARK_MASTER_WEBUI_PORT:-8080}"
