"""The default strength of regularisation and pruning."""

from __future__ import annotations

import numpy as np

from plt_spark.core.sparse import Array
from plt_spark.core.tree import Tree


def family_costs(tree: Tree, rows: Array, hinge: bool) -> Array:
    return np.full(tree.nodes + 1, 1.0 if hinge else 20.0)


def default_prune(hinge: bool) -> float:
    return 0.1 if hinge else 0.3
