import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plt_spark.core.tree.embeddings import nearest, reweighted, select, sum_rows
from plt_spark.core.tree.kmeans import Clusterer, assign_balanced
from plt_spark.core.tree.shape import Shape, subdivide
from plt_spark.core.tree.structure import Tree, find_fault
from plt_spark.runtime.jit import kernel
from tests.samples import as_csr, as_dense, as_lists, random_rows


def unit(X):
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-30)


@given(st.integers(0, 2**32), st.integers(1, 40))
def test_embeddings_are_normalised_sums_cut_to_their_largest(seed, keep):
    rng = np.random.default_rng(seed)
    X, counts = np.round(2 * random_rows(rng, 12, 30)), rng.integers(1, 4, 12)
    groups = [rng.choice(12, rng.integers(5), replace=False) for _ in range(6)]
    sums = np.array([counts[g] @ X[g] for g in groups])
    cut = as_dense(sum_rows(as_csr(X), counts, as_lists(groups), 30, keep, unit=False), 30)
    assert ((cut == sums) | (cut == 0)).all()
    np.testing.assert_array_equal(np.sort(abs(cut))[:, -keep:], np.sort(abs(sums))[:, -keep:])
    assert (np.count_nonzero(cut, axis=1) <= keep).all()
    scaled = sum_rows(as_csr(X), counts, as_lists(groups), 30, keep, unit=True)
    np.testing.assert_allclose(as_dense(scaled, 30), unit(cut), atol=1e-6)


@given(st.integers(0, 2**32))
def test_reweighted_rows_are_the_normalised_products(seed):
    rng = np.random.default_rng(seed)
    X, factors = random_rows(rng, 12, 30), rng.uniform(1, 100, 30).astype(np.float32)
    X[3] = 0
    found = reweighted(as_csr(X), factors)
    assert found.values.dtype == np.float32
    np.testing.assert_allclose(as_dense(found, 30), unit(X * factors), atol=1e-6)


@kernel
def selected(values, rank):
    return select(values, rank)


@given(st.lists(st.integers(-4, 9), min_size=1, max_size=60), st.integers(0, 59))
def test_select_puts_one_value_in_its_sorted_place(listed, rank):
    values, rank = np.float32(listed), rank % len(listed)
    assert selected(values, rank) == sorted(listed)[rank] == values[: rank + 1].max()
    assert values[rank:].min() == values[rank] and sorted(values) == sorted(listed)


def test_nearest_is_the_largest_dot_product():
    rng = np.random.default_rng(0)
    X, anchors = random_rows(rng, 30, 20, 0.8), random_rows(rng, 7, 20, 0.8)
    best, product = nearest(as_csr(X), as_csr(anchors), 20)
    np.testing.assert_array_equal(best, (X @ anchors.T).argmax(axis=1))
    np.testing.assert_allclose(product, (X @ anchors.T).max(axis=1), atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_split_is_a_fixed_point_of_plain_balanced_two_means(seed):
    rng = np.random.default_rng(seed)
    topic = rng.permutation(60) < 30
    X = unit(
        rng.random((60, 40))
        * (rng.random((60, 40)) < 0.6)
        * ((np.arange(40) < 20) == topic[:, None])
    )
    rows = np.arange(60)
    Clusterer(as_csr(X), 40, 20).split(rows, [30, 30], seed)
    centroids = unit(np.array([X[rows[:30]].sum(axis=0), X[rows[30:]].sum(axis=0)]))
    assert set(np.argsort(X @ (centroids[1] - centroids[0]))[:30]) == set(rows[:30])
    assert len(set(topic[rows[:30]])) == 1


@pytest.mark.parametrize("X", [np.zeros((101, 3)), unit(np.ones((101, 3)))])
def test_identical_or_empty_embeddings_end_as_a_permutation(X):
    rows = np.arange(101)
    Clusterer(as_csr(X), 3, 1000).arrange(rows, Shape(3, 4), 0)
    assert sorted(rows) == list(range(101))


@given(st.integers(1, 3000), st.integers(2, 16), st.integers(2, 70))
def test_the_shape_is_balanced_and_within_its_limits(labels, arity, max_leaves):
    flat, root = Tree.flat(labels), np.array([0])
    tree = subdivide(flat, root, flat.children(root), Shape(arity, max_leaves))
    assert find_fault(tree, labels) is None
    sizes = tree.fold_up(np.ones(labels, int), np.add)
    for node in np.flatnonzero(tree.label < 0):
        children = tree.children(np.array([node])).items
        assert len(children) <= (max_leaves if tree.label[children[0]] >= 0 else arity)
        assert np.ptp(sizes[children]) <= 1


def test_balanced_assignment_fills_its_sizes_and_follows_preference():
    rng = np.random.default_rng(0)
    wanted = np.repeat(np.arange(3), [40, 30, 30])
    similarity = (np.eye(3)[wanted] + 0.3 * rng.random((100, 3)) + [2, 0, 0]).astype("f4")
    np.testing.assert_array_equal(assign_balanced(similarity, [40, 30, 30]), wanted)
    assert np.bincount(assign_balanced(0 * similarity, [34, 33, 33])).tolist() == [34, 33, 33]
