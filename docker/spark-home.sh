# shellcheck shell=bash
# Sourced by the other scripts: points Spark at the pyspark package of PYSPARK_PYTHON.
export PYSPARK_PYTHON="${PYSPARK_PYTHON:-python3}"
SPARK_HOME=$("$PYSPARK_PYTHON" -c '
import importlib.util, sys
spec = importlib.util.find_spec("pyspark")
print(spec.submodule_search_locations[0]) if spec else sys.exit(f"{sys.executable} has no pyspark")
')
export SPARK_HOME
export SPARK_LOCAL_IP="${SPARK_LOCAL_IP:-${BIND_HOST:-127.0.0.1}}"
export SPARK_DAEMON_MEMORY="${SPARK_DAEMON_MEMORY:-512m}"
