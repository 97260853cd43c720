"""Fitting the ranker's scorer to held-out examples, and judging it.

The same steps serve a handful of rows and many thousands. The formula's weights leave their
starting values as far as the examples outweigh those, and boosted trees are then added for as long
as they help on rows that they did not learn from.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import derive_seed, uniform
from plt_spark.core.ranker.boosted import NO_TREES, BoostedTrees, from_dump
from plt_spark.core.ranker.features import COLUMN
from plt_spark.core.ranker.scorer import START, TREE_ORDER, Scorer
from plt_spark.core.sparse import Array
from plt_spark.engine.cells import Cell
from plt_spark.training.ranker.examples import Examples, examples_in, ndcgs_at_5

FEWEST_FOR_PROBABILITIES = 100  # held-out rows
FEWEST_JUDGED = 30
_TRUST, _INTERCEPT_TRUST = 200.0, 0.05  # 1 / the variance of a weight, times its feature's
_SCALE_TRUST = 0.005  # the share of that trust which holds when all weights change in proportion
_NEWTON_STEPS = 25
_ROUNDS, _PATIENCE = 200, 20
_LIKELY = 0.05  # a wrong pair to which the formula gives less is one of a sample, for the trees
_LEAST_SHARE, _FEWEST_PAIRS = 0.1, 30_000  # that such a sample keeps
_BOOSTING = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 40,
    "max_depth": 6,
    "min_data_in_leaf": 50,
    "min_sum_hessian_in_leaf": 2,
    "lambda_l2": 20,
    "feature_fraction": 0.35,
    "max_bin": 127,
    "bin_construct_sample_cnt": 40_000,
    "use_missing": False,
    "is_enable_sparse": False,  # few features are mostly zero, and dense bins are faster
    "enable_bundle": False,
    # Once OpenMP has started threads, a forked child that needs them hangs. And on a busy machine,
    # threads that wait for one another are slower than one.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


class Evidence(NamedTuple):
    """What a scorer rests on. Rows with the same features count as one."""

    learned_rows: int = 0
    judged_rows: int = 0  # 0 if they are too few to judge by
    tree_ndcg: float = 0.0  # at 5, on the judged rows
    ranker_ndcg: float = 0.0
    reorders: bool = True  # False if the tree's order was better, and is kept

    @property
    def probabilities(self) -> bool:
        return self.learned_rows >= FEWEST_FOR_PROBABILITIES


def fit_scorer(cells: list[Cell], seed: int) -> tuple[Scorer, Evidence]:
    """Fit to the cells of `DescribePairs`, however few, and empty the list.

    A target's rows correct what the other rows taught, as those correct the starting formula,
    unless they are too few to replace the others' evidence.
    """
    parts = [[c for c in cells if c.part == part] for part in range(4)]
    cells.clear()
    scorer, evidence = START, Evidence()
    for learned, judged in (parts[:2], parts[2:]):
        learn, check = (examples_in(own) if own else None for own in (learned, judged))
        if learn and learn.distinct >= min(evidence.learned_rows, FEWEST_JUDGED):
            scorer, evidence = correct(scorer if evidence.reorders else START, learn, check, seed)
    return scorer, evidence


def correct(
    start: Scorer, learn: Examples, check: Examples | None, seed: int
) -> tuple[Scorer, Evidence]:
    scorer = fit_formula(start, learn)
    if check is None or check.distinct < FEWEST_JUDGED:
        return scorer, Evidence(learn.distinct)
    scorer = replace(scorer, trees=scorer.trees.then(boost(scorer, learn, check, seed)))
    by_tree = _ndcgs(check, check.features[:, COLUMN["tree_rank"]])
    by_ranker = _ndcgs(check, scorer.margins(check.features))
    reorders = not _clearly_negative(by_ranker - by_tree, check.row_weight)
    means = (float(np.average(each, weights=check.row_weight)) for each in (by_tree, by_ranker))
    evidence = Evidence(learn.distinct, check.distinct, next(means), next(means), reorders)
    return scorer if reorders else fit_formula(TREE_ORDER, learn), evidence


def fit_formula(start: Scorer, examples: Examples) -> Scorer:
    """Logistic regression with a normal prior round the starting weights, by Newton's method.

    The prior is weak for the weights' common scale, which changes no order, so that few rows set
    the probabilities and many the order. It calls no BLAS on the examples, whose sums could depend
    on the number of threads.
    """
    x = np.vstack([np.ones(len(examples.hit)), examples.features[:, start.columns].T])
    prior, fixed = np.r_[start.intercept, start.weights], start.trees.margins(examples.features)
    own = np.r_[_INTERCEPT_TRUST, _TRUST * np.maximum(x[1:].var(axis=1), 1e-4)]
    scale = own * np.r_[0, start.weights]
    freed = (1 - _SCALE_TRUST) / max((scale * prior).sum(), 1e-9)
    trust = np.diag(own) - freed * np.outer(scale, scale)

    def loss(weights: Array) -> tuple[float, Array]:
        margins = fixed + np.einsum("j,ji->i", weights, x)
        moved = weights - prior
        return _log_loss(examples, margins) + moved @ trust @ moved / 2, margins

    weights, (least, margins) = prior, loss(prior)
    for _ in range(_NEWTON_STEPS):
        chance = np.exp(-np.logaddexp(0, -margins))
        slope = np.einsum("ji,i->j", x, examples.weight * (chance - examples.hit))
        curve = np.einsum("ji,ki->jk", x * (examples.weight * chance * (1 - chance)), x)
        step = np.linalg.solve(curve + trust, slope + trust @ (weights - prior))
        while (tried := loss(weights - step))[0] > least and abs(step).max() > 1e-6:
            step /= 2
        weights, (least, margins) = weights - step, tried
        if abs(step).max() < 1e-3:
            break
    intercept, *rounded = weights.astype(np.float32).tolist()
    return Scorer(intercept, dict(zip(start.formula, rounded, strict=True)), start.trees)


def boost(formula: Scorer, learn: Examples, check: Examples, seed: int) -> BoostedTrees:
    """LightGBM's trees, added for as long as the log loss of `check` falls. There may be none."""
    import lightgbm

    options = _BOOSTING | {"seed": derive_seed(seed, 7) % 2**31}
    (learn, start), (check, check_start) = (thinned(each, formula, seed) for each in (learn, check))
    learned = lightgbm.Dataset(learn.features, learn.hit, weight=learn.weight, init_score=start)
    checked = learned.create_valid(
        check.features, check.hit, weight=check.weight, init_score=check_start
    )
    stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
    booster = lightgbm.train(
        options, learned, _ROUNDS, [checked], callbacks=[stop], keep_training_booster=True
    )
    before = _log_loss(check, check_start) / check.weight.sum()
    helped = booster.best_score["valid_0"]["binary_logloss"] < before
    return from_dump(booster.dump_model()) if helped else NO_TREES


def thinned(examples: Examples, formula: Scorer, seed: int) -> tuple[Examples, Array]:
    """The pairs less most that are plainly wrong, for which weights make up; and their margins."""
    margins, pairs = formula.margins(examples.features), len(examples.hit)
    stands_for = examples.weight / examples.row_weight[examples.row]
    share = np.exp(-np.logaddexp(0, -margins)) * stands_for / _LIKELY
    share = np.maximum(share, max(_LEAST_SHARE, _FEWEST_PAIRS / pairs))
    share = np.where(examples.hit, 1, np.minimum(share, 1))
    kept = uniform(np.arange(pairs), derive_seed(seed, 11)) < share
    own = {name: getattr(examples, name)[kept] for name in ("features", "hit", "row")}
    return examples._replace(weight=(examples.weight / share)[kept], **own), margins[kept]


def _log_loss(examples: Examples, margins: Array) -> float:
    return float((examples.weight * (np.logaddexp(0, margins) - examples.hit * margins)).sum())


def _ndcgs(examples: Examples, scores: Array) -> Array:
    """Each row's nDCG@5."""
    order = np.lexsort((-scores, examples.row))
    return ndcgs_at_5(examples.row, examples.hit[order], examples.true)


def _clearly_negative(values: Array, weights: Array) -> bool:
    """Whether the mean is under 0 by more than its standard error."""
    mean = np.average(values, weights=weights)
    return bool(mean < -np.sqrt(np.average((values - mean) ** 2, weights=weights) / weights.sum()))
