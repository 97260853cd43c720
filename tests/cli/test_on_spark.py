"""Commands that start a JVM of their own."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pyspark
import pytest

import plt_spark

ROOT = Path(__file__).parents[2]


def run(*command, folder):
    environment = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}
    environment |= {"PYSPARK_PYTHON": sys.executable, "SPARK_HOME": pyspark.__path__[0]}
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


@pytest.mark.spark
@pytest.mark.slow
def test_spark_submit_with_executors_in_their_own_processes(numeric, tmp_path):
    submit = [Path(pyspark.__path__[0], "bin/spark-submit"), "--master", "local-cluster[2,1,1024]"]
    submit += ["--conf", "spark.ui.enabled=false", "--conf", "spark.driver.host=127.0.0.1"]
    options = [f"--input={numeric}/train.txt", "--model=model", "--set=tree.max_leaves=8", "--json"]
    ran = run(*submit, ROOT / "jobs/train.py", *options, folder=tmp_path)
    summary = json.loads(next(line for line in ran.stdout.splitlines() if line.startswith("{")))
    local = plt_spark.load(numeric / "model").info()
    assert (summary["rows"], summary["weights"]) == (3000, local["weights"])
    assert plt_spark.load(tmp_path / "model").info()["tree_id"] == local["tree_id"]


@pytest.mark.spark
@pytest.mark.slow
def test_demo_runs_twice_inside_its_folder(tmp_path):
    demo = [sys.executable, "-m", "plt_spark", "demo"]
    first = run(*demo, folder=tmp_path)
    assert all(text in first.stdout for text in ("plt-spark-demo", "P@1", "predicted"))
    assert "start Spark" in first.stderr
    assert all(line[2] == line[5] == ":" for line in first.stderr.splitlines()), first.stderr
    second = json.loads(run(*demo, "--engine=local", "--json", folder=tmp_path).stdout)
    assert second["metrics"]["P@1"] > 0.6
    assert len(second["predictions"]) == 5
    assert [path.name for path in tmp_path.iterdir()] == ["plt-spark-demo"]
    with closing(sqlite3.connect(tmp_path / "plt-spark-demo/mlflow.db")) as database:
        assert database.execute("select status from runs").fetchall() == [("FINISHED",)] * 2


def test_demo_leaves_a_users_folder_alone(cli, tmp_path):
    (tmp_path / "train.txt").write_text("mine")
    assert cli("demo", "--output", tmp_path).refused("not the demo's")
    assert (tmp_path / "train.txt").read_text() == "mine"
