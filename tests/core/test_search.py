import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from plt_spark.core.metrics.decisions import Calibration
from plt_spark.core.search.layout import Packing, assemble, lay_out
from plt_spark.core.search.searcher import Searcher
from plt_spark.core.search.waves import Visits
from plt_spark.core.solver.family import Weights
from plt_spark.core.tree.structure import Tree
from tests.samples import as_csr, as_dense, as_lists, random_rows, random_tree

SEEDS, LABELS = st.integers(0, 2**32), st.integers(1, 90)


class Case:
    """A random model, and every node's product by plain arithmetic."""

    def __init__(self, seed, labels, trees=1, rows=6, lift=0):
        self.rng = rng = np.random.default_rng(seed)
        self.tree = tree = random_tree(rng, labels, trees)
        hinge, rescale, width = bool(seed & 1), seed % 3 == 0, int(rng.choice([5, 60, 900]))
        W = np.round(8 * random_rows(rng, tree.nodes, width, rng.random(width) ** 4)) / 8
        bias = rng.normal(lift, size=tree.nodes).astype("f4")
        self.counts = np.arange(labels) * 7 % 5
        X = random_rows(rng, rows, width) / np.sqrt(width)
        X[0] = 0
        node, feature = np.nonzero(W)
        piece = lay_out(
            tree, Weights(node.astype("i4"), feature.astype("i4"), W[node, feature]), width
        )
        self.searcher, self.x = (
            Searcher(tree, bias, assemble(tree, [piece]), self.counts, hinge, rescale),
            as_csr(X),
        )
        s = X.astype("f8") @ W.T + bias
        factor = np.exp(-np.minimum(np.maximum(0, 1 - s) ** 3, 60)) if hinge else expit(s)
        self.products = factor.copy()
        for v, parent in enumerate(tree.parent):
            if parent >= 0:
                total = (
                    np.minimum(factor[:, tree.parent == parent].sum(axis=1), 1) if rescale else 1
                )
                self.products[:, v] *= self.products[:, parent] / total
        self.scores = self.products[:, tree.leaves].mean(axis=1)

    def check_scores(self, labels, scores):
        assert all(len(set(row)) == len(row) for row in labels)
        close(scores, np.take_along_axis(self.scores, labels, axis=1))


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-30)


def best(values, k):
    return -np.sort(-values, axis=1)[:, :k]


@given(SEEDS, LABELS, st.integers(1, 100))
def test_top_k_equals_scoring_every_label(seed, labels, k):
    case = Case(seed, labels)
    found, scores = case.searcher.top_k(case.x, k)
    close(scores, best(case.scores, k))
    case.check_scores(found, scores)


@given(SEEDS, LABELS, st.integers(1, 12), st.sampled_from([2, 30, -30]))
def test_equal_scores_rank_by_count_and_then_by_position(seed, labels, k, lift):
    case = Case(seed, labels, lift=lift)
    scores = case.searcher.score_labels(case.x, as_lists([range(labels)] * 6)).reshape(6, -1)
    expected = [sorted(range(labels), key=lambda j: (-s[j], -case.counts[j]))[:k] for s in scores]
    assert case.searcher.top_k(case.x, k)[0].tolist() == expected


@given(SEEDS, LABELS, st.integers(1, 12), st.sampled_from([0, 2, 30, -30]), st.booleans())
def test_a_batch_in_waves_equals_a_row_at_a_time(seed, labels, k, lift, cramped):
    case = Case(seed, labels, rows=70, lift=lift)
    if cramped:  # with no room for its waiting nodes, a batch goes a row at a time
        case.searcher._local.visits = Visits.room(70), Visits.room(70)
    found, scores = case.searcher.top_k(case.x, k)
    each = [case.searcher.top_k(case.x.slice(i, i + 1), k) for i in range(70)]
    np.testing.assert_array_equal(found, np.vstack([one[0] for one in each]))
    np.testing.assert_array_equal(scores, np.vstack([one[1] for one in each]))
    case.check_scores(found, scores)


def test_each_familys_checksum_is_its_plain_sum():
    rng = np.random.default_rng(0)
    tree, weights = Tree.flat(30), rng.normal(size=(30, 50)).astype("f4")
    node, feature = (index.astype("i4") for index in np.nonzero(weights))
    piece = lay_out(tree, Weights(node + 1, feature, weights.ravel()), 50)
    plain = sum(word * (2 * i + 1) for i, word in enumerate(piece.words.tolist()))
    assert piece.spans[:, 2:4].tolist() == [[len(piece.words), plain]]


@given(SEEDS, st.sampled_from([3, 64, 128, 129]), st.sampled_from([1, 30, 255, 256]), st.booleans())
def test_a_palette_is_used_where_it_fits_and_changes_no_weight(seed, width, values, palettes):
    rng, tree, features = np.random.default_rng(seed), Tree.flat(width), 3000
    listed = (0xBE80 + np.arange(values, dtype=np.uint32) << 16).view(np.float32)
    node, feature = np.nonzero(rng.random((width, features)) < rng.random(features) ** 2.5)
    W, order = np.zeros((width, features), np.float32), rng.permutation(len(node))
    W[node, feature] = np.resize(listed, len(node))
    weights = Weights(node.astype("i4") + 1, feature.astype("i4"), W[node, feature]).take(order)
    piece = lay_out(tree, weights, features, Packing(palettes=palettes))
    assert piece.spans[0, 4] == (values + 1) * (palettes and width <= 128 and values < 256)
    searcher = Searcher(
        tree, np.zeros(tree.nodes), assemble(tree, [piece]), np.ones(width), False, False
    )
    every = as_csr(np.ones((1, features), np.float32))
    np.testing.assert_array_equal(searcher.weights_of(np.arange(1, width + 1), every), W)
    X = random_rows(rng, 3, features) / 50
    scores = searcher.score_labels(as_csr(X), as_lists([range(width)] * 3))
    close(scores.reshape(3, -1), expit(X.astype("f8") @ W.T) / 2)


@given(SEEDS, LABELS, st.integers(1, 8), st.booleans())
def test_weighted_and_restricted_top_k_equals_brute_force(seed, labels, k, calibrated):
    case = Case(seed, labels)
    weights = np.where(case.rng.random(labels) < 0.3, -1, case.rng.integers(0, 9, labels))
    curve = Calibration(np.array([0, 0.01, 0.3, 1]), np.array([0, 0.2, 0.5, 0.9]))
    curve = curve if calibrated else Calibration.identity()
    found, scores = case.searcher.top_k(case.x, k, weights=weights, calibration=curve)
    assert (weights[found] >= 0).all()
    priority = (curve.apply(case.scores) * weights)[:, weights >= 0]
    close(curve.apply(scores) * weights[found], best(priority, k))
    case.check_scores(found, scores)


@given(SEEDS, LABELS, st.integers(1, 3), st.booleans())
def test_threshold_search_equals_scoring_every_label(seed, labels, trees, each):
    case = Case(seed, labels, trees)
    thresholds = case.rng.random(labels if each else 1) ** 4
    got = as_dense(case.searcher.above(case.x, thresholds), labels)
    clear = abs(case.scores - thresholds) > 1e-3 * thresholds
    close(got[clear], np.where(case.scores >= thresholds, case.scores, 0)[clear])


@given(SEEDS, LABELS, st.integers(1, 4), st.integers(1, 100))
def test_a_beam_returns_k_labels_no_worse_than_a_plain_beam(seed, labels, beam, k):
    case = Case(seed, labels)
    found, scores = case.searcher.top_k(case.x, k, beam=beam)
    assert found.shape[1] == min(k, labels)
    case.check_scores(found, scores)
    for products, got in zip(case.products, scores, strict=True):
        level, reached = [0], []
        while level:
            children = np.flatnonzero(np.isin(case.tree.parent, level))
            reached += list(products[children[case.tree.label[children] >= 0]])
            inner = children[case.tree.label[children] < 0]
            level = list(inner[np.argsort(-products[inner])][:beam])
        if len(reached) >= k:
            close(got, sorted(reached, reverse=True)[:k])


@given(SEEDS, LABELS, st.integers(2, 3), st.integers(1, 6))
def test_an_ensemble_ranks_its_trees_candidates_by_their_mean(seed, labels, trees, k):
    case = Case(seed, labels, trees)
    found, scores = case.searcher.top_k(case.x, k)
    case.check_scores(found, scores)
    each = case.products[:, case.tree.leaves]
    ranked = -np.sort(-each, axis=2)
    surely = each > 1.001 * ranked[:, :, [min(k, labels - 1)]]
    assert (scores >= 0.999 * best(np.where(surely.any(axis=1), case.scores, 0), k)).all()
    close(case.searcher.top_k(case.x, labels)[1], best(case.scores, labels))


@given(SEEDS, LABELS, st.integers(2, 4), st.integers(1, 10), st.sampled_from([0, 3]))
def test_an_ensembles_first_labels_do_not_depend_on_k(seed, labels, trees, k, beam):
    case = Case(seed, labels, trees)
    found, most = (case.searcher.top_k(case.x, n, beam=beam)[0] for n in (k, 10))
    assert np.array_equal(found, most[:, :k])


@given(SEEDS, LABELS, st.integers(1, 3))
def test_given_labels_and_nodes_get_their_products(seed, labels, trees):
    case = Case(seed, labels, trees)
    close(case.searcher.score_labels(case.x, as_lists([range(labels)] * 6)), case.scores.ravel())
    nodes = as_lists([range(case.tree.nodes)] * 6)
    close(case.searcher.score_nodes(case.x, nodes), case.products.ravel())


def test_threads_and_full_buffers_change_nothing():
    case = Case(2, 80, rows=700)
    for one, many in zip(*(case.searcher.top_k(case.x, 3, threads=t) for t in (1, 3)), strict=True):
        np.testing.assert_array_equal(one, many)
    for threads in (1, 3):
        close(as_dense(case.searcher.above(case.x, np.zeros(1), threads), 80), case.scores)
