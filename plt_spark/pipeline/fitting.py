"""The stages that fit the nodes: light families whole, heavy ones in rounds over shards."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plt_spark.core.family import CERTAIN, Fit
from plt_spark.core.hashing import derive_seed
from plt_spark.core.regularization import default_prune, family_costs
from plt_spark.core.sparse import Array
from plt_spark.core.tree import Tree
from plt_spark.pipeline.embedding import Job
from plt_spark.pipeline.flow import Flow, GroupTask, Kept, Readdress, group, stored
from plt_spark.pipeline.plan import Plan, Sizes
from plt_spark.store.folder import Folder, LocalFolder
from plt_spark.store.manifest import Part
from plt_spark.tasks.sharding import RouteToShards, Sharded
from plt_spark.tasks.training import CountFamilies, FamilyRules, FitFamilies, RouteToFamilies
from plt_spark.tasks.writing import WriteWeights

_PART_WEIGHTS = 250_000


class Fitted(NamedTuple):
    intercepts: Array
    parts: list[Part]
    weights: int


def measure(job: Job, tree: Tree) -> Sizes:
    """Count each family's rows."""
    census = job.census
    sums = np.zeros((tree.nodes + 1, 2), np.int64)
    for i, blocks in enumerate(census.blocks):
        stage = job.engine.keep(blocks.map(CountFamilies(census.encoder, tree)), f"count-{i}")
        for c in stage.cells("counts"):
            sums[c.arrays["families"]] += c.arrays["sums"]
    sums[tree.leaves + 1, 0] = census.label_rows
    return Sizes(sums[:, 0], sums[:, 1], census.feature_rows)


def fit_nodes(job: Job, tree: Tree, sizes: Sizes, plan: Plan, folder: Folder, run: str) -> Fitted:
    """Fit every node, and write the weights table into the run's folder.

    This uses up the census's blocks. Light families go first, so that the blocks are gone
    before the rounds, which need the most room.
    """
    engine, census, rules = job.engine, job.census, _rules(job, tree, sizes)
    direct = folder if isinstance(folder, LocalFolder) and engine.tasks_can_write(folder) else None
    write = WriteWeights(tree.tree_of.astype(np.int8), direct, f"{run}/weights")
    stages = []
    if plan.tasks:
        route = RouteToFamilies(census.encoder, tree, plan.task)
        batch = min(_PART_WEIGHTS, (job.settings.task_memory_mb << 20) // 256)
        flow = group([b.map(route) for b in census.blocks], plan.tasks, FitFamilies(rules, batch))
        stages.append(engine.keep(flow.map(write), "fit"))
    if plan.heavy:
        stages.append(_fit_heavy(job, tree, plan, rules, write))
    else:
        census.drop_blocks()
    intercepts = np.full(tree.nodes, CERTAIN, np.float32)
    parts: list[Part] = []
    weights = 0
    if not direct:
        folder.remove(write.name)  # what an earlier attempt wrote
    for stage in stages:
        for c in stage.cells("intercepts"):
            intercepts[c.arrays["nodes"]] = c.arrays["values"]
        weights += sum(int(c.arrays["count"]) for c in stage.cells("written"))
        if direct:
            parts += [Part.model_validate_json(c.text()) for c in stage.cells("part")]
        else:
            parts += engine.write_parts(stage, write.table, folder, write.name)
    return Fitted(intercepts, parts, weights)


def _rules(job: Job, tree: Tree, sizes: Sizes) -> FamilyRules:
    solver, families = job.settings.solver, np.flatnonzero(tree.widths)
    hinge = solver.loss == "squared-hinge"
    c = family_costs(tree, sizes.rows, hinge, solver.c)[families]
    prune = default_prune(c, hinge) if solver.prune is None else np.full_like(c, solver.prune)
    seed = derive_seed(job.settings.seed, 3)
    fit = Fit(hinge, 0.0, 0.0, solver.tolerance, solver.max_epochs, seed)
    described = tree.starts[families], tree.widths[families], c, prune
    return FamilyRules(fit, families, *described, job.census.features, solver.max_weights)


def _fit_heavy(job: Job, tree: Tree, plan: Plan, rules: FamilyRules, write: WriteWeights) -> Kept:
    """Run the rounds, keep the heavy families' weights, and free the shards."""
    engine, task = job.engine, Sharded(rules, plan.heavy, plan.rounds)
    keys, families = task.addresses, np.array([h.family for h in plan.heavy])
    route = RouteToShards(job.census.encoder, tree, families, keys.shards.first)
    rows = [blocks.map(route) for blocks in job.census.blocks]
    shards = engine.keep(group(rows, keys.shards.count, task.open_shard), "shards")
    job.census.drop_blocks()
    flow = group([stored(shards, "up")], keys.buckets.count, task.open_bucket)
    buckets = engine.keep(flow, "buckets")

    def solve(turn: int, *state: Flow) -> Kept:
        fixed = stored(shards, "shard"), stored(buckets, "rho")
        flows = [*(flow.map(Readdress(keys.to_solvers)) for flow in fixed), *state]
        return engine.keep(group(flows, keys.solvers.count, task.solve_shard), f"round-{turn}")

    def merge(solved: Kept, merger: GroupTask) -> Flow:
        flows = [stored(buckets, "bucket").map(Readdress(keys.to_mergers)), stored(solved, "up")]
        return group(flows, keys.mergers.count, merger)

    solved = solve(1)
    for turn in range(2, plan.rounds + 1):
        before, agreed = solved, engine.keep(merge(solved, task.agree), f"agree-{turn}")
        proposed = stored(before, "up").map(Readdress(keys.to_sender))
        consensus = stored(agreed, "down").map(Readdress(keys.to_sharers))
        solved = solve(turn, stored(before, "duals"), proposed, consensus)
        agreed.drop()
        before.drop()
    shards.drop()
    weights = group([merge(solved, task.conclude)], len(plan.heavy), task.join_family)
    fitted = engine.keep(weights.map(write), "fit-heavy")
    buckets.drop()
    solved.drop()
    return fitted
