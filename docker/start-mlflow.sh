#!/usr/bin/env bash
# Runs an MLflow server in the foreground, with its database and artifacts in MLFLOW_DIR.
set -euo pipefail

mkdir -p "${MLFLOW_DIR:=mlflow}"
folder=$(cd "$MLFLOW_DIR" && pwd)
export MLFLOW_DISABLE_TELEMETRY="${MLFLOW_DISABLE_TELEMETRY:-true}"
exec mlflow server \
  --host "${BIND_HOST:-127.0.0.1}" \
  --port "${MLFLOW_PORT:-5000}" \
  --workers 1 \
  --backend-store-uri "sqlite:///$folder/mlflow.db" \
  --artifacts-destination "$folder/artifacts"
