import numpy as np
import pytest

from plt_spark.core.admm import add_proposal
from plt_spark.core.tree import Tree
from plt_spark.data.memory import rows_from_memory
from plt_spark.pipeline.census import take_census
from plt_spark.pipeline.embedding import Job
from plt_spark.pipeline.events import Events
from plt_spark.pipeline.fitting import fit_nodes, measure
from plt_spark.pipeline.local import LocalEngine
from plt_spark.pipeline.plan import Plan, Sizes, make_plan
from plt_spark.settings import resolve_settings
from plt_spark.store.folder import LocalFolder
from plt_spark.tasks.sharding import Unit
from tests.samples import random_tree

ROWS, WIDTH, LABELS = 6000, 3000, 20


@pytest.fixture(scope="module")
def data():
    """Long-tailed features, as in text, and labels that they partly explain."""
    rng = np.random.default_rng(0)
    X = (rng.random((ROWS, WIDTH)) < 3 / np.arange(5, WIDTH + 5)).astype("f4")
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)
    margins = 3 * X @ rng.normal(size=(WIDTH, LABELS)) + rng.logistic(size=(ROWS, LABELS))
    return X, (margins > 4) | (margins == margins.max(axis=1, keepdims=True))


def objective(data, tmp_path, loss, c, shards):
    import pyarrow.parquet as pq

    X, Y = data
    solver = {"loss": loss, "c": c, "prune": 0, "tolerance": 0.001, "max_epochs": 500}
    settings, engine = resolve_settings({"solver": solver}), LocalEngine(Events())
    census = take_census(engine, [rows_from_memory(X, Y.astype(int))], {}, settings)
    job, tree = Job(engine, settings, census), Tree.flat(LABELS)
    sizes = measure(job, tree)
    plan = make_plan(tree, sizes, settings, 1)
    if shards:
        units = [
            Unit(1, g, 0, ever, g * shards, shards, 3 * g, 3) for g, ever in enumerate([0xFFFF, 15])
        ]
        plan = Plan(plan.task, 0, units, 15, 0, 0, 0)
    fitted = fit_nodes(job, tree, sizes, plan, LocalFolder(tmp_path), f"run-{shards}")
    table = pq.read_table(tmp_path / f"run-{shards}" / "weights").to_pydict()
    W = np.zeros((WIDTH, LABELS))
    W[census.encoder.space.keys[table["feature"]], np.array(table["node"]) - 1] = table["weight"]
    m = (2 * Y - 1) * (X @ W + fitted.intercepts[1:])
    losses = np.logaddexp(0, -m) if loss == "logistic" else np.maximum(0, 1 - m) ** 2
    return c * losses.sum() + ((W**2).sum() + (fitted.intercepts[1:] ** 2).sum()) / 2


@pytest.mark.parametrize(("loss", "c"), [("logistic", 10), ("squared-hinge", 1)])
def test_sixteen_shards_come_within_one_percent_in_fifteen_rounds(data, tmp_path, loss, c):
    whole, sharded = (objective(data, tmp_path, loss, c, shards) for shards in (0, 16))
    assert whole * 0.999 < sharded < whole * 1.01


def test_proposals_add_up_as_in_numpy():
    m, place = np.random.default_rng(0).random((3, 16), np.float32), np.array([4, 0, 2], "i4")
    summed, expected = np.ones((5, 16), "f4"), np.ones((5, 16), "f4")
    add_proposal(summed, place, m)
    expected[place] += m
    np.testing.assert_array_equal(summed, expected)


@pytest.mark.parametrize("seed", range(4))
def test_a_plan_covers_every_family_once_within_memory_whatever_the_cluster(seed):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, 400, trees=2)
    rows = tree.fold_up(rng.integers(1, 20_000, 400), np.add)
    rows = np.r_[rows[0] + 1, rows]
    sizes, settings = (
        Sizes(rows, 30 * rows, rng.integers(1, 99, 50_000)),
        resolve_settings({"task_memory_mb": 64}),
    )
    small, large = (make_plan(tree, sizes, settings, slots) for slots in (1, 500))
    assert small.units == large.units and small.units
    for plan in (small, large):
        heavy = np.isin(np.arange(tree.nodes + 1), [unit.family for unit in plan.units])
        np.testing.assert_array_equal((plan.task >= 0) + heavy.astype(int), tree.widths > 0)
        assert plan.largest_task_bytes <= 64 << 20
