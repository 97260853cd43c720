"""Train on a standalone cluster on this machine, and measure memory, work and critical path.

The data folder holds train.txt and test.txt, as `plt-spark dataset synthetic` writes them.
Results are printed as Markdown, and saved under the folder's name, replacing an earlier entry.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import event_log, results
from benchmarks.cluster import Cluster, standalone_cluster
from benchmarks.compare import data_folder, positive, warm_up
from benchmarks.processes import ROOT, CommandFailed, MemoryWatch
from benchmarks.runner import Runner

TOTALS = {
    "train_seconds": "Whole spark-submit command, s",
    "task_seconds": "Total task time, s",
    "driver_seconds": "Driver time (no task running), s",
    "critical_path_seconds": "Critical path, s",
    "parallelism": "Task time ÷ critical path",
    "jobs": "Spark jobs",
    "shuffle_mb": "Shuffle written, MB",
    "driver_python_mb": "Peak of the driver's Python, MB",
    "worker_python_mb": "Peak of any worker's Python, MB",
    "worker_java_mb": "Peak of any executor's JVM, MB",
    "model_mb": "Model on disk, MB",
    "load_seconds": "Model load, s",
    "first_answer_seconds": "First answer after loading, s",
    "score_peak_mb": "Peak while scoring, MB",
    "P@1": "P@1, %",
    "batch_us": "Exact top 5 on one thread, µs a row",
}
STAGE_COLUMNS = ["Stage", "Job", "Tasks", "Task time, s", "Longest task, s", "Shuffle, MB"]


def watch_job(
    cluster: Cluster, script: Path, arguments: list[str], conf: dict[str, str]
) -> dict[str, Any]:
    """Submit `script`, and return its time, its processes' peaks and its event log's summary."""
    events = Path(tempfile.mkdtemp(prefix="events-", dir=cluster.folder))
    log = cluster.folder / "driver.log"
    conf = event_log.CONF | {"spark.eventLog.dir": events.as_uri()} | conf
    began = time.perf_counter()
    driver = cluster.submit(script, *arguments, log=log, conf=conf)
    workers = {f"worker {number}": worker.pid for number, worker in enumerate(cluster.workers)}
    with MemoryWatch({"driver": driver.pid} | workers) as watch:
        if driver.wait():
            raise CommandFailed(f"{script.name} exited with {driver.returncode}", log)
        seconds = time.perf_counter() - began
    peaks = watch.peaks_mb
    return {
        "train_seconds": seconds,
        "driver_python_mb": peaks.get("driver python"),
        "worker_python_mb": max(peaks.get(f"{name} python", 0.0) for name in workers),
        "worker_java_mb": max(peaks.get(f"{name} java", 0.0) for name in workers),
        "peaks_mb": peaks,
    } | event_log.summarise(next(events.glob("app-*")))


def measure(runner: Runner, options: argparse.Namespace) -> dict[str, Any]:
    model, keys = runner.work / "model", ["runs", options.name or options.data.name]
    arguments = [f"--input={options.data / 'train.txt'}", f"--model={model}"]
    arguments += [f"--set={setting}" for setting in options.set]
    warm_up(runner)
    with standalone_cluster(runner.work / "cluster", options.workers, 1, options.heap) as cluster:
        print(f"training; the log is {cluster.folder / 'driver.log'}", file=sys.stderr)
        entry = watch_job(cluster, ROOT / "jobs" / "train.py", arguments, dict(options.conf))
    entry |= {"settings": options.set, "workers": options.workers, "heap": options.heap}
    results.save(options.results, keys, entry)  # a long run's figures survive a failure below
    scored = runner.score("plt-spark", model, options.data, test_rows=options.test_rows)
    entry |= scored | scored["searches"]["exact"]
    results.save(options.results, keys, entry)
    return entry


def totals_table(runs: dict[str, dict[str, Any]]) -> str:
    rows = ([title, *(run.get(key) for run in runs.values())] for key, title in TOTALS.items())
    return results.table(["Figure", *runs], rows)


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return key, value


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    add = parser.add_argument
    add("data", type=data_folder, help="a data folder")
    add("--results", type=Path, default=Path("build/scale.json"), help="default: %(default)s")
    add("--name", help="the entry's name (default: the folder's)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a training setting")
    add("--conf", action="append", default=[], type=_assignment, help="a Spark KEY=VALUE")
    add("--workers", type=positive, default=2, help="workers of one core each (default: 2)")
    add("--heap", default="2g", help="each executor's heap (default: 2g)")
    add("--test-rows", type=positive, default=5000, help="rows to score (default: 5000)")
    add("--keep", type=Path, help="a new folder that keeps the model, logs and event log")
    options = parser.parse_args(arguments)
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    with tempfile.TemporaryDirectory(prefix="plt-scale-") as temporary:
        work = (options.keep or Path(temporary)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        entry = measure(Runner(work), options)
    print(results.table(STAGE_COLUMNS, (list(stage.values()) for stage in entry["stages"])))
    print(f"\n{totals_table(results.load(options.results)['runs'])}")


if __name__ == "__main__":
    main()
