"""Opening a training or scoring run on an engine."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from plt_spark.data.files import is_local
from plt_spark.data.keys import keys_of
from plt_spark.engines import MLFLOW_SCHEMES, Location, as_data, open_engine, open_model
from plt_spark.errors import SettingsError
from plt_spark.model import Model
from plt_spark.pipeline.events import Events, Listener
from plt_spark.pipeline.flow import Engine
from plt_spark.pipeline.growing import OldTree
from plt_spark.pipeline.training import Request, Training, open_training
from plt_spark.pipeline.validation import HeldOut, tally_rows
from plt_spark.settings import Settings
from plt_spark.store.folder import LocalFolder
from plt_spark.store.publish import check_free, new_run_name
from plt_spark.tasks.evaluation import Tally


@contextmanager
def start_training(
    data: Any,
    model: Location,
    settings: Settings,
    *,
    listeners: Sequence[Listener] = (),
    validation: Any = None,
    engine: str = "spark",
    master: str | None = None,
    label_names: Location | None = None,
    taxonomy: Location | None = None,
    from_model: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
) -> Iterator[Training]:
    """A run that the caller takes step by step. Bad options are refused before Spark starts."""
    data, model, events = as_data(data), os.fspath(model), Events(listeners)
    if data is None:
        raise SettingsError("data must be a path or a Spark DataFrame, not None")
    if taxonomy is not None and from_model is not None:
        raise SettingsError("give a taxonomy or a model to take the tree from, not both")
    if model.startswith(MLFLOW_SCHEMES):
        raise SettingsError(f"cannot write to {model}; give a folder, and use --track or retrain")
    if is_local(model):
        check_free(LocalFolder(model), overwrite)
    names, edges = _side_files(label_names, taxonomy)
    with open_engine(engine, events, data=data, master=master, settings=settings) as opened:
        old = None
        if from_model is not None:
            earlier = open_model(from_model, opened)
            old = OldTree(earlier.tree, keys_of(earlier.label_table.values))
        given = as_data(validation), names, edges, old, overwrite, resume
        with open_training(opened, Request(data, model, settings, *given), events) as training:
            yield training


def _side_files(
    label_names: Location | None, taxonomy: Location | None
) -> tuple[dict[str, str], list[tuple[str, str]] | None]:
    if label_names is None and taxonomy is None:
        return {}, None
    from plt_spark.data.sidefiles import read_label_names, read_taxonomy

    names = {} if label_names is None else read_label_names(os.fspath(label_names))
    return names, None if taxonomy is None else read_taxonomy(os.fspath(taxonomy))


def default_engine(data: Any, settings: Settings, master: str | None) -> str:
    """Spark only where it is asked for or the data needs it."""
    local = isinstance(data, list) or (isinstance(data, str) and is_local(data))
    return "local" if local and not settings.input.needs_spark and not master else "spark"


def score_model(
    engine: Engine, model: Model, rows: HeldOut, settings: Settings, tally: Any
) -> Tally:
    """Tally a model over rows, with scratch files of its own."""
    with tempfile.TemporaryDirectory(prefix="plt-spark-scratch-") as temporary:
        root, run = engine.folder(settings.scratch or temporary), new_run_name()
        if settings.scratch or engine.tasks_can_write(root):
            engine = engine.with_scratch(root.child(run))
        try:
            return tally_rows(engine, engine.share(model), rows, settings, tally)
        finally:
            root.remove(run)
