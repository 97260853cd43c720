"""Which rows are held out: for calibration, the ranker, tuning and the gate.

A row's features alone decide its side, so the choice is the same on both engines and in every run.
Its *copies*, the rows with the same features, stay with it whatever their spelling or labels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import uniform
from plt_spark.core.sparse import Array, Csr
from plt_spark.data.arrays import string_array
from plt_spark.data.columns import plain_name
from plt_spark.data.keys import hash_strings, sum_values, sum_words
from plt_spark.data.rows import NO_VECTOR, Rows
from plt_spark.data.source import Source
from plt_spark.features.tokens import count_terms
from plt_spark.runtime.jit import kernel
from plt_spark.settings import Settings, TextSettings

# Each salt puts the rows in an order that is unrelated to the others.
TRAINING, SAMPLING, FOLDING, CHOOSING = 0x686F6C64, 0x73616D70, 0x666F6C64, 0x63686F6F


def side_hashes(rows: Rows, terms: Csr | None = None) -> Array:
    """A hash of each row's features. Rows with the same one are on the same side of every split.

    It is `copy_hashes`, but blind to a vector's scale too, unless the vector has a single value.
    """
    if rows.features is not None:
        rows = replace(rows, features=directions(rows.features, 2))
    return copy_hashes(rows, terms)


def copy_hashes(rows: Rows, terms: Csr | None = None) -> Array:
    """A hash that a row shares with its copies. No setting changes it.

    Text counts as one bag of words, whichever columns hold it and however often it is repeated.

    Args:
        terms: Those of `rows.text`, if they are counted already and hold no word n-grams.
    """
    parts = []
    if rows.text is not None:
        terms = count_terms(rows.text, TextSettings()) if terms is None else terms
        parts.append(sum_words(terms._replace(values=_lowest_counts(terms))))
    if rows.features is not None:
        parts.append(sum_values(rows.features, 0))
    if (sizes := rows.vector_sizes) is not None:
        parts.append(sizes == NO_VECTOR)
    for name, kind, values in rows.columns:
        if kind.form is None:
            salt = int(hash_strings(string_array([plain_name(name)]))[0])
            parts.append(sum_values(kind.features([values]), salt))
    return sum(parts, np.zeros(len(rows), np.int64))


def directions(x: Csr, fewest: int) -> Csr:
    """Each row of `fewest` or more values over its largest, and rounded for hashing."""
    return x._replace(values=_directions(x.indptr, x.values, fewest))


@kernel
def _directions(indptr: Array, values: Array, fewest: int) -> Array:
    """Rounding hides the errors of scaling. Short rows keep more bits, to be told apart."""
    scaled = values.copy()
    bits = scaled.view(np.uint32)
    for row in range(len(indptr) - 1):
        start, stop, largest = indptr[row], indptr[row + 1], 0.0
        for i in range(start, stop):
            largest = max(largest, abs(np.float64(values[i])))
        if stop - start >= fewest and largest > 0:
            lost = 3 if stop - start < 8 else 11
            for i in range(start, stop):
                scaled[i] = values[i] / largest
                bits[i] = (np.int64(bits[i]) + (1 << lost - 1)) >> lost << lost
    return scaled


@kernel
def _lowest_counts(terms: Csr) -> Array:
    """Each row's counts over the greatest common divisor of those of its words."""
    counts = terms.values.copy()
    for row in range(len(terms.indptr) - 1):
        start, stop, divisor = terms.indptr[row], terms.indptr[row + 1], 0
        for i in range(start, stop):
            if not terms.indices[i] & 1:
                divisor = math.gcd(divisor, np.int64(counts[i]))
            if divisor == 1:
                break
        if divisor > 1:
            for i in range(start, stop):
                counts[i] /= divisor
    return counts


class TargetPortion(NamedTuple):
    """The range of a portion for the rows of a training's target."""

    sides: Array  # the target's `side_hashes`, ascending
    start: float
    stop: float

    def has(self, hashes: Array) -> Array:
        """Whether each row is of the target at all."""
        return self.sides.take(self.sides.searchsorted(hashes), mode="clip") == hashes


class Portion(NamedTuple):
    """The rows whose place, between 0 and 1 in the order of `salt`, is in a half-open range."""

    start: float
    stop: float
    salt: int = TRAINING
    target: TargetPortion | None = None

    @property
    def empty(self) -> bool:
        return all(each.start == each.stop for each in (self, self.target or self))

    def holds(self, hashes: Array) -> Array:
        place = uniform(hashes, self.salt)
        held = (self.start <= place) & (place < self.stop)
        if own := self.target:
            return np.where(own.has(hashes), (own.start <= place) & (place < own.stop), held)
        return held


NO_ROWS, EVERY_ROW = Portion(0.0, 0.0), Portion(0.0, 1.0)
FITTED_HALF, REPORTED_HALF = Portion(0.0, 0.5), Portion(0.5, 1.0)  # of validation rows


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A portion of some data."""

    source: Source
    portion: Portion = EVERY_ROW


class Fates(NamedTuple):
    """What becomes of each training row. Each is a boolean array."""

    weighs: Array  # more than 0
    unlabelled: Array
    used: Array  # for training, or held out
    kept: Array  # for training


def fates_of(
    rows: Rows, hashes: Array, settings: Settings, target: TargetPortion | None = None
) -> Fates:
    """`hashes` are the rows' `side_hashes`. If there is a target, calibration draws on it alone."""
    weighs = np.ones(len(rows), bool) if rows.weights is None else rows.weights > 0
    unlabelled = weighs & ~rows.labelled
    used = weighs & ~(unlabelled & settings.input.drop_unlabelled)
    calibrates = Portion(0.0, settings.calibration.holdout).holds(hashes)
    if target:
        calibrates &= target.has(hashes)
    return Fates(weighs, unlabelled, used, used & ~calibrates)


def calibration_rows(
    data: Source, validation: Source | None, settings: Settings
) -> tuple[HeldOut | None, HeldOut | None]:
    """The rows that calibration is fitted on, and the other rows that metrics are reported on."""
    enabled, share = settings.calibration.enabled, settings.calibration.holdout
    held = HeldOut(data, Portion(0.0, share)) if share else None
    if validation is not None and (share or not enabled):
        return held if enabled else None, HeldOut(validation)
    if validation is not None:
        return HeldOut(validation, FITTED_HALF), HeldOut(validation, REPORTED_HALF)
    if share and enabled:
        cut = 0.75 * share
        return HeldOut(data, Portion(0.0, cut)), HeldOut(data, Portion(cut, share))
    return None, held


def ranker_portions(share: float, count: int, settings: Settings) -> list[Portion]:
    """`count` portions, each with `share` of the rows that calibration leaves for training."""
    width = share * (1 - settings.calibration.holdout)
    return [Portion(1 - width * (i + 1), 1 - width * i) for i in range(count)]
