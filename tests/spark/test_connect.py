import socket
import subprocess
import sys

import pytest

import plt_spark
from tests.samples import contents, topical_lines, write_parts

CLIENT = """
import sys
from pyspark.sql import SparkSession
import plt_spark

data, model, port = sys.argv[1:]
spark = (
    SparkSession.builder.remote("local[2]")
    .config("spark.connect.grpc.binding.address", "127.0.0.1")
    .config("spark.connect.grpc.binding.port", port)
    .config("spark.ui.enabled", "false")
    .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1")
    .getOrCreate()
)
assert "connect" in type(spark).__module__
plt_spark.train(data, model, {"tree.max_leaves": 10}, validation=data)
assert spark.range(3).count() == 3
spark.stop()
"""


@pytest.mark.spark
@pytest.mark.slow
def test_training_through_spark_connect(tmp_path):
    data = write_parts(tmp_path / "data", topical_lines())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [sys.executable, "-c", CLIENT, data, tmp_path / "m", port]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stderr[-4000:]
    settings = {"tree.max_leaves": 10}
    local = plt_spark.train(data, tmp_path / "local", settings, validation=data, engine="local")
    assert contents(tmp_path / "m") == contents(local)
    assert plt_spark.load(tmp_path / "m").info()["metrics"] == local.info()["metrics"]
