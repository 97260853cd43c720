"""Runs the steps of benchmarks.steps. This process holds no data, so it adds to no one's peak."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.processes import MB, run


class Runner:
    """Keeps logs and converted data in the folder `work`."""

    def __init__(self, work: Path, environment: Mapping[str, str] | None = None) -> None:
        self.work = work
        self.environment = environment
        self._converted: dict[Path, Path] = {}

    def step(self, name: str, python: str = sys.executable, **arguments: object) -> dict[str, Any]:
        """The step's figures, and its process's `peak_mb`."""
        result = self.work / "step.json"
        encoded = json.dumps(arguments, default=str)
        command = [python, "-m", "benchmarks.steps", name, encoded, str(result)]
        usage = run(command, self.work / f"{name}.log", self.environment)
        return json.loads(result.read_text()) | {"peak_mb": usage.peak_mb}

    def matrices(self, file: Path) -> Path:
        """The prefix of the file's saved matrices."""
        if file not in self._converted:
            prefix = self.work / f"matrices-{len(self._converted)}"
            self.step("convert", file=file, prefix=prefix)
            self._converted[file] = prefix
        return self._converted[file]

    def score(
        self,
        system: str,
        model: Path,
        data: Path,
        *,
        python: str = sys.executable,
        test_rows: int | None = None,
        latency_rows: int = 1000,
        psp: bool = False,
    ) -> dict[str, Any]:
        """Size, load time, accuracy, speed and memory of a model on the folder's test.txt."""
        size = _megabytes(model)
        figures = self.step(
            "score",
            python,
            system=system,
            model=model,
            prefix=self.matrices(data / "test.txt"),
            test_rows=test_rows,
            latency_rows=latency_rows,
            trained=self.matrices(data / "train.txt") if psp else None,
        )
        figures["score_peak_mb"] = figures.pop("peak_mb")
        return {"model_mb": size} | figures


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / MB
