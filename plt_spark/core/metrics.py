"""Metrics of predicted labels against true ones. docs/metrics.md defines each."""

from __future__ import annotations

import numpy as np

from plt_spark.core.sparse import Array


def inverse_propensity(label_counts: Array, rows: int, a: float = 0.55, b: float = 1.5) -> Array:
    """Each label's weight 1 + (ln N - 1)(B + 1)^A (n + B)^-A, after Jain et al. (2016).

    Under three rows ln N - 1 is negative, and every weight is 1.
    """
    scale = max(np.log(max(rows, 1)) - 1, 0.0) * (b + 1) ** a
    return 1 + scale * (np.asarray(label_counts, np.float64) + b) ** -a
