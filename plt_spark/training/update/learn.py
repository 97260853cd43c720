"""What an update learns: the families that new rows reach, and then any ranker's tables."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from plt_spark.core.ranker.pairs import Tables
from plt_spark.engine.events import Fact
from plt_spark.model.store.manifest import Manifest
from plt_spark.model.store.tables import vocabulary_tables
from plt_spark.model.stored import StoredModel
from plt_spark.training.fit.choose_c import with_factors
from plt_spark.training.fit.earlier import OldWeights
from plt_spark.training.fit.light import check_fit, family_rules
from plt_spark.training.fit.plan import count_families, make_plan
from plt_spark.training.fit.shuffle import fit_families
from plt_spark.training.folders import RunFolders
from plt_spark.training.job import Job
from plt_spark.training.update.merges import with_stand_ins
from plt_spark.training.update.ranker import updated_profiles, updated_tables
from plt_spark.training.update.read import Increment
from plt_spark.training.update.tree import Grown
from plt_spark.training.update.weights import carry_over, each_part, earlier_of
from plt_spark.training.write import ModelWriter, write_tables


def learn_increment(
    job: Job,
    old: StoredModel,
    new: Increment,
    grown: Grown,
    tables: Tables | None,
    folders: RunFolders,
    fingerprint: str,
) -> tuple[Manifest, Tables | None]:
    """The manifest describes the tree alone, and counts only the new rows."""
    if tables is not None:
        with job.events.stage("ranker tables"):
            profiles = updated_profiles(counting_all_rows(job, new), tables, new.position)
            tables = updated_tables(job, tables, new, profiles, old.manifest.rows)
    return _refit(job, old, new, grown, folders, fingerprint), tables


def counting_all_rows(job: Job, new: Increment) -> Job:
    """For stages that ask which features are in one row alone."""
    rows = job.dataset.feature_rows + np.nan_to_num(new.earlier_feature_rows, nan=2)
    return replace(job, dataset=replace(job.dataset, feature_rows=rows))


def _refit(
    job: Job, old: StoredModel, new: Increment, grown: Grown, folders: RunFolders, fingerprint: str
) -> Manifest:
    """Fit the families that new rows reach, and carry the others over."""
    engine, stage, tree = job.engine, job.events.stage, grown.tree
    job = with_stand_ins(job, old, new.position, grown.position >= 0)
    writer = ModelWriter(job, tree, folders)
    weights = OldWeights(engine.share_files(old), grown.node, tree.parent + 1)
    with stage("plan"):
        sizes = with_factors(tree, count_families(job, tree), old.manifest.c_factors)
        unreached = each_part(engine, old, partial(carry_over, weights, sizes.rows > 0))
        carried = engine.keep(unreached.map(writer.in_task), "carry")
        earlier = earlier_of(old, grown, weights, new.earlier_feature_rows, carried)
        sizes = sizes._replace(earlier=earlier)
        plan = make_plan(tree, sizes, job.settings, engine.slots)
    job.events(Fact("fitted_families", int((plan.task >= 0).sum()) + len(plan.heavy)))
    # Rounding would undo the small steps of many updates, but a trial is updated only once.
    rules = family_rules(job, tree, sizes)
    rules = replace(rules, coarse=rules.coarse and new.continues_trial)
    with stage("fit"):
        fitted = [carried, *fit_families(job, tree, plan, rules, writer.in_task)]
    with stage("write"):
        manifest = writer.write_model(fitted, sizes, rules, fingerprint)
        tables = write_tables(folders, vocabulary_tables(job.dataset.vocabulary))
    check_fit(job, fitted, manifest.weights)
    return manifest.model_copy(update={"tables": manifest.tables | tables})
