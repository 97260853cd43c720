"""Trials, from which a ranker learns, since it needs rows that the tree has not seen.

A *trial* is a whole model of the rows outside one held-out portion: its own labels, vocabulary,
tree and tables. The scorer learns from its candidates for the portion's rows. Trials live in
scratch files.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple, Protocol

import numpy as np

from plt_spark.core.hashing import derive_seed, uniform
from plt_spark.core.metrics.measures import judge
from plt_spark.core.ranker.pairs import Tables
from plt_spark.core.ranker.scorer import START
from plt_spark.core.sparse import row_of_each
from plt_spark.data.source import Source
from plt_spark.engine.cells import Cell, cell
from plt_spark.engine.events import Events, Notice
from plt_spark.engine.flow import stored
from plt_spark.evaluation.held_out import NO_ROWS, Portion, ranker_portions
from plt_spark.model.ranker.name_terms import MOST_SHARERS
from plt_spark.model.store.manifest import Manifest
from plt_spark.model.stored import StoredModel, read_model
from plt_spark.training.folders import SCRATCH, RunFolders
from plt_spark.training.job import Job, OldTree
from plt_spark.training.ranker.encoded_names import EncodedNames
from plt_spark.training.ranker.examples import DescribePairs, ndcgs_at_5
from plt_spark.training.ranker.names import NameCounts
from plt_spark.training.ranker.tables import gather_tables
from plt_spark.training.ranker.vectors import Learned, VectorLearner
from plt_spark.training.ranker.write import write_ranker
from plt_spark.training.read.subset import job_of, ranker_names, subset
from plt_spark.training.read.target import WithTarget, with_target
from plt_spark.training.routing import Numbering

_FEWEST_ROWS = 20  # of which any are held out
_FEWEST_WANTED = 500
_FEWEST_FOR_VECTORS = 1000
# The largest share of a portion, and the most portions.
_HALVES, _FIFTHS, _TENTHS = (0.5, 2), (0.2, 4), (0.1, 10)
_FEW_ROWS = 1000  # a tree that lacks a fifth of these is too unlike the final one
_NAMES_ROWS, _NAMES_SHARE = 50_000, 1 / 3  # a sample that judges names, if it is at most this share
_UNIT = 1 << 20  # scores are summed as whole numbers, so that order does not matter


class TrainTree(Protocol):
    def __call__(self, job: Job, folders: RunFolders, old: OldTree | None = None) -> Manifest: ...


class Trained(NamedTuple):
    """A tree model that is on disk, and the rows that it was trained on."""

    job: Job
    folders: RunFolders
    left_out: Portion
    manifest: Manifest


@dataclass(eq=False)
class Trials:
    """Gathers the scorer's examples and decides, unless it is set, whether names should be rows."""

    job: Job
    data: Source
    folders: RunFolders
    train_tree: TrainTree
    from_tree: int
    names: NameCounts | None
    encoded: EncodedNames | None
    continued: bool  # whether the only trial goes on to be the final model
    names_as_rows: bool | None = None
    learned: Learned | None = None  # the last trial's vectors
    kept: tuple[Trained, Tables] | None = None  # the trial that is continued

    def examples(self, portions: list[Portion]) -> list[Cell]:
        """The cells of `DescribePairs`, for each portion in turn."""
        job, pairs = self.job, list[Cell]()
        named = job.dataset.text and job.dataset.names is not None
        self.names_as_rows = job.settings.ranker.names_as_rows if named else None
        for number, portion in enumerate(portions, 1):
            with job.events.stage(f"trial {number}"):
                trained = self._try_names(portion) if named and self.names_as_rows is None else None
                pairs += self._describe(number, portion, trained)
        return pairs

    def _begin(
        self, name: str, left_out: Portion, names_as_rows: bool, nameable: set[str]
    ) -> tuple[Job, RunFolders] | None:
        """None if every labelled row is left out, as when they are all one row's repeats."""
        place, run = self.folders.scratch.child(name), self.folders.run
        folders = RunFolders(place, place.child(SCRATCH), run, self.folders.earlier)
        engine = self.job.engine.with_scratch(folders.scratch)
        job = replace(self.job, engine=engine, events=Events())
        rows = subset(job, left_out)
        if not (used := rows.used):
            return None
        return job_of(job, rows, ranker_names(job, used, names_as_rows, nameable)), folders

    def _try_names(self, portion: Portion) -> Trained | None:
        """Decide by which tree ranks the held-out rows better. Returns it, if it had all rows."""
        job, left_out, nameable = self.job, portion, _nameable(self.job, portion)
        if (share := _NAMES_ROWS / job.dataset.rows) < _NAMES_SHARE:
            first = job.settings.calibration.holdout
            left_out, nameable = portion._replace(start=first + share * (1 - first)), set()
        tried = []
        for name, names_as_rows in (("without-names", False), ("with-names", True)):
            if not (begun := self._begin(name, left_out, names_as_rows, nameable)):
                return None
            tried.append(Trained(*begun, left_out, self.train_tree(*begun)))
        plain, named = (self._ndcg(each, portion) for each in tried)
        self.names_as_rows = named > plain
        verdict = "help, and are used" if self.names_as_rows else "do not help, and are not used"
        figures = f"a tree's held-out nDCG@5 is {named:.2%} with them and {plain:.2%} without"
        job.events(Notice(f"names as training rows {verdict}: {figures}"))
        return tried[self.names_as_rows] if left_out is portion else None

    def _ndcg(self, trial: Trained, portion: Portion) -> float:
        engine, numbering = trial.job.engine, trial.job.dataset.numbering
        with trial.folders.model.local_copy(trial.manifest) as path:
            shared = engine.share(read_model(path, trial.manifest))
            task = partial(score_held_out, shared, numbering, portion)
            stage = engine.keep(
                stored(self.job.dataset.stages[0], "batch").map(task), "score", False
            )
        total, rows = sum((c.arrays["sums"] for c in stage.cells("ndcg")), np.zeros(2, np.int64))
        return float(total / _UNIT / max(rows, 1))

    def tables(self, job: Job, learner: VectorLearner | None, left_out: int = -1) -> Tables:
        """Those of a job whose rows lack the portion of this number."""
        names = self.names.table(job.dataset, job.dataset.rows, left_out) if self.names else None
        tables = gather_tables(job, self.data, names, learner)
        return replace(tables, name_vectors=self.encoded.of(job) if self.encoded else None)

    def _describe(self, number: int, portion: Portion, trained: Trained | None) -> list[Cell]:
        """The features of the held-out rows' candidates, by a tree that may be `trained`."""
        self.learned = None  # earlier vectors have seen this trial's held-out rows
        nameable = _nameable(self.job, portion)
        begun = self._begin(f"trial-{number}", portion, bool(self.names_as_rows), nameable)
        if begun is None:
            return []
        job, folders = begun
        wanted = job.settings.ranker.vectors and self.job.dataset.rows >= _FEWEST_FOR_VECTORS
        learner = VectorLearner() if wanted else None
        tables = self.tables(job, learner, number)
        if trained is None:
            heard = replace(job, events=self.job.events) if self.continued else job
            trained = Trained(job, folders, portion, self.train_tree(heard, folders))
        job.dataset.drop_batches()
        job, folders, _, manifest = trained
        manifest = write_ranker(folders, manifest, tables, START, {"from_tree": self.from_tree})
        if self.continued:
            self.kept = trained, tables
        elif learner:
            self.learned = learner.learned
        del tables, learner
        with folders.model.local_copy(manifest) as path:
            shared = job.engine.share(read_model(path, manifest))
            seed = derive_seed(job.settings.seed, 6)
            task = DescribePairs(shared, job.dataset.numbering, portion, seed)
            flow = stored(self.job.dataset.stages[0], "batch").map(task)
            stage = job.engine.keep(flow, "pairs", reusable=False)
        pairs = list(stage.cells("pairs"))
        stage.drop()
        return pairs


def score_held_out(
    open_model: Callable[[], StoredModel], numbering: Numbering, portion: Portion, batch: Cell
) -> Iterator[Cell]:
    """The tree's summed nDCG@5 on a batch's held-out rows, or on the target's, and their number."""
    sides = batch.arrays["side"]
    judged = portion.holds(sides) & (portion.target.has(sides) if portion.target else True)
    if len(rows := np.flatnonzero(judged)):
        labels, scores = open_model().searcher.top_k(numbering.features(batch, rows), 5)
        truth, count = numbering.labels(batch).take(rows), batch.arrays["count"][rows]
        row = row_of_each(np.arange(len(rows) + 1) * labels.shape[1])
        hit = judge(row, labels.ravel(), scores.ravel(), truth).hit
        each = ndcgs_at_5(row, hit, np.diff(truth.indptr))
        yield cell("ndcg", sums=[(each * _UNIT).astype(np.int64) @ count, count.sum()])


def held_out_portions(job: Job, data: Source) -> list[Portion]:
    """One portion of about `ranker.rows` rows or, of small data, several portions in turn.

    As many are drawn from a target. One that is a small part of the rows is held out in halves.
    """
    dataset, wanted = job.dataset, job.settings.ranker.rows
    unlabelled = 0 if job.settings.input.drop_unlabelled else dataset.unlabelled
    if dataset.rows - unlabelled < _FEWEST_ROWS:
        return []
    largest, most = _TENTHS if dataset.rows < _FEW_ROWS else _FIFTHS

    def portions(rows: int, largest: float, most: int) -> list[Portion]:
        share = min(largest, max(wanted, _FEWEST_WANTED) / rows)
        count = int(np.clip(round(wanted / (share * rows)), 1, most))
        return ranker_portions(share, count, job.settings)

    usual, own = portions(dataset.rows, largest, most), []
    if isinstance(data, WithTarget):
        small = len(data.sides) < largest * dataset.rows
        own = portions(len(data.sides), *(_HALVES if small else (largest, most)))
    return [with_target(a, data, b) for a, b in zip_longest(usual, own, fillvalue=NO_ROWS)]


def _nameable(job: Job, portion: Portion) -> set[str]:
    """The labels that a trial may know by their name alone.

    They are those that have no rows at all, and as many as those of the labels that lose their rows
    to the portion. If a names file lists just the labels in use, each of the latter is sure to be
    true of some held-out row, and the ranker would learn that.
    """
    dataset, first = job.dataset, job.dataset.names.first if job.dataset.names else {}
    labels, sharers = dataset.label_strings, Counter(first.values())
    named = np.array([0 < sharers[first.get(label, "")] <= MOST_SHARERS for label in labels])
    rows = dataset.labels.counts
    rowless = named & (rows == 0)
    lost = ((portion.stop - portion.start) ** rows[named & ~rowless]).sum()
    drawn = uniform(dataset.numbering.label_keys, job.settings.seed)
    return {labels[i] for i in np.flatnonzero(rowless | (drawn * lost < rowless.sum()))}
