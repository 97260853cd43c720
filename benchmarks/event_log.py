"""What a Spark event log says about a run: its work, and how well that would spread."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# One plain file, which `summarise` can read.
CONF = {
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
}


def summarise(path: Path) -> dict[str, Any]:
    """Totals and a row for each stage that ran.

    Driver time is the application's time during which no task ran. The critical path is driver
    time plus the longest task of every stage: the run's length with unlimited cores.
    """
    events = defaultdict(list)
    with open(path, encoding="utf-8") as file:
        for event in map(json.loads, file):
            events[event["Event"].removeprefix("SparkListener")].append(event)
    stages = _stages(events["StageSubmitted"], events["TaskEnd"])
    elapsed = events["ApplicationEnd"][0]["Timestamp"] - events["ApplicationStart"][0]["Timestamp"]
    driver = (elapsed - _covered(map(_span, events["TaskEnd"]))) / 1000
    work = sum(stage["task_seconds"] for stage in stages)
    critical_path = driver + sum(stage["longest_seconds"] for stage in stages)
    return {
        "application_seconds": elapsed / 1000,
        "task_seconds": work,
        "driver_seconds": driver,
        "critical_path_seconds": critical_path,
        "parallelism": work / critical_path,
        "jobs": len(events["JobStart"]),
        "shuffle_mb": sum(stage["shuffle_mb"] for stage in stages),
        "stages": stages,
    }


def _stages(submissions: list[dict], task_ends: list[dict]) -> list[dict[str, Any]]:
    names = {}
    for event in submissions:
        stage = event["Stage Info"]
        description = (event.get("Properties") or {}).get("spark.job.description")
        names[stage["Stage ID"]] = description or stage["Stage Name"]
    tasks = defaultdict(list)
    for event in task_ends:
        tasks[event["Stage ID"]].append(event)
    return [_stage(number, names[number], tasks[number]) for number in sorted(tasks)]


def _stage(number: int, description: str, tasks: list[dict]) -> dict[str, Any]:
    seconds = [(end - begin) / 1000 for begin, end in map(_span, tasks)]
    writes = [task.get("Task Metrics", {}).get("Shuffle Write Metrics", {}) for task in tasks]
    return {
        "stage": number,
        "description": description,
        "tasks": len(tasks),
        "task_seconds": sum(seconds),
        "longest_seconds": max(seconds),
        "shuffle_mb": sum(write.get("Shuffle Bytes Written", 0) for write in writes) / 1e6,
    }


def _span(task_end: dict) -> tuple[int, int]:
    return task_end["Task Info"]["Launch Time"], task_end["Task Info"]["Finish Time"]


def _covered(spans: Iterable[tuple[int, int]]) -> int:
    """The length of the union of the spans."""
    total = reached = 0
    for begin, end in sorted(spans):
        total += max(end - max(begin, reached), 0)
        reached = max(reached, end)
    return total
