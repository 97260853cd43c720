import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from plt_spark.core.simd import LANES, aligned_zeros
from plt_spark.core.solver.dual import Problem, Targets, _gaps, ascend
from plt_spark.core.solver.family import (
    CERTAIN,
    Fit,
    Localizer,
    Weights,
    coarsen,
    fit_family,
    lane_bits,
    with_intercept,
)
from tests.samples import as_csr, random_rows

ROWS, WIDTH, CHILDREN = 80, 150, 19


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = random_rows(rng, ROWS, WIDTH, np.geomspace(0.5, 0.005, WIDTH)) / 3
    return X, rng.random((ROWS, CHILDREN)) < 0.3, rng.integers(1, 4, ROWS)


def prepare(X, Y, cost, fold=True):
    problem, columns = Localizer(as_csr(X), X.shape[1]).localize(np.arange(len(X)), cost, fold)
    row, child = np.nonzero(Y)
    return problem, columns, lane_bits(row.astype("i4"), child.astype("i2"), len(X), Y.shape[1])


def fitted(X, Y, cost, hinge=False, prune=0.0):
    fit = Fit(hinge, 0.0, prune, 1e-6, 3000, 1)
    weights, intercepts, _ = fit_family(*prepare(X, Y, cost), 0, Y.shape[1], fit)
    dense = np.zeros((Y.shape[1], X.shape[1]))
    dense[weights.node, weights.feature] = weights.weight
    return dense, intercepts


def reference(X, y, counts, hinge):
    options = {"C": 3.0, "fit_intercept": False, "tol": 1e-10, "max_iter": 10_000}
    model = (
        LinearSVC(dual=False, **options)
        if hinge
        else LogisticRegression(solver="newton-cg", **options)
    )
    return model.fit(np.c_[np.ones(len(X)), X], y, sample_weight=counts).coef_[0]


@pytest.mark.parametrize("hinge", [False, True])
def test_lanes_reach_scikit_learns_optimum(data, hinge):
    X, Y, counts = data
    problem, columns, bits = prepare(X, Y, 3.0 * counts, fold=False)
    w, a = aligned_zeros(LANES * columns.slots), aligned_zeros(LANES * ROWS)
    ascend(problem, Targets(bits[0], 0xFFFF, hinge), w, a, a[:0], 3000, 1e-6, 0)
    for lane in range(LANES):
        expected = reference(X, Y[:, lane], counts, hinge)[np.r_[0, columns.feature + 1]]
        np.testing.assert_allclose(w[lane::LANES], expected, atol=2e-4)


@pytest.mark.parametrize("hinge", [False, True])
def test_stored_weights_are_the_optimum_in_bfloat16(data, hinge):
    X, Y, counts = data
    assert ((X != 0).sum(axis=0) == 1).any()  # features private to one row take their own path
    dense, intercepts = fitted(X, Y, 3.0 * counts, hinge)
    for child in range(CHILDREN):
        expected = reference(X, Y[:, child], counts, hinge)
        assert intercepts[child] == pytest.approx(expected[0], abs=2e-4)
        np.testing.assert_allclose(dense[child], expected[1:], rtol=2**-8, atol=2e-4)


def test_pruning_drops_small_weights_and_no_intercept(data):
    X, Y, counts = data
    (full, intercepts), (pruned, kept) = (fitted(X, Y, 1.0 * counts, prune=p) for p in (0.0, 0.4))
    clear = abs(abs(full) - 0.4) > 0.005
    np.testing.assert_array_equal(pruned[clear], np.where(abs(full) > 0.4, full, 0)[clear])
    np.testing.assert_array_equal(kept, intercepts)


def test_a_node_that_sees_one_class_is_a_constant(data):
    X, Y, _ = data
    dense, intercepts = fitted(X, np.c_[np.ones(ROWS), np.zeros(ROWS), Y[:, 0]], np.ones(ROWS))
    assert list(intercepts[:2]) == [CERTAIN, -CERTAIN]
    assert not dense[:2].any() and dense[2].any()


@pytest.mark.parametrize("s", [-1000.0, -30.0, -1.5, 0.0, 0.7, 30.0, 1000.0])
@pytest.mark.parametrize("y", [-1, 1])
def test_both_forms_of_the_loss_agree_with_the_kernels_slope(s, y):
    t = (y + 1) / 2
    assert np.logaddexp(0, -y * s) == pytest.approx(np.logaddexp(0, s) - t * s, abs=1e-9)
    assert -y * expit(-y * s) == pytest.approx(expit(s) - t, abs=1e-12)
    # With C near 0 and no features, one step sets the dual to minus the slope at the intercept.
    problem, columns, bits = prepare(np.zeros((1, 1)), np.array([[t]]), np.array([1e-12]))
    w, a = aligned_zeros(LANES * columns.slots), aligned_zeros(LANES)
    w[0] = s
    ascend(problem, Targets(bits[0], 1, False), w, a, a[:0], 1, 0.0, 0)
    assert np.isfinite(w).all()
    assert -y * a[0] == pytest.approx(expit(s) - t, abs=1e-6)


def test_the_mean_of_the_last_pass_is_not_noisy_on_many_equal_rows():
    rng = np.random.default_rng(0)
    context = rng.integers(4, size=20_000)
    X, Y = np.eye(4)[context], rng.random((20_000, 8)) < (0.1 + 0.2 * context)[:, None]
    fit = Fit(False, 0.0, 0.0, 0.3, 50, 1)
    weights, intercepts, _ = fit_family(*prepare(X, Y, np.full(20_000, 10.0)), 0, 8, fit)
    probability = expit(weights.weight + intercepts[weights.node])
    assert np.abs(probability - (0.1 + 0.2 * weights.feature)).max() < 0.03


def test_the_cap_keeps_each_nodes_largest_weights():
    weights = Weights(np.array([0, 1, 0, 0]), np.arange(4), np.array([1.0, 0.5, -3.0, 2.0]))
    assert weights.largest(2).weight.tolist() == [0.5, -3.0, 2.0]


@pytest.mark.parametrize("hinge", [False, True])
def test_the_gaps_equal_a_plain_twins(hinge):
    rng = np.random.default_rng(0)
    X, Y = rng.random((30, 5), "f4"), rng.random((30, LANES)) < 0.4
    w, a = aligned_zeros(5 * LANES), aligned_zeros(30 * LANES)
    w[:], a[:] = rng.normal(size=len(w)), rng.random(len(a))
    private, cost = rng.random((2, 30), "f4")
    targets = Targets((Y << np.arange(LANES)).sum(axis=1).astype(np.uint16), 0xFFFF, hinge)
    duals = a.reshape(30, LANES)
    m = (2 * Y - 1) * (X @ w.reshape(5, LANES)) + (private * cost)[:, None] * duals
    p = np.maximum(2 * (1 - m), 0) if hinge else 1 / (1 + np.exp(m))
    found = _gaps(Problem(as_csr(X), private, cost, cost), targets, w, a)
    np.testing.assert_allclose(found, np.r_[abs(p - duals).sum(axis=0), duals.sum(axis=0)], 1e-3)


@pytest.mark.parametrize(("hinge", "size", "steps"), [(False, 7, 1), (False, 8, 2), (True, 8, 0)])
def test_a_step_equals_a_plain_twins(hinge, size, steps):
    rng = np.random.default_rng(0)
    x, y, cost = rng.random(size), rng.choice([-1, 1], LANES), 7.0
    w, a = aligned_zeros(size * LANES), aligned_zeros(LANES)
    w[:], a[:] = rng.normal(size=len(w)), rng.random(LANES)
    W, dual, curvature = w.reshape(size, LANES).copy(), a.copy(), cost * (x @ x)
    m, d = y * (x @ W), 0
    if hinge:
        d = np.maximum((2 * (1 - m) - dual) / (2 * curvature + 1), -dual)
    for _ in range(steps):
        p = expit(-m - curvature * d)
        h = np.clip(0.5, np.minimum(dual + d, p), np.maximum(dual + d, p))
        d = d + (p - dual - d) / (curvature * h * (1 - h) + 1)
    problem = Problem(as_csr(x[None]), *np.float32([[0], [x @ x], [cost]]))
    positive = np.uint16([((y > 0) << np.arange(LANES)).sum()])
    ascend(problem, Targets(positive, 0xFFFF, hinge), w, a, a[:0], 1, 0.0, 0)
    np.testing.assert_allclose(a, dual + d, atol=1e-5)
    np.testing.assert_allclose(w.reshape(size, LANES), W + np.outer(x, cost * d * y), atol=1e-4)


def test_rows_with_an_intercept_equal_a_plain_twins(data):
    x, squares = with_intercept(as_csr(data[0]))
    expected = np.c_[np.ones(ROWS), data[0]]
    assert [a.tolist() for a in x] == [a.tolist() for a in as_csr(expected)]
    np.testing.assert_allclose(squares, (expected**2).sum(axis=1), rtol=1e-5)


def test_stored_weights_are_the_middles_of_steps_of_the_cut():
    values = np.float32([0.5, 0.51, -0.99, 1.01, 3.1, -1000])
    coarsen(values, 0.5)
    assert values.tolist() == [0.75, 0.75, -0.75, 1.25, 3.25, -1000]
    coarsen(exact := np.float32([0.51, -0.001]), 0.0)
    assert exact.tolist() == np.float32([0.51, -0.001]).tolist()
