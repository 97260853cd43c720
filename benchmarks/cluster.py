"""A Spark standalone cluster on 127.0.0.1, started through the scripts that the image runs."""

import http.client
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.processes import ROOT, CommandFailed, child_environment, family, start, stop

_HOST = "127.0.0.1"
_SCRIPTS = ROOT / "docker"
_START_SECONDS = 180


@dataclass
class Cluster:
    """A running cluster. Everything started through it ends when the cluster does."""

    url: str
    folder: Path
    environment: dict[str, str]
    _cleanup: ExitStack
    workers: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def submit(
        self, script: str | Path, *arguments: str | Path, log: Path, conf: Mapping[str, str] = {}
    ) -> subprocess.Popen[bytes]:
        """Start spark-submit in the cluster's folder, with both its outputs going to `log`."""
        settings = {"spark.ui.enabled": "false", "spark.driver.host": _HOST, **conf}
        options = [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
        return self._start("submit.sh", log, *options, Path(script).resolve(), *arguments)

    def executors(self) -> list[psutil.Process]:
        """The executor JVMs that this cluster's workers run now."""
        found = []
        for process in (member for worker in self.workers for member in family(worker.pid)):
            with suppress(psutil.Error):
                if any(word.endswith("ExecutorBackend") for word in process.cmdline()):
                    found.append(process)
        return found

    def _start(
        self, script: str, log: Path, *arguments: str | Path, **variables: str
    ) -> subprocess.Popen[bytes]:
        command = [_SCRIPTS / script, *arguments]
        process = start(command, log, self.environment | variables, cwd=self.folder)
        self._cleanup.callback(stop, process)
        return process


@contextmanager
def standalone_cluster(
    folder: Path, workers: int = 2, cores: int = 1, memory: str = "2g"
) -> Iterator[Cluster]:
    """Run a master and `workers` workers on free ports, with their logs and files in `folder`.

    Each worker offers `cores` cores and one executor with a heap of `memory`.
    """
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    port, page_port = _free_ports(2)
    url = f"spark://{_HOST}:{port}"
    environment = child_environment(
        PYSPARK_PYTHON=sys.executable,
        SPARK_MASTER_URL=url,
        SPARK_MASTER_PORT=str(port),
        SPARK_MASTER_WEBUI_PORT=str(page_port),
        SPARK_WORKER_CORES=str(cores),
        SPARK_WORKER_MEMORY=memory,
        SPARK_LOCAL_DIRS=str(folder / "local"),
        SPARK_DAEMON_JAVA_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    )
    with ExitStack() as cleanup:
        cluster = Cluster(url, folder, environment, cleanup)
        log = folder / "master.log"
        daemons = {log: cluster._start("start-master.sh", log)}
        _await_workers(page_port, 0, daemons)
        for home in (folder / f"worker-{number}" for number in range(workers)):
            log = home.with_suffix(".log")
            daemons[log] = cluster._start("start-worker.sh", log, SPARK_WORKER_DIR=str(home))
            cluster.workers.append(daemons[log])
        _await_workers(page_port, workers, daemons)
        yield cluster


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((_HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


def _await_workers(port: int, count: int, daemons: Mapping[Path, subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while _live_workers(port) != count:
        for log, daemon in daemons.items():
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise CommandFailed(f"the cluster did not start; {log} ends with", log)
        time.sleep(0.2)


def _live_workers(port: int) -> int | None:
    """How many workers the master knows, or None while it is not ready."""
    connection = http.client.HTTPConnection(_HOST, port, timeout=10)
    try:
        connection.request("GET", "/json/")
        state = json.load(connection.getresponse())
    except (OSError, ValueError, http.client.HTTPException):
        return None
    finally:
        connection.close()
    return state["aliveworkers"] if state["status"] == "ALIVE" else None
