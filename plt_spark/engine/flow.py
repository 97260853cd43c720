"""What a stage is made of, and what an engine must do to run one."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from plt_spark.data.reports import ReadReport, SkippedRow, check_reports
from plt_spark.data.rows import Rows
from plt_spark.data.schema import Schema
from plt_spark.data.source import Source
from plt_spark.engine.cells import Cell, text_cell
from plt_spark.engine.prediction import Prediction
from plt_spark.model.store.folder import Folder
from plt_spark.model.store.manifest import Part
from plt_spark.model.store.reader import ModelReader
from plt_spark.model.stored import StoredModel
from plt_spark.runtime.warm_up import Rehearsal
from plt_spark.settings import Settings

Step = Callable[[Cell], Iterable[Cell]]
GroupTask = Callable[[int, list[Cell]], Iterable[Cell]]
Addressed = TypeVar("Addressed", bound=Any)


class OpenInput(Protocol):
    """Rows as one engine's tasks will read them."""

    @property
    def schema(self) -> Schema: ...


@dataclass(frozen=True, eq=False)
class Input:
    """Rows, each batch of which `pack` turns into cells."""

    rows: OpenInput
    pack: Callable[[Rows], Iterable[Cell]]


@dataclass(frozen=True, eq=False)
class Joined:
    """Several inputs that one stage reads."""

    inputs: Sequence[Input]


@dataclass(frozen=True, eq=False)
class Groups:
    """The cells of `flows`, shuffled by their key in range(count) and passed to `task`.

    It gets a list. If `streamed`, it gets a sequence in the order of the cells' parts, which an
    engine may read from disk at each access, so that the task holds only one cell at a time.
    """

    flows: Sequence[Flow]
    count: int
    task: Callable[[int, Any], Iterable[Cell]]
    streamed: bool = False


@dataclass(frozen=True, eq=False)
class Stored:
    """The cells of one kind that an earlier stage kept."""

    stage: StageOutput
    kind: str


@dataclass(frozen=True, eq=False)
class Flow:
    """Cells from an origin, through steps that run in the same task. Nothing runs until kept."""

    origin: Input | Joined | Groups | Stored
    steps: tuple[Step, ...] = ()

    def map(self, step: Step) -> Flow:
        return replace(self, steps=(*self.steps, step))


@dataclass(frozen=True, eq=False)
class Readdress:
    """A step that gives a cell out again under other keys and parts.

    As it never looks at the arrays, an engine may instead let several tasks read one stored cell.
    """

    addresses: Callable[[int, int], Iterable[tuple[int, int]]]

    def __call__(self, item: Addressed) -> Iterator[Addressed]:
        """`item` is a cell, or whatever an engine has in its place with a key and a part."""
        for key, part in self.addresses(item.key, item.part):
            yield item._replace(key=key, part=part)


def group(flows: Sequence[Flow], count: int, task: GroupTask) -> Flow:
    return Flow(Groups(flows, count, task))


def stream(
    flows: Sequence[Flow], count: int, task: Callable[[int, Sequence[Cell]], Iterable[Cell]]
) -> Flow:
    return Flow(Groups(flows, count, task, streamed=True))


def stored(stage: StageOutput, kind: str) -> Flow:
    return Flow(Stored(stage, kind))


class StageOutput(Protocol):
    """A finished stage's output."""

    def cells(self, kind: str) -> Iterator[Cell]:
        """Bring the cells of one kind to the driver, in any order."""

    def drop(self, *kinds: str) -> None:
        """Free the cells of these kinds, or all. Only once every stage that reads them is kept."""


class Engine(Protocol):
    resumable: bool  # whether kept stages outlive the driver
    task_threads: int  # the threads that one task may use

    @property
    def slots(self) -> int:
        """How many tasks run at once, as far as is known. The model never depends on it."""

    def folder(self, location: str) -> Folder: ...

    def with_scratch(self, scratch: Folder) -> Engine:
        """This engine, keeping stages in `scratch` and reusing those that it already holds."""

    def open(self, source: Source, settings: Settings) -> OpenInput:
        """Decide how labelled rows are read, and divide them among tasks."""

    def keep(self, flow: Flow, name: str, reusable: bool = True) -> StageOutput:
        """Run a stage. A reusable one that an earlier attempt finished is not run again."""

    def finished_earlier(self, name: str) -> bool:
        """Whether an earlier attempt finished this stage, so that what it read may be gone."""

    def tasks_can_write(self, folder: Folder) -> bool:
        """Whether tasks reach `folder` as a local path."""

    def write_parts(
        self, stage: StageOutput, to_table: Callable[[Cell], pa.Table], folder: Folder, name: str
    ) -> list[Part]:
        """Write a stage's "weights" cells to a folder that tasks cannot write to themselves."""

    def send_kernels(self, rehearse: Rehearsal) -> None:
        """If tasks run on other machines, compile what `rehearse` uses here and send it there."""

    def share(self, model: StoredModel) -> Callable[[], StoredModel]:
        """A function with which tasks get the driver's model, with its present decisions."""

    def share_files(self, model: StoredModel) -> Callable[[], ModelReader]:
        """A function with which tasks read the model's tables, with no search layout made."""

    def predict(self, prediction: Prediction) -> Generator[pa.RecordBatch, None, None]:
        """Bring the predictions to the driver, in input order."""

    def save_predictions(self, prediction: Prediction, output: str, overwrite: bool) -> None:
        """Write the predictions as Parquet, in input order, whole or not at all."""


def apply(steps: Sequence[Step], cells: Iterable[Cell]) -> Iterator[Cell]:
    """Run cells through steps, one cell at a time."""
    if not steps:
        yield from cells
        return
    for item in cells:
        yield from apply(steps[1:], steps[0](item))


def pack_all(
    pack: Callable[[Rows], Iterable[Cell]], items: Iterable[Rows | ReadReport]
) -> Iterator[Cell]:
    """What a reader yields, as cells."""
    for item in items:
        yield from pack(item) if isinstance(item, Rows) else [text_cell("report", item.to_json())]


def check_reading(stage: StageOutput) -> list[SkippedRow]:
    """Raise the first problem that reading met, or return the rows that it skipped."""
    return check_reports(ReadReport.from_json(c.text()) for c in stage.cells("report"))


def batch_bytes(settings: Settings) -> int:
    """How much input makes a batch. Its rows may leave in a dozen copies, and text grows."""
    grows = 4 if settings.text.char_ngrams else 1
    return min(16 << 20, (settings.task_memory_mb << 20) // 32) // grows
