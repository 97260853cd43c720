import json

import psutil
import pytest

from benchmarks import event_log
from benchmarks.cluster import standalone_cluster
from benchmarks.processes import CommandFailed, family
from benchmarks.scale import watch_job

JOB = """
import time
from pyspark.sql import SparkSession

def hold_memory(batches):
    held = b"x" * 300_000_000
    time.sleep(1.5)
    yield from batches

spark = SparkSession.builder.getOrCreate()
spark.sparkContext.setJobDescription("hold memory")
assert spark.range(0, 10, 1, 2).mapInArrow(hold_memory, "id long").count() == 10
spark.stop()
"""


@pytest.mark.spark
@pytest.mark.slow
def test_a_job_runs_on_the_cluster_and_is_measured(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(JOB)
    with standalone_cluster(tmp_path, memory="600m") as cluster:
        figures = watch_job(cluster, script, [], {})
        started = [process for worker in cluster.workers for process in family(worker.pid)]
    assert figures["worker_python_mb"] > 300 > figures["driver_python_mb"] > 0
    assert figures["stages"][0]["description"] == "hold memory"
    assert figures["stages"][0]["tasks"] == 2
    assert figures["shuffle_mb"] > 0
    assert len(started) >= 2
    alive = psutil.wait_procs(started, timeout=10)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_master_that_cannot_start_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "no-java"))
    with pytest.raises(CommandFailed, match="no-java/bin/java"), standalone_cluster(tmp_path):
        pass


def stage(number, **properties):
    info = {"Stage ID": number, "Stage Name": "collect"}
    return {"Event": "SparkListenerStageSubmitted", "Stage Info": info, "Properties": properties}


def task(number, begin, end, shuffled=0):
    return {
        "Event": "SparkListenerTaskEnd",
        "Stage ID": number,
        "Task Info": {"Launch Time": 1000 * begin, "Finish Time": 1000 * end},
        "Task Metrics": {"Shuffle Write Metrics": {"Shuffle Bytes Written": shuffled}},
    }


def test_the_critical_path_is_longest_tasks_plus_driver_time(tmp_path):
    events = [
        {"Event": "SparkListenerApplicationStart", "Timestamp": 100_000},
        {"Event": "SparkListenerJobStart"},
        stage(0, **{"spark.job.description": "read"}),
        task(0, 103, 104, 1_000_000),
        task(0, 102, 108, 500_000),
        task(0, 104, 109),
        stage(1),
        task(1, 110, 113),
        {"Event": "SparkListenerApplicationEnd", "Timestamp": 114_000},
    ]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, events)))
    summary = event_log.summarise(tmp_path / "log")
    assert [stage["description"] for stage in summary.pop("stages")] == ["read", "collect"]
    assert summary == {
        "application_seconds": 14,
        "task_seconds": 1 + 6 + 5 + 3,
        "driver_seconds": 2 + 1 + 1,
        "critical_path_seconds": 4 + 6 + 3,
        "parallelism": 15 / 13,
        "jobs": 1,
        "shuffle_mb": 1.5,
    }
