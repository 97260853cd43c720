"""Fitting the ranker's scorer to made-up examples."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plt_spark.core.ranker.features import COLUMN, FEATURES
from plt_spark.core.ranker.scorer import START, TREE_ORDER, Scorer
from plt_spark.engine.cells import cell
from plt_spark.training.ranker import boost
from plt_spark.training.ranker.boost import fit_formula, fit_scorer
from plt_spark.training.ranker.examples import examples_in, tempered

PAIRS = 10  # of a row


def pairs(rows, margin, part=0, seed=0):
    """Rows whose pairs are right with the chance that `margin` gives to their random features."""
    rng = np.random.default_rng([seed, part])
    features = rng.random((rows * PAIRS, len(FEATURES)), np.float32)
    features[:, COLUMN["tree_rank"]] = features[:, COLUMN["tree_odds"]]
    hit = rng.logistic(size=len(features)) < margin(lambda name: features[:, COLUMN[name]])
    keys = dict.fromkeys(("side", "example", "identity"), rng.integers(2**62, size=rows))
    return cell(
        "pairs",
        part=part,
        **keys,
        true=hit.reshape(rows, PAIRS).sum(axis=1),
        pairs=np.full(rows, PAIRS),
        features=features,
        hit=hit,
        weight=np.ones(len(hit), np.float32),
        row_weight=np.ones(rows, np.float32),
    )


def test_a_formula_leaves_its_start_as_far_as_the_rows_support():
    start = Scorer(-3.0, {"company": 0.0})
    few, many = (
        fit_formula(start, examples_in([pairs(rows, lambda f: 4 * f("company") - 3)]))
        for rows in (1, 20_000)
    )
    assert abs(few.formula["company"]) < 2
    assert [many.intercept, many.formula["company"]] == pytest.approx([-3, 4], abs=0.2)


def test_no_rows_give_the_starting_formula():
    scorer, evidence = fit_scorer([], 0)
    assert scorer is START and not evidence.probabilities


def test_trees_learn_what_the_formula_cannot():
    def margin(f):
        return 8 * ((f("voters") > 0.5) & (f("row_length") > 0.5)) - 5

    scorer, evidence = fit_scorer([pairs(500, margin), pairs(100, margin, 1)], 0)
    assert len(scorer.trees.roots) > 20 and evidence.ranker_ndcg > evidence.tree_ndcg + 0.3
    fresh = pairs(200, margin, seed=1).arrays
    assert ((scorer.margins(fresh["features"]) > 0) == fresh["hit"]).mean() > 0.95
    base, parts = scorer.contributions(fresh["features"])
    np.testing.assert_allclose(base + parts.sum(axis=1), scorer.margins(fresh["features"]), 1e-9)


def test_many_pairs_are_thinned_to_a_sample_that_weighs_as_much_and_has_every_right_one():
    formula = Scorer(-9.0, {"company": 8.0})
    few, many = (examples_in([pairs(n, lambda f: 8 * f("company") - 9)]) for n in (300, 12_000))
    assert boost.thinned(few, formula, 0)[0].weight.tolist() == few.weight.tolist()
    kept, margins = boost.thinned(many, formula, 0)
    assert len(kept.hit) < 0.6 * len(many.hit) and kept.hit.sum() == many.hit.sum()
    assert margins.tolist() == formula.margins(kept.features).tolist()
    bins = [
        np.histogram(each.features[:, COLUMN["company"]], 4, (0, 1), weights=each.weight)[0]
        for each in (kept, many)
    ]
    assert bins[0] == pytest.approx(bins[1], rel=0.04)


def test_a_scorer_that_ranks_worse_than_the_tree_keeps_the_trees_order():
    learned = pairs(300, lambda f: 9 * f("title_gram_cosine") + 2 * f("tree_odds") - 9)
    scorer, evidence = fit_scorer([learned, pairs(100, lambda f: 9 * f("tree_odds") - 7, 1)], 0)
    assert not evidence.reorders and not len(scorer.trees.roots)
    assert scorer.formula.keys() == TREE_ORDER.formula.keys() and scorer.weights.min() > 0


def test_copies_are_one_row():
    rows = boost.FEWEST_JUDGED - 1
    cells = [pairs(rows, lambda f: f("tree") - 2, part) for part in (0, 1)]
    (once, evidence), (often, again) = fit_scorer(cells * 1, 0), fit_scorer(cells * 9, 0)
    assert evidence == again == boost.Evidence(rows) and once.formula == often.formula


@given(st.integers(0, 2**32 - 1), st.integers(1, 300), st.floats(1.1, 4))
def test_tempered_weights_keep_their_order_and_a_third_of_the_evidence(seed, rows, tail):
    weights = np.sort(np.random.default_rng(seed).zipf(tail, rows)).astype(float)
    found = tempered(weights, np.arange(rows))
    effective = found.sum() ** 2 / (found**2).sum()
    assert (np.diff(found) >= -1e-12).all() and effective >= rows / 3 - 1e-9
    assert found.sum() == pytest.approx(effective)
    if weights.sum() ** 2 / (weights**2).sum() > rows / 3:
        np.testing.assert_allclose(found / found[0], weights / weights[0])


def test_few_rows_change_the_scale_of_the_weights_more_than_their_proportions():
    start = Scorer(-3.0, {"company": 2.0, "votes": 2.0})
    examples = examples_in([pairs(30, lambda f: 8 * f("company") + 4 * f("votes") - 7)])
    company, votes = fit_formula(start, examples).weights
    assert company + votes > 8 and 1 < company / votes < 1.5


def test_a_targets_rows_correct_what_the_others_taught():
    def others(f):
        return 8 * (f("voters") > 0.5) - 6

    def target(f):
        return others(f) - 6 * (f("row_length") > 0.5)

    def accuracy(*own):
        scorer, _ = fit_scorer([pairs(300, others), pairs(60, others, 1), *own], 0)
        fresh = pairs(200, target, seed=1).arrays
        return ((scorer.margins(fresh["features"]) > 0) == fresh["hit"]).mean()

    assert accuracy() < 0.8 and accuracy(pairs(200, target, 2), pairs(40, target, 3)) > 0.92


def test_boosting_starts_no_threads_that_a_busy_machine_would_keep_waiting():
    script = """
import lightgbm, psutil
from tests.training.test_boost import fit_scorer, pairs
cells = [pairs(300, lambda f: 8 * (f("voters") > 0.5) - 5, part) for part in (0, 1)]
before = psutil.Process().num_threads()
assert len(fit_scorer(cells, 0)[0].trees.roots) and psutil.Process().num_threads() == before
"""
    root, environment = Path(__file__).parents[2], os.environ | {"OMP_NUM_THREADS": "4"}
    subprocess.run([sys.executable, "-c", script], cwd=root, env=environment, check=True)
