"""Fitting whole families, in the tasks to which shuffle.py sends Algorithm 2's records.

A task holds all rows of its families, so each node is an independent problem that is solved in
place. Heavy families are left to heavy.py.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plt_spark.core.hashing import derive_seed
from plt_spark.core.solver.family import Fit, Localizer, Weights, coarsen, fit_family, lane_bits
from plt_spark.core.solver.prior import Centre, Prior, usage_of
from plt_spark.core.sparse import Array, each_group, row_of_each, run_starts
from plt_spark.core.tree.structure import Tree
from plt_spark.engine.cells import Cell, cell
from plt_spark.engine.events import Notice
from plt_spark.engine.flow import StageOutput
from plt_spark.errors import InputError
from plt_spark.training.fit.earlier import Earlier, split
from plt_spark.training.fit.plan import Sizes, costs_and_cuts, fitting_scale
from plt_spark.training.job import Job
from plt_spark.training.routing import gather

_FEW_WEIGHTS = 256
_FEWEST_TO_ROUND = 20_000  # rows: a model of fewer is small anyway, and would lose precision
_FEW_ROWS = 200  # so few may well show nothing


def check_fit(job: Job, fitted: Sequence[StageOutput], weights: int) -> None:
    """Refuse a fit that learned nothing, and say so if one is not to be relied on."""
    short = {
        f for s in fitted for c in s.cells("unconverged") for f in c.arrays["families"].tolist()
    }
    if short:
        text = f"the solver stopped far from converged in {len(short):,} of the tree's families"
        scale = "" if job.settings.normalize else "scale the features (normalize=true), "
        advice = f"{scale}lower solver.c, or raise solver.max_epochs"
        job.events(Notice(f"{text}; {advice} and solver.rounds", warning=True))
    data = job.dataset
    if weights or len(data.label_rows) < 2:
        return
    text = "the model has no weights, so it gives every row the same labels"
    varied = data.features and data.labels.counts.min() < data.rows
    if varied and data.rows > _FEW_ROWS and job.settings.solver.prune is None:
        raise InputError(
            f"{text}; check that the columns which are read tell the labels apart, or set "
            "solver.prune=0 to keep even the smallest weights"
        )
    job.events(Notice(f"{text}; check the features, solver.prune and solver.c", warning=True))


def family_rules(job: Job, tree: Tree, sizes: Sizes) -> FamilyRules:
    solver, families = job.settings.solver, np.flatnonzero(tree.widths)
    hinge = solver.loss == "squared-hinge"
    c, usual = costs_and_cuts(tree, sizes, solver)
    c = c[families]
    prune = usual[families] if solver.prune is None else np.full(len(families), solver.prune)
    seed = derive_seed(job.settings.seed, 3)
    fit = Fit(hinge, 0.0, 0.0, solver.tolerance, solver.max_epochs, seed)
    described = tree.starts[families], tree.widths[families], c, prune
    scale = fitting_scale(sizes, solver)
    limits = job.dataset.features, solver.max_weights
    return FamilyRules(
        fit,
        families,
        *described,
        *limits,
        scale,
        sizes.earlier,
        sizes.rows if sizes.earlier else None,
        coarse=bool(sizes.all_rows[0] >= _FEWEST_TO_ROUND),
    )


@dataclass(frozen=True, eq=False)
class FamilyRules:
    """How each family is fitted."""

    fit: Fit
    families: Array  # ascending
    first: Array  # for each of `families`: its first node, width, C and pruning cut
    widths: Array
    c: Array
    prune: Array
    width: int  # of the feature space
    max_weights: int | None
    scale: float = 1.0  # by which the rows are multiplied for the solver, and its weights after it
    earlier: Earlier | None = None
    rows: Array | None = None  # as in `Sizes`
    coarse: bool = True  # whether weights are rounded to steps of the cut

    def of(self, family: int) -> tuple[int, int, Fit]:
        """The family's first node, its width and its fit, which is for the scaled rows."""
        i = int(np.searchsorted(self.families, family))
        seed = derive_seed(self.fit.seed, family)
        c, prune = float(self.c[i]) / self.scale**2, float(self.prune[i]) / self.scale
        fit = self.fit._replace(c=c, prune=prune, seed=seed)
        return int(self.first[i]), int(self.widths[i]), fit

    def with_old_weights(self, families: Iterable[int]) -> Iterator[tuple[int, Weights | None]]:
        """The families in the best order to fit them, in an update each with its old weights."""
        if self.earlier is None:
            return ((family, None) for family in list(families))
        return self.earlier.each(families, self.scale)

    def centred(
        self, family: int, features: Array, usage: Array, old: Weights
    ) -> tuple[Prior, Centre]:
        """In an update, a family's prior, and its regulariser over some features."""
        assert self.earlier is not None and self.rows is not None
        first, width, fit = self.of(family)
        prior = self.earlier.prior(family, slice(first, first + width), self.rows, fit)
        return prior, prior.centre(features, usage, old.node - first, old.feature, old.weight)

    def finished(self, weights: Weights, fit: Fit) -> Weights:
        """The solver's weights as the model holds them. May change `weights`."""
        weights = weights.largest(self.max_weights)
        if self.coarse and len(weights.weight) > _FEW_WEIGHTS:  # fewer take no room
            coarsen(weights.weight, fit.prune)
        if self.scale != 1:
            weights.weight[:] *= np.float32(self.scale)
        return weights


def fit_task(rules: FamilyRules, part_weights: int, key: int, cells: list[Cell]) -> Iterator[Cell]:
    """Fit each family of a task, and give out its weights in cells of about `part_weights`."""
    rows = gather(cells, "target", "child", scale=rules.scale)
    localizer = Localizer(rows.x, rules.width)
    pending: list[Weights] = []
    nodes, intercepts, unconverged, size = [], [], [], 0
    records_of = dict(each_group(rows.columns["target"]))
    for family, old in rules.with_old_weights(records_of):
        (first, width, fit), records = rules.of(family), records_of.pop(family)
        members, bits = rows_and_bits(rows.row[records], rows.columns["child"][records], width)
        # A dual for each copy of a row: one that stood for many would need as many passes.
        copies = rows.repeats[members]
        members, bits = np.repeat(members, copies), np.repeat(bits, copies, axis=1)
        cost = fit.c * rows.weights[members].astype(np.float64)
        problem, columns = localizer.localize(members, cost, fold=old is None)
        check_scale(problem.squares)
        if old is None:
            weights, fitted, short = fit_family(problem, columns, bits, first, width, fit)
        else:
            own, others = split(old, columns.feature, rules.width)
            features, usage = np.r_[0, columns.feature + 1], usage_of(problem.x, columns.slots)
            earlier = rules.centred(family, features, usage, own)
            weights, fitted, short = fit_family(problem, columns, bits, first, width, fit, earlier)
            weights = Weights.join([others, weights])
        del problem, columns
        if short:
            unconverged.append(family)
        nodes.append(np.arange(first, first + width))
        intercepts.append(fitted)
        pending.append(rules.finished(weights, fit))
        del weights
        size += len(pending[-1].node)
        if size >= part_weights:
            yield _take_weights(pending)
            size = 0
    if size:
        yield _take_weights(pending)
    if unconverged:
        yield cell("unconverged", families=unconverged)
    yield cell("intercepts", nodes=np.concatenate(nodes), values=np.concatenate(intercepts))


def rows_and_bits(row: Array, child: Array, width: int) -> tuple[Array, Array]:
    """A family's packed records as its distinct rows and, in bits, their ±1 for every child."""
    starts = run_starts(row)
    return row[starts[:-1]], lane_bits(row_of_each(starts), child, len(starts) - 1, width)


def check_scale(squares: Array) -> None:
    if not squares.max(initial=0) < 1e24:
        raise InputError(
            "feature values are too large to train on; scale them or set normalize=true"
        )


def _take_weights(parts: list[Weights]) -> Cell:
    """One cell of all `parts`. Empties the list, so that they are not held twice."""
    weights = Weights.join(parts)
    parts.clear()
    return cell("weights", **weights._asdict())
