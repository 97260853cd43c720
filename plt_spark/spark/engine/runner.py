"""The engine that runs each stage as a Spark job, and keeps its output in scratch files."""

from __future__ import annotations

import json
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from plt_spark.data.files.listing import is_local
from plt_spark.data.source import Source
from plt_spark.engine.cells import Cell
from plt_spark.engine.events import Advanced, Events, Fact
from plt_spark.engine.flow import Flow, StageOutput, batch_bytes
from plt_spark.engine.local import InMemory
from plt_spark.engine.prediction import Prediction
from plt_spark.model.store.folder import Folder, LocalFolder
from plt_spark.model.store.manifest import Part
from plt_spark.model.store.mapped import forget_layout
from plt_spark.model.store.reader import ModelReader
from plt_spark.model.store.tables import WEIGHTS_DDL
from plt_spark.model.stored import StoredModel
from plt_spark.runtime.warm_up import Rehearsal
from plt_spark.settings import Settings
from plt_spark.spark.engine.files import check_shared_folder, check_shared_input, send_kernels
from plt_spark.spark.engine.frames import Compiler
from plt_spark.spark.engine.messages import fetch_bytes, sendable
from plt_spark.spark.engine.shipping import share_model
from plt_spark.spark.engine.stages import InParquet, OnDisk
from plt_spark.spark.engine.transport import Ref, ToFile, ToRows, cells_in, from_payload
from plt_spark.spark.io.batches import SparkInput, open_input
from plt_spark.spark.io.hadoop import HadoopFolder
from plt_spark.spark.io.output import fetch_predictions, write_predictions
from plt_spark.spark.io.prediction import predict_in_order
from plt_spark.spark.session import application_id, context_of, open_session, runs_here, spark_job

_DONE = "done"


@contextmanager
def open_spark_engine(
    events: Events, spark: SparkSession | None, master: str | None, threads: int | None, cores: int
) -> Iterator[SparkEngine]:
    shared: list[StoredModel] = []
    try:
        if spark is not None:
            yield SparkEngine(spark, events, cores, shared)
            return
        with open_session(master, threads, events) as session:
            yield SparkEngine(session, events, cores, shared)
    finally:
        for model in shared:
            forget_layout(model.manifest)


class SparkEngine:
    resumable = True
    task_threads = 1

    def __init__(
        self,
        spark: SparkSession,
        events: Events,
        cores: int,
        shared: list[StoredModel],
        scratch: Folder | None = None,
    ) -> None:
        self.spark = spark
        self._events, self._cores, self._shared, self._scratch = events, cores, shared, scratch
        self._finished: dict[str, dict] = {}
        if scratch is None:
            events(Fact("spark.application_id", application_id(spark)))
            events(Fact("spark.version", spark.version))
        for text in scratch.read_notes(_DONE) if scratch else []:
            with suppress(ValueError):
                self._finished |= json.loads(text)

    @property
    def slots(self) -> int:
        context = context_of(self.spark)
        return max(context.defaultParallelism if context else 0, self._cores)

    def folder(self, location: str) -> Folder:
        return LocalFolder(location) if is_local(location) else HadoopFolder(self.spark, location)

    def with_scratch(self, scratch: Folder) -> SparkEngine:
        if isinstance(scratch, LocalFolder):
            check_shared_folder(self.spark, scratch.path, "the model, or the scratch setting,")
        return SparkEngine(self.spark, self._events, self._cores, self._shared, scratch)

    def open(self, source: Source, settings: Settings) -> SparkInput:
        check_shared_input(self.spark, source, settings.input)
        size = batch_bytes(settings)
        return open_input(self.spark, source, settings.input, True, size, self.slots)

    def keep(self, flow: Flow, name: str, reusable: bool = True) -> StageOutput:
        """With no scratch folder, the output comes to the driver."""
        scratch = self._scratch
        if scratch is None:
            with spark_job(self.spark, name):
                frame = Compiler(self.spark, self.slots).compile(flow, ToRows()).frame
                rows = fetch_bytes(frame, "payload", streamed=False)
                return InMemory([from_payload(payload) for _, payload in rows])
        if reusable and name in self._finished:
            self._events(Fact("reused_stage", name))
            return self._stage(scratch, self._finished[name])
        with spark_job(self.spark, name):
            state = self._run(scratch, flow, name)
        if reusable:
            scratch.add_note(_DONE, json.dumps({name: state}))
        return self._stage(scratch, state)

    def finished_earlier(self, name: str) -> bool:
        return name in self._finished

    def tasks_can_write(self, folder: Folder) -> bool:
        if not isinstance(folder, LocalFolder):
            return False
        scratch = self._scratch  # tasks use it, so they reach a folder that it lies in
        inside = isinstance(scratch, LocalFolder) and folder.path in scratch.path.parents
        return inside or runs_here(self.spark)

    def write_parts(
        self, stage: StageOutput, to_table: Callable[[Cell], pa.Table], folder: Folder, name: str
    ) -> list[Part]:
        if not isinstance(folder, HadoopFolder) or not isinstance(stage, InParquet):
            return [
                p for c in stage.cells("weights") for p in folder.write_table(name, to_table(c))
            ]

        def rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (batch for c in cells_in(batches) for batch in to_table(c).to_batches(65536))

        weights = stage.frame("weights").mapInArrow(sendable(self.spark, rows), WEIGHTS_DDL)
        sent = sum(int(c.arrays["count"]) for c in stage.cells("written"))
        return folder.write_frame(name, weights, sent)

    def send_kernels(self, rehearse: Rehearsal) -> None:
        send_kernels(self.spark, rehearse)

    def share(self, model: StoredModel) -> Callable[[], StoredModel]:
        shared = share_model(self.spark, model)
        self._shared.append(model)
        return shared

    def share_files(self, model: StoredModel) -> Callable[[], ModelReader]:
        return share_model(self.spark, model).reader

    def predict(self, prediction: Prediction) -> Generator[pa.RecordBatch, None, None]:
        with predict_in_order(self.spark, prediction, self.share, self._events) as (frame, _):
            yield from fetch_predictions(frame)

    def save_predictions(self, prediction: Prediction, output: str, overwrite: bool) -> None:
        predicted = predict_in_order(self.spark, prediction, self.share, self._events)
        write_predictions(self.spark, predicted, output, overwrite)

    def _run(self, scratch: Folder, flow: Flow, name: str) -> dict:
        """Run a stage into a folder of this attempt's own, and describe what it kept."""
        compiler, folder = Compiler(self.spark, self.slots), f"{name}-{uuid.uuid4().hex[:8]}"
        if isinstance(scratch, HadoopFolder):
            self._events(Advanced(name, 0, None))
            context = context_of(self.spark)
            sent = context.accumulator(0) if context else None
            rows = compiler.compile(flow, ToRows(sent=sent)).frame
            InParquet(self.spark, scratch, folder).write(rows, sent)
            return {"folder": folder}
        path = Path(scratch.location, folder)
        path.mkdir(parents=True)
        frame, tasks = compiler.compile(flow, ToFile(path))
        with self._watch(path, name, tasks):
            listed = frame.collect()
        return {
            "folder": folder,
            "refs": [r for row in listed for r in json.loads(bytes(row.payload))],
        }

    def _stage(self, scratch: Folder, state: dict) -> StageOutput:
        if isinstance(scratch, HadoopFolder):
            return InParquet(self.spark, scratch, state["folder"])
        return OnDisk(Path(scratch.location, state["folder"]), [Ref(*r) for r in state["refs"]])

    @contextmanager
    def _watch(self, folder: Path, name: str, tasks: int | None) -> Iterator[None]:
        """Report progress by the files that tasks have finished."""
        over = threading.Event()

        def report() -> None:
            while not over.wait(0.5):
                with suppress(OSError):
                    self._events(Advanced(name, len(list(folder.glob("*.cells"))), tasks))

        self._events(Advanced(name, 0, tasks))
        watcher = threading.Thread(target=report, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
