import socket
import subprocess
import sys
import time
from pathlib import Path

import pyspark
import pytest

import plt_spark
from benchmarks.processes import child_environment, start, stop
from tests.samples import contents, topical_lines, write_parts


@pytest.fixture
def server(tmp_path):
    """The URL of a Spark Connect server in a process of its own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    conf = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    home, log = Path(pyspark.__file__).parent, tmp_path / "server.log"
    command = [home / "bin" / "spark-submit", "--master", "local[2]"]
    command += [word for key, value in conf.items() for word in ("--conf", f"{key}={value}")]
    command += [
        "--class",
        "org.apache.spark.sql.connect.service.SparkConnectServer",
        "spark-internal",
    ]
    environment = child_environment(SPARK_HOME=str(home), PYSPARK_PYTHON=sys.executable)
    process, deadline = start(command, log, environment, cwd=tmp_path), time.monotonic() + 300
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"sc://127.0.0.1:{port}"
    finally:
        stop(process)


@pytest.mark.spark
@pytest.mark.slow
def test_training_through_spark_connect(tmp_path, server):
    data = write_parts(tmp_path / "data", topical_lines())
    options = ["--input", data, "--validation", data, "--model", tmp_path / "m", "--master", server]
    command = [sys.executable, "-m", "plt_spark", "train", *options]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-4000:]
    local = plt_spark.train(data, tmp_path / "local", validation=data, engine="local")
    assert contents(tmp_path / "m") == contents(local)
    assert plt_spark.load(tmp_path / "m").info()["metrics"] == local.info()["metrics"]
