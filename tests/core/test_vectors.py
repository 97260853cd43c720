"""The kernels of the learned vectors beside plain twins."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plt_spark.core.ranker import dense, learning
from plt_spark.core.ranker.features import COLUMN, FEATURES
from plt_spark.core.ranker.learning import ONE, SHARPNESS, Descent, Sample, Step, Table
from plt_spark.core.ranker.nearest import VISITED, LabelVectors
from plt_spark.core.ranker.vectors import Terms, Vectors
from plt_spark.core.sparse import row_of_each
from tests.samples import as_csr, as_dense, as_lists, random_rows

SEEDS = st.integers(0, 2**32 - 1)


def close(actual, expected, atol=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=atol)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def unit(vectors):
    vectors = vectors.astype(np.promote_types(vectors.dtype, np.float32))
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


@given(SEEDS, st.integers(0, 110), st.integers(1, 600), st.integers(1, 3), st.integers(0, 3))
def test_product_equals_numpys_in_any_layout_and_batch(seed, rows, depth, lanes, layout):
    rng = np.random.default_rng(seed)
    left = normal(rng, depth, rows).T if layout & 1 else normal(rng, rows, depth)
    right = normal(rng, 16 * lanes, depth).T if layout & 2 else normal(rng, depth, 16 * lanes)
    out, again = np.ones((2, rows, 16 * lanes), np.float32)
    dense.product(left, right, out)
    close(out, left.astype(float) @ right)
    dense.product(left[rows // 3 :], right, again[rows // 3 :])
    assert np.array_equal(out[rows // 3 :], again[rows // 3 :])


@given(SEEDS)
def test_sums_of_a_table_in_32_bits_and_in_8(seed):
    rng = np.random.default_rng(seed)
    matrix, table, out = random_rows(rng, 7, 20), normal(rng, 20, 48), np.ones((7, 48), "f4")
    dense.sum_rows(as_csr(matrix), table, out)
    close(out, matrix @ table)
    small, scale = dense.to_bytes(table)
    assert (abs(small * scale[:, None] - table) <= 0.501 * scale[:, None]).all()
    dense.sum_rows(as_csr(matrix * scale), small, out)
    close(out, matrix @ (small * scale[:, None]))


def test_thinning_keeps_its_share_and_every_own_term():
    matrix = 1 + np.random.default_rng(0).random((300, 50), np.float32)
    rows = np.arange(299, 0, -2)
    kept, other = (as_dense(learning.thinned(as_csr(matrix), rows, 0.7, 40, s), 50) for s in (1, 2))
    assert np.array_equal(kept, matrix[rows] * (kept > 0)) and kept[:, 40:].all()
    assert (kept[:, :40] > 0).mean() == pytest.approx(0.7, abs=0.02)
    assert (kept * other > 0)[:, :40].mean() == pytest.approx(0.49, abs=0.02)


@given(SEEDS)
def test_a_step_of_adagrad_equals_its_twin(seed):
    rng = np.random.default_rng(seed)
    matrix, slopes = random_rows(rng, 9, 30, 0.1), normal(rng, 9, 32)
    used, users = learning.by_term(as_csr(matrix), 30)
    assert sorted(used) == np.flatnonzero(matrix.any(axis=0)).tolist()
    table = Table(rng.integers(-(2**15), 2**15, (30, 32), np.int16), rng.random(30, np.float32))
    gradient = matrix.T @ slopes
    squares = table.squares + (gradient**2).mean(axis=1)
    expected = table.vectors - 0.5 * ONE * gradient / np.sqrt(squares)[:, None]
    learning.descend(users, slopes, used, table, 0.5)
    assert abs(table.vectors - expected.clip(-(2**15), 2**15 - 1)).max() < 0.51
    close(table.squares, squares)


@given(SEEDS, st.integers(1, 20), st.integers(1, 3))
def test_slopes_are_the_derivatives_of_the_loss(seed, labels, threads):
    rng, rows = np.random.default_rng(seed), 5
    terms = rng.random((rows + labels, 60), np.float32) - 0.5
    table = Table((ONE * normal(rng, 60, 16)).astype(np.int16), np.zeros(60, np.float32))
    true = rng.random((rows, labels)) < 0.3
    offset, weights = rng.random(labels, np.float32), rng.random(rows, np.float32)

    def loss(sums):
        each = np.exp(SHARPNESS * unit(sums[:rows]) @ unit(sums[rows:]).T + offset)
        false = (each * ~true).sum(axis=1, keepdims=True)
        return (weights[:, None] * true * np.log1p(false / each)).sum()

    truth = as_lists([np.flatnonzero(row) for row in true])
    step = Step(as_csr(terms), truth, weights, offset, None, None)
    with ThreadPoolExecutor(threads) as pool:
        slopes = Descent(table, pool, threads).slopes(step)
    sums = terms.astype(float) @ table.vectors / ONE
    change = 1e-6 * rng.standard_normal(slopes.shape)
    close((slopes * change).sum(), (loss(sums + change) - loss(sums - change)) / 2, 1e-8)


def test_learning_finds_the_labels_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    label = np.arange(900) % 30
    rows = (np.arange(120) // 4 == label[:, None]) * (rng.random((900, 120)) < 0.8)
    rows = np.c_[unit(rows + (rng.random((900, 120)) < 0.02)), np.zeros((900, 30))].astype("f4")
    own = as_csr(np.eye(150, dtype=np.float32)[120:])
    sample = Sample(as_csr(rows), np.ones(900, np.float32), as_lists(label[:, None]), own, 120)
    start = (0.1 * ONE * normal(rng, 150, 32)).astype(np.int16)
    one, three = (Table(start.copy(), np.zeros(150, np.float32)) for _ in range(2))
    learning.learn(one, sample, 3, 0, 1)
    learning.learn(three, sample, 3, 0, 3)
    assert np.array_equal(one.vectors, three.vectors)
    assert ((rows @ one.vectors @ unit(one.vectors[120:]).T).argmax(axis=1) == label).mean() > 0.9


@given(SEEDS, st.integers(1, 50))
def test_nearest_labels_of_a_small_vocabulary_are_exact(seed, keep):
    rng = np.random.default_rng(seed)
    label, vectors = rng.permutation(60)[:40], dense.to_bytes(normal(rng, 40, 32))[0]
    index, queries = LabelVectors.clustered(60, label, vectors, 0), unit(normal(rng, 4, 32))
    expected = np.zeros((4, 60))
    expected[:, label] = queries @ unit(vectors).T
    cosines = index.cosines(queries, as_lists([range(60)] * 4)).reshape(4, 60)
    close(cosines, expected, 3e-4)
    found = index.nearest(queries, keep)
    for own, items in zip(cosines, np.split(found.items, found.indptr[1:-1]), strict=True):
        assert sorted(own[items]) == sorted(own[own > 0])[-keep:] and len(set(items)) == len(items)


def test_of_equal_labels_no_more_are_found_than_were_asked_for():
    index = LabelVectors.clustered(5000, np.arange(5000), np.ones((5000, 16), np.int8), 0)
    found = index.nearest(unit(np.float32([[1] * 16, [0] * 16])), 7)
    assert found.indptr.tolist() == [0, 7, 7]


def test_a_large_vocabulary_is_searched_in_a_few_of_its_clusters():
    rng, count = np.random.default_rng(0), 5 * VISITED
    topics = normal(rng, 200, 32)
    vectors = dense.to_bytes(topics[np.arange(count) % 200] + 0.5 * normal(rng, count, 32))[0]
    index, queries = LabelVectors.clustered(count, np.arange(count), vectors, 0), unit(topics[:20])
    visited = np.diff(index.nearest(queries, count).indptr)
    assert visited.max() < VISITED + np.diff(index.starts).max() < count / 4
    best = np.argsort(-queries @ unit(vectors).T)[:, :10]
    found = index.nearest(queries, 10).items.reshape(20, 10)
    assert np.mean([np.isin(a, b) for a, b in zip(best, found, strict=True)]) > 0.95


@given(SEEDS)
def test_the_features_of_vectors_equal_their_twins(seed):
    rng = np.random.default_rng(seed)
    terms, scale = dense.to_bytes(normal(rng, 20, 32))
    own = dense.to_bytes(normal(rng, 12, 32))[0]
    vectors = Vectors(
        np.arange(20), terms, scale, LabelVectors.clustered(12, np.arange(12), own, 0)
    )
    parts = [random_rows(rng, 3, 25, 0.6) for _ in Terms._fields]  # five terms have no vector
    keyed = (m._replace(indices=m.indices.astype(np.int64)) for m in map(as_csr, parts))
    pairs = as_lists([rng.permutation(12)[:size] for size in (1, 5, 12)])
    listed, tree = (row_of_each(pairs.indptr), pairs.items), np.zeros((3, 12))
    features = np.zeros((18, len(FEATURES)), np.float32)
    tree[listed] = features[:, COLUMN["tree"]] = 0.1 + rng.random(18)
    vectors.describe(vectors.encode(Terms(*keyed)), pairs, features)

    content, words, grams = (part[:, :20] @ (terms * scale[:, None]) for part in parts)
    queries = {
        "vector": content + words + grams,
        "title_vector": words + grams,
        "text_vector": content,
        "vector_company": tree @ unit(own),
    }
    for name, query in queries.items():
        cosines = np.where(tree > 0, unit(query) @ unit(own).T, -np.inf)
        gaps = cosines - cosines.max(axis=1, keepdims=True)
        close(features[:, COLUMN[name]], cosines[listed], 5e-4)
        close(features[:, COLUMN[f"{name}_gap"]], gaps[listed], 5e-4)
    whole = np.full((3, 12), -np.inf)
    whole[listed] = features[:, COLUMN["vector"]]
    shares = np.exp(SHARPNESS * whole) / np.exp(SHARPNESS * whole).sum(axis=1, keepdims=True)
    close(features[:, COLUMN["vector_share"]], np.log(shares[listed]))
    close(features[:, COLUMN["vector_rank"]], 1 / (1 + np.argsort(np.argsort(-whole)))[listed])
