"""Fitting heavy families over shards of their rows.

A family's rows are in *shards*, which shards.py stored, and its children form *groups* of sixteen.
Feature 0 is the intercept, and model feature j is j + 1. For a *streamed* family, a task for each
group reads the shards in turn, and solves as it would a light one.

The others are fitted in rounds of consensus ADMM; admm.py has the method. Their features are
split into *buckets* by number. A shard or a bucket is stored once, and in each round a task for
each group reads it: a shard's solver sends each bucket's merger a slice of its proposal, and gets a
slice of the consensus back. No task holds more than a shard or a bucket, and the driver neither.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plt_spark.core.hashing import derive_seed
from plt_spark.core.simd import LANES, aligned_zeros
from plt_spark.core.solver import admm
from plt_spark.core.solver.dual import Problem, Targets, ascend_in_pieces, rescaled
from plt_spark.core.solver.family import Weights, prune_dense, with_constants
from plt_spark.core.solver.prior import Centre, usage_of
from plt_spark.core.sparse import Array, offsets
from plt_spark.engine.cells import Cell, cell, joined, of_kind
from plt_spark.engine.events import Fact, Notice
from plt_spark.engine.flow import (
    Flow,
    GroupTask,
    Readdress,
    StageOutput,
    Step,
    group,
    stored,
    stream,
)
from plt_spark.training.fit.addresses import Addresses
from plt_spark.training.fit.earlier import split
from plt_spark.training.fit.light import FamilyRules
from plt_spark.training.fit.plan import Heavy
from plt_spark.training.fit.shards import by_bucket
from plt_spark.training.job import Job
from plt_spark.training.routing import expanded


def fit_heavy(job: Job, task: Sharded, shards: StageOutput, write: Step) -> StageOutput:
    """Fit the heavy families from their stored shards."""
    engine, keys, rules = job.engine, task.addresses, task.rules
    streamed = sum(h.streamed for h in task.heavy)
    job.events(Notice(f"heavy families: {len(task.heavy):,}, of which {streamed:,} streamed"))
    kept, results = [], []
    if keys.streams.count:
        pieces = stored(shards, "piece").map(Readdress(keys.to_streams))
        kept.append(engine.keep(stream([pieces], keys.streams.count, task.solve_stream), "streams"))
        results += [stored(kept[-1], kind) for kind in ("weights", "intercepts", "unconverged")]
        results += [stored(kept[-1], "touched")] if rules.earlier else []
    if keys.solvers.count:
        results += _in_rounds(job, task, shards, kept)
    shards.drop("piece", "shard", "squares")
    weights = stream(results, len(task.heavy), task.join_family)
    fitted = engine.keep(weights.map(write), "fit-heavy")
    for stage in kept:
        stage.drop()
    return fitted


def _in_rounds(job: Job, task: Sharded, shards: StageOutput, kept: list[StageOutput]) -> list[Flow]:
    """The results of the families that are not streamed. They read the stages added to `kept`."""
    engine, keys, old = job.engine, task.addresses, task.rules.earlier
    flow = group([stored(shards, "squares")], keys.buckets.count, task.open_bucket)
    buckets = engine.keep(flow, "buckets")

    def solve(turn: int, *state: Flow) -> StageOutput:
        fixed = stored(shards, "shard"), stored(buckets, "rho")
        flows = [*(flow.map(Readdress(keys.to_solvers)) for flow in fixed), *state]
        return engine.keep(group(flows, keys.solvers.count, task.solve_shard), f"round-{turn}")

    def merge(solved: StageOutput, merger: GroupTask) -> Flow:
        flows = [
            stored(buckets, "bucket").map(Readdress(keys.to_mergers)),
            stored(solved, "proposal"),
        ]
        return group(flows, keys.mergers.count, merger)

    turn, solved = 1, solve(1, *([stored(buckets, "start")] if old else []))
    every = job.settings.solver.rounds or old  # beside old weights, any step would look small
    while turn < task.rounds:
        may_stop = not (every or engine.finished_earlier(f"merge-{turn + 1}"))
        if may_stop and (engine.finished_earlier("fit-heavy") or _settled(solved, keys)):
            break
        turn += 1
        before, merged = solved, engine.keep(merge(solved, task.merge_proposals), f"merge-{turn}")
        proposed = stored(before, "proposal").map(Readdress(keys.to_sender))
        consensus = stored(merged, "consensus").map(Readdress(keys.to_sharers))
        solved = solve(turn, stored(before, "duals"), proposed, consensus)
        merged.drop()
        before.drop()
    job.events(Fact("rounds", turn))
    job.events(Notice(f"rounds run: {turn}"))
    kept += [buckets, solved]
    return [merge(solved, task.merge_and_prune), stored(solved, "unconverged")]


def _settled(solved: StageOutput, keys: Addresses) -> bool:
    """Whether no family needs a further round."""
    sums: dict[int, dict[int, Array]] = defaultdict(dict)
    for c in of_kind(list(solved.cells("change")), "change"):
        index, _, group = keys.solvers.place(c.part)
        sums[index][group] = sums[index].get(group, 0) + c.arrays["sums"].astype(np.float64)
    return all(admm.is_settled(list(groups.values())) for groups in sums.values())


@dataclass(frozen=True, eq=False)
class Sharded:
    """Each public method is the task of one stage."""

    rules: FamilyRules
    heavy: list[Heavy]
    rounds: int
    exact: bool = False  # whether proposals travel as float32

    @cached_property
    def addresses(self) -> Addresses:
        return Addresses(self.heavy)

    def solve_stream(self, key: int, pieces: Sequence[Cell]) -> Iterator[Cell]:
        """The whole fit of one group of a streamed family."""
        index, _, group = self.addresses.streams.place(key)
        heavy, fit = self.heavy[index], self.rules.of(self.heavy[index].family)[2]
        active = heavy.ever[group] & ~heavy.always[group]
        features = np.arange(self.rules.width + 1, dtype=np.int32)
        w, centre = aligned_zeros(LANES * len(features)), None
        if old := self._old_weights(index):
            usage = np.zeros((2, len(features)))
            for number in range(len(pieces)):
                usage += usage_of(expanded([pieces[number]]), len(features))
            centre = self.rules.centred(heavy.family, features, usage, old)[1]
            centre.start(group, w)

        runs = np.array_split(np.arange(len(pieces)), -(-len(pieces) // heavy.together))

        def read(number: int) -> tuple[Problem, Targets]:
            own = [pieces[i] for i in runs[number].tolist()]
            squares, cost = joined(own, "squares"), joined(own, "cost")
            positive = np.concatenate([c.arrays["positive"][group] for c in own])
            problem = Problem(expanded(own), np.zeros_like(cost), squares, cost)
            problem = rescaled(problem, centre.root) if centre else problem
            return problem, Targets(positive, active, fit.hinge)

        seed = derive_seed(fit.seed, group)
        if ascend_in_pieces(read, len(runs), w, fit.max_epochs, fit.tolerance, seed):
            yield cell("unconverged", index, families=[heavy.family])
        if centre:
            centre.finish(w)
        yield from self._pruned(index, group, key, w.reshape(-1, LANES), features)

    def open_bucket(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """Set the penalty of each feature in a bucket."""
        index, bucket, _ = self.addresses.buckets.place(key)
        cells = of_kind(cells, "squares")
        features, place = np.unique(joined(cells, "features"), return_inverse=True)
        holders, centre = np.bincount(place), None
        if old := self._old_weights(index):
            usage = np.stack([np.bincount(place, each) for each in joined(cells, "usage").T])
            centre = self.rules.centred(self.heavy[index].family, features, usage, old)[1]
        squares = np.bincount(place, joined(cells, "squares"))
        rho = admm.penalties(squares, holders, centre.root**2 if centre else 1.0)
        place = place.astype(np.int32)
        bounds = offsets(np.array([len(c.arrays["features"]) for c in cells]))
        held = {"features": features, "holders": holders, "place": place, "bounds": bounds}
        yield cell("bucket", key, rho=rho, **held, **centre._asdict() if centre else {})
        shards = list(zip(cells, np.split(place, bounds[1:-1]), strict=True))
        for lanes in range(len(self.heavy[index].ever)):
            if centre:
                z = admm.pack_lanes(centre.lanes(lanes))
                for c, own in shards:
                    solver = self.addresses.solvers.key(index, c.part, lanes)
                    yield cell("start", solver, bucket, z=z.take(own, 0))
        for c, own in shards:
            wanted = {"place": own} if self.heavy[index].shared else {}
            shard = self.addresses.shards.key(index, c.part)
            yield cell("rho", shard, bucket, rho=rho[own], **wanted)

    def solve_shard(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """One round of a shard, for one group."""
        if not of_kind(cells, "shard"):  # it drew no rows, but is sent a shared consensus
            return
        index, shard, group = self.addresses.solvers.place(key)
        heavy, fit = self.heavy[index], self.rules.of(self.heavy[index].family)[2]
        rows, rho = of_kind(cells, "shard")[0], joined(of_kind(cells, "rho"), "rho")
        if duals := of_kind(cells, "duals"):
            state = admm.State(duals[0].arrays["a"], joined(of_kind(cells, "proposal"), "m"))
            z = _own_part(cells) if heavy.shared else joined(of_kind(cells, "consensus"), "z")
            done = duals[0].part
        else:
            start = of_kind(cells, "start")
            z, done = joined(start, "z") if start else admm.bfloat16_zeros(len(rho)), 0
            state = admm.first_state(z, self.exact)
        cells.clear()
        active = heavy.ever[group] & ~heavy.always[group]
        targets = Targets(rows.arrays["positive"][group], active, fit.hinge)
        last = done + 1 == self.rounds
        if last and admm.far_from_consensus(rows.csr(), rows.arrays["cost"], targets, state.a, z):
            yield cell("unconverged", index, families=[heavy.family])
        seed = derive_seed(fit.seed, key, done)
        state, change = admm.propose(rows.csr(), rows.arrays["cost"], targets, rho, state, z, seed)
        yield cell("change", index, key, sums=change)
        if not last:
            yield cell("duals", key, done + 1, a=state.a)
        for bucket, part in by_bucket(rows.arrays["bounds"], m=state.m):
            yield cell("proposal", self.addresses.mergers.key(index, bucket, group), shard, **part)

    def merge_proposals(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """One round of a bucket, for one group."""
        index, bucket, group = self.addresses.mergers.place(key)
        own, proposals = of_kind(cells, "bucket")[0].arrays, of_kind(cells, "proposal")
        z = admm.pack_lanes(_consensus(own, proposals, group))
        if self.heavy[index].shared:
            yield cell("consensus", self.addresses.solvers.key(index, 0, group), bucket, z=z)
            return
        for c, held in zip(proposals, np.split(own["place"], own["bounds"][1:-1]), strict=True):
            solver = self.addresses.solvers.key(index, c.part, group)
            yield cell("consensus", solver, bucket, z=z.take(held, 0))

    def merge_and_prune(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """A bucket's last round: its pruned weights, addressed to its family."""
        index, _, group = self.addresses.mergers.place(key)
        own = of_kind(cells, "bucket")[0].arrays
        z = _consensus(own, of_kind(cells, "proposal"), group)
        return self._pruned(index, group, key, z, own["features"])

    def _old_weights(self, index: int) -> Weights | None:
        return next(self.rules.with_old_weights([self.heavy[index].family]))[1]

    def _pruned(
        self, index: int, group: int, key: int, z: Array, features: Array
    ) -> Iterator[Cell]:
        heavy, features = self.heavy[index], features - 1
        first, width, fit = self.rules.of(heavy.family)
        first, width = first + LANES * group, min(LANES, width - LANES * group)
        if self.rules.earlier and not group:
            yield cell("touched", index, key, features=features)
        if features[0] < 0:
            values = with_constants(z[0], heavy.always[group], heavy.ever[group])[:width]
            nodes = np.arange(first, first + width)
            yield cell("intercepts", index, key, nodes=nodes, values=values)
            z, features = z[1:], features[1:]
        yield cell("weights", index, key, **prune_dense(z, features, fit.prune, first)._asdict())

    def join_family(self, key: int, results: Sequence[Cell]) -> Iterator[Cell]:
        """A heavy family's weights in one cell, as a light family's are."""
        cells = list(results)
        yield from of_kind(cells, "intercepts") + of_kind(cells, "unconverged")
        weights = Weights.join([Weights(**c.arrays) for c in of_kind(cells, "weights")])
        if old := self._old_weights(key):
            touched = joined(of_kind(cells, "touched"), "features")
            weights = Weights.join([split(old, touched, self.rules.width)[1], weights])
        cells.clear()
        order = np.argsort(weights.feature, kind="stable")
        for column in weights:
            column[:] = column[order]
        del order
        if len(weights.node):
            fit = self.rules.of(self.heavy[key].family)[2]
            yield cell("weights", **self.rules.finished(weights, fit)._asdict())


def _own_part(cells: list[Cell]) -> Array:
    """Of a shared consensus, the features that a solver's shard holds."""
    whole = {c.part: c.arrays["z"] for c in of_kind(cells, "consensus")}
    return np.concatenate([whole[c.part].take(c.arrays["place"], 0) for c in of_kind(cells, "rho")])


def _consensus(bucket: dict[str, Array], proposals: list[Cell], group: int) -> Array:
    summed = np.zeros(LANES * len(bucket["features"]), np.float32)
    for start, proposal in zip(bucket["bounds"][:-1], proposals, strict=True):
        admm.add_rows(summed, bucket["place"][start:], proposal.arrays["m"])
    if "root" not in bucket:
        return admm.consensus(summed, bucket["rho"], bucket["holders"])
    centre = Centre(*(bucket[name] for name in Centre._fields))
    pull = centre.root**2, centre.lanes(group)
    return admm.centred_consensus(summed, bucket["rho"], bucket["holders"], *pull)
