import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from plt_spark.data.memory import rows_from_memory
from plt_spark.errors import InputError

DENSE = np.array([[1.0, 0, 2], [0, 3, 0]])
FEATURES = [{0: 1, 2: 2}, {1: 3}]


@pytest.mark.parametrize(
    "X",
    [
        DENSE,
        DENSE.tolist(),
        DENSE.astype(np.float16),
        DENSE.astype(">i4"),
        DENSE.astype(object),
        np.asfortranarray(DENSE),
        np.repeat(DENSE, 2, axis=1)[:, ::2],
        pd.DataFrame(DENSE),
        sp.csr_matrix(DENSE),
        sp.csc_array(DENSE.astype(np.uint8)),
        sp.lil_matrix(DENSE),
        sp.csr_matrix(([1, 1, 1, 3, 0], [2, 0, 2, 1, 2], [0, 3, 5])),
    ],
)
def test_forms_of_a_matrix(read, X):
    rows = rows_from_memory(X)
    assert (rows.width, [x for x, _ in read.pairs([rows])]) == (3, FEATURES)


def test_one_row_and_no_rows(read):
    assert read.pairs([rows_from_memory(DENSE[0])]) == [(FEATURES[0], None)]
    assert len(rows_from_memory(DENSE[:0])) == len(rows_from_memory(sp.csr_matrix((0, 3)))) == 0


def test_rows_do_not_share_the_callers_memory():
    X = sp.csr_matrix(DENSE, dtype=np.float32)
    rows_from_memory(X).features.values[:] = 9
    assert (X.toarray() == DENSE).all()


@pytest.mark.parametrize(
    "X", [["é", None], np.array(["é", ""]), pd.Series(["é", np.nan]), pd.DataFrame(["é", ""])]
)
def test_forms_of_text(X):
    assert rows_from_memory(X).text.to_pylist() == ["é", ""]


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        ([[1, 0, 1], []], [[1, 0], []]),
        ([{"a"}, ("b", "c")], [["a"], ["b", "c"]]),
        (np.array([[1, 0, 1], [0, 0, 0]]), [[0, 2], []]),
        (sp.csc_matrix([[True, False], [True, True]]), [[0], [0, 1]]),
        (np.array([7.0, 9.0]), [[7], [9]]),
        (np.array([[7], [9]]), [[7], [9]]),
        (pd.Series(["a b", None]), [["a b"], []]),
    ],
)
def test_forms_of_labels(y, labels):
    assert rows_from_memory(DENSE, y).labels.to_pylist() == labels


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.array([[1], [np.nan]]), None, "row 1: .*NaN"),
        (sp.csr_matrix([[1e300]]), None, "row 0: .*too large"),
        (sp.csr_matrix(([1.0], [7], [0, 1]), shape=(1, 3)), None, "outside 0 to 2"),
        (np.ones((1, 1, 1)), None, "1-D or 2-D"),
        (DENSE * 1j, None, "real numbers"),
        ([[1], [1, 2]], None, "neither a matrix"),
        (["a", 3], None, "row 1: expected a string"),
        (DENSE, [[1]], "X has 2 rows, but y has 1"),
        (DENSE, [[1], ["1"]], "all strings, or all whole numbers"),
        (DENSE, [0.5, 1], "whole numbers"),
        (DENSE, np.array([[1, 2], [3, 4]]), "only 0 and 1"),
    ],
)
def test_bad_input(X, y, message):
    with pytest.raises(InputError, match=message):
        rows_from_memory(X, y)
