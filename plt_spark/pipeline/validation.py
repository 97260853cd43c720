"""Scoring rows on an engine: for calibration, for metrics, and to check validation data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plt_spark.data.rows import Rows
from plt_spark.errors import InputError
from plt_spark.model import Model
from plt_spark.pipeline.census import Census, block_bytes
from plt_spark.pipeline.events import log
from plt_spark.pipeline.flow import Engine, Flow, Input, group, settle_input, stored
from plt_spark.settings import Settings
from plt_spark.tasks.evaluation import Tally
from plt_spark.tasks.validation import (
    EVERY_ROW,
    Portion,
    SpreadHashes,
    TallyRows,
    count_overlap,
    merge_tallies,
    survey,
)

FITTED_HALF: Portion = (0.0, 0.5)  # of validation rows; the same in every run
REPORTED_HALF: Portion = (0.5, 1.0)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A portion of some data."""

    data: Any
    portion: Portion = EVERY_ROW


class Survey(NamedTuple):
    rows: int
    digest: int
    overlap: int  # rows that training has too


def choose_rows(
    data: Any, validation: Any, settings: Settings
) -> tuple[HeldOut | None, HeldOut | None]:
    """The rows that calibration is fitted on, and the other rows that metrics are reported on."""
    enabled, share = settings.calibration.enabled, settings.calibration.holdout
    if validation is not None and (share or not enabled):
        return HeldOut(data, (0.0, share)) if enabled else None, HeldOut(validation)
    if validation is not None:
        return HeldOut(validation, FITTED_HALF), HeldOut(validation, REPORTED_HALF)
    if share and enabled:
        return HeldOut(data, (0.0, 0.75 * share)), HeldOut(data, (0.75 * share, share))
    return None, HeldOut(data, (0.0, share)) if share else None


def tally_rows(
    engine: Engine,
    open_model: Callable[[], Model],
    rows: HeldOut,
    settings: Settings,
    tally: Callable[[Model, Rows], Tally],
) -> Tally:
    """The merged tally of all blocks; {} if the portion has no rows."""
    task = TallyRows(open_model, tally, rows.portion, settings.input.drop_unlabelled)
    source = Input(rows.data, settings.input, task, block_bytes(settings))
    stage = engine.keep(Flow(source), "score", reusable=False)
    if (skipped := settle_input(stage)) and rows.portion == EVERY_ROW:
        first = f"{skipped[0].file}, line {skipped[0].line}: {skipped[0].cause}"
        log.warning("the metrics leave out %d bad rows, such as %s", len(skipped), first)
    merged = merge_tallies(stage.cells("tally"))
    stage.drop()
    return merged


def survey_validation(engine: Engine, data: Any, census: Census, settings: Settings) -> Survey:
    """Read the validation rows before training, so that a fault in them costs no model."""
    source = Input(data, settings.input, survey, block_bytes(settings))
    stage = engine.keep(Flow(source), "read-validation", reusable=False)
    settle_input(stage)
    totals = [c.arrays for c in stage.cells("totals")]
    if any(bool(t["text"]) != census.text for t in totals):
        raise InputError("training and validation data must both be text, or both be numeric")
    rows, digest = map(int, np.sum([t["sums"] for t in totals], axis=0))
    if not census.rows:
        return Survey(rows, digest, 0)
    buckets = 64 * (rows + census.rows) // (settings.task_memory_mb << 20) + 1
    flows = [
        flow.map(SpreadHashes(buckets)) for flow in (stored(stage, "hashes"), census.blocks[0])
    ]
    counted = engine.keep(group(flows, buckets, count_overlap), "overlap", reusable=False)
    return Survey(rows, digest, sum(int(c.arrays["rows"]) for c in counted.cells("overlap")))
