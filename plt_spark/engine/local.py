"""The engine that runs tasks on a thread pool and keeps cells in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import cast

import pyarrow as pa

from plt_spark.data.files.destination import whole_file
from plt_spark.data.files.listing import is_local
from plt_spark.data.source import Pieces, Source
from plt_spark.engine.cells import Cell, release_memory
from plt_spark.engine.events import Advanced, Events
from plt_spark.engine.flow import (
    Flow,
    Input,
    Joined,
    StageOutput,
    Stored,
    apply,
    batch_bytes,
    pack_all,
)
from plt_spark.engine.prediction import Prediction, write_parquet
from plt_spark.errors import SettingsError
from plt_spark.model.store.folder import Folder, LocalFolder
from plt_spark.model.store.manifest import Part
from plt_spark.model.store.reader import ModelReader
from plt_spark.model.stored import StoredModel
from plt_spark.runtime.cores import available_cores
from plt_spark.runtime.warm_up import Rehearsal
from plt_spark.settings import Settings

Task = Callable[[], Iterable[Cell]]


class InMemory:
    def __init__(self, cells: list[Cell]) -> None:
        self._cells = cells

    def cells(self, kind: str) -> Iterator[Cell]:
        return (item for item in self._cells if item.kind == kind)

    def drop(self, *kinds: str) -> None:
        self._cells = [item for item in self._cells if kinds and item.kind not in kinds]


class LocalEngine:
    resumable = False

    def __init__(self, events: Events, threads: int | None = None) -> None:
        self._events = events
        self.slots = self.task_threads = threads or available_cores()

    def folder(self, location: str) -> Folder:
        if not is_local(location):
            raise SettingsError(f"the local engine cannot reach {location}; use the spark engine")
        return LocalFolder(location)

    def with_scratch(self, scratch: Folder) -> LocalEngine:
        return self

    def open(self, source: Source, settings: Settings) -> Pieces:
        size = batch_bytes(settings)
        return source.open(settings.input, need_labels=True, piece_bytes=size, slots=self.slots)

    def keep(self, flow: Flow, name: str, reusable: bool = True) -> StageOutput:
        return InMemory(self._run(flow, name))

    def finished_earlier(self, name: str) -> bool:
        return False

    def tasks_can_write(self, folder: Folder) -> bool:
        return True

    def write_parts(
        self, stage: StageOutput, to_table: Callable[[Cell], pa.Table], folder: Folder, name: str
    ) -> list[Part]:
        return [p for c in stage.cells("weights") for p in folder.write_table(name, to_table(c))]

    def send_kernels(self, rehearse: Rehearsal) -> None:
        pass

    def share(self, model: StoredModel) -> Callable[[], StoredModel]:
        model.load_weights()
        return lambda: model

    def share_files(self, model: StoredModel) -> Callable[[], ModelReader]:
        return lambda: model.reader

    def predict(self, prediction: Prediction) -> Generator[pa.RecordBatch, None, None]:
        return prediction.stream(prediction.answer, self._events)

    def save_predictions(self, prediction: Prediction, output: str, overwrite: bool) -> None:
        with whole_file(output, overwrite) as file:
            write_parquet(self.predict(prediction), file)

    def _run(self, flow: Flow, name: str) -> list[Cell]:
        tasks = self._tasks(flow, name)
        output: list[Cell] = []
        with ThreadPoolExecutor(self.slots) as pool:
            try:
                results = pool.map(lambda task: list(apply(flow.steps, task())), tasks)
                for done, cells in enumerate(results, 1):
                    output += cells
                    self._events(Advanced(name, done, len(tasks)))
            finally:
                pool.shutdown(cancel_futures=True)
        release_memory()
        return output

    def _tasks(self, flow: Flow, name: str) -> list[Task]:
        origin = flow.origin
        if isinstance(origin, Stored):
            return [partial(list, [item]) for item in origin.stage.cells(origin.kind)]
        if isinstance(origin, Input):
            pieces = cast(Pieces, origin.rows).pieces
            return [partial(pack_all, origin.pack, piece.read()) for piece in pieces]
        if isinstance(origin, Joined):
            return [task for each in origin.inputs for task in self._tasks(Flow(each), name)]
        groups: dict[int, list[Cell]] = defaultdict(list)
        for source in origin.flows:
            for item in self._run(source, name):
                groups[item.key].append(item)
        for cells in groups.values() if origin.streamed else ():
            cells.sort(key=lambda item: item.part)
        return [partial(_consume, origin.task, key, groups) for key in sorted(groups)]


def _consume(
    task: Callable[..., Iterable[Cell]], key: int, groups: dict[int, list[Cell]]
) -> Iterable[Cell]:
    return task(key, groups.pop(key))
