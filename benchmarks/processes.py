"""Running a command in a process of its own, and measuring its time and memory."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
MB = 1e6
Command = Sequence[str | Path]


class CommandFailed(RuntimeError):
    """Its message ends with the last lines that the command wrote."""

    def __init__(self, what: str, log: Path) -> None:
        tail = log.read_text(errors="replace").splitlines()[-30:]
        super().__init__("\n".join([f"{what}:", *tail]))


class Usage(NamedTuple):
    seconds: float
    peak_mb: float


def child_environment(**extra: str) -> dict[str, str]:
    """This environment, with bytecode caching on: without it every import is compiled again."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return kept | {"SPARK_LOCAL_IP": "127.0.0.1"} | extra


def start(
    command: Command, log: Path, environment: Mapping[str, str] | None = None, cwd: Path = ROOT
) -> subprocess.Popen[bytes]:
    """Start `command` with both its outputs going to `log`."""
    with open(log, "wb") as file:
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=environment or child_environment(),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
        )


def family(pid: int) -> list[psutil.Process]:
    """A process and all its descendants."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def stop(process: subprocess.Popen[bytes]) -> None:
    """Kill a process that is still running, and its descendants."""
    if process.poll() is None:
        for member in family(process.pid):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def run(command: Command, log: Path, environment: Mapping[str, str] | None = None) -> Usage:
    """Run to the end. The peak is that of the process and its descendants together."""
    began = time.perf_counter()
    process = start(command, log, environment)
    try:
        with MemoryWatch({"command": process.pid}) as watch:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
    finally:
        stop(process)
    if process.returncode:
        raise CommandFailed(f"{' '.join(map(str, command))} exited with {process.returncode}", log)
    own_peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / MB
    return Usage(seconds, max(own_peak, watch.total_mb))


def peak_mb(process: psutil.Process) -> float:
    """The kernel's high-water mark of resident memory on Linux, the present figure elsewhere."""
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024 / MB
    return process.memory_info().rss / MB


class MemoryWatch:
    """Samples the named processes and their descendants on a thread, while it is entered.

    `total_mb` is the largest sum seen. `peaks_mb` has the largest single process for each name
    and kind, under keys such as "driver python" and "worker 0 java".
    """

    def __init__(self, roots: Mapping[str, int], interval: float = 0.5) -> None:
        self.total_mb = 0.0
        self.peaks_mb: dict[str, float] = {}
        self._roots = roots
        self._interval = interval
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "MemoryWatch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        self._sample()
        while not self._done.wait(self._interval):
            self._sample()

    def _sample(self) -> None:
        total = 0.0
        for name, pid in self._roots.items():
            for process in family(pid):
                with suppress(psutil.Error):
                    total += process.memory_info().rss / MB
                    self._record(name, process)
        self.total_mb = max(self.total_mb, total)

    def _record(self, name: str, process: psutil.Process) -> None:
        for kind in ("python", "java"):
            if Path(process.exe()).name.lower().startswith(kind):
                key = f"{name} {kind}"
                self.peaks_mb[key] = max(self.peaks_mb.get(key, 0), peak_mb(process))
