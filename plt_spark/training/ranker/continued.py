"""The final model of large data: its trial, updated with the few rows that were held out."""

from __future__ import annotations

from dataclasses import replace

from plt_spark.core.ranker.pairs import Tables
from plt_spark.engine.events import Events
from plt_spark.evaluation.held_out import Portion
from plt_spark.model.store.manifest import Manifest
from plt_spark.model.stored import read_model
from plt_spark.training.job import Job
from plt_spark.training.ranker.trials import Trials
from plt_spark.training.read.subset import ranker_names, subset
from plt_spark.training.update.labels import Relabelling
from plt_spark.training.update.learn import learn_increment
from plt_spark.training.update.read import increment_of
from plt_spark.training.update.tree import grow_old_tree
from plt_spark.vocabulary.sources import Taxonomy

_OF_THE_TRIAL = ("chosen", "typical_weight", "input_schema", "blocks", "width", "declared_width")


def continue_trial(trials: Trials, taxonomy: Taxonomy | None) -> tuple[Manifest, Tables]:
    """The tree and the ranker's tables of all rows. The kept trial left out the last portion."""
    assert trials.kept is not None
    job, whole, (trial, tables) = trials.job, trials.job.dataset, trials.kept
    held = subset(job, Portion(0.0, trial.left_out.start))
    whole.drop_batches()
    with trial.folders.model.local_copy(trial.manifest) as path:
        old = read_model(path, trial.manifest)
        known = list(map(str, old.labels.values.tolist()))
        named = ranker_names(job, (), True)
        new = {x: named[x] for x in sorted(named.keys() - known)}
        names = {
            x: new[x] for x in sorted(new.keys() - (() if trials.names_as_rows else held.used))
        }
        relabelling = Relabelling(whole.vocabulary, known, new, changed=False)
        increment = increment_of(
            job.engine, old, job.settings, held.stage, held.labels, relabelling, names
        )._replace(continues_trial=True, all_names=trials.names)
        update = Job(job.engine, job.settings, increment.dataset, Events())
        grown = grow_old_tree(update, old, increment.position, taxonomy)
        fingerprint, tables = old.manifest.fingerprint, replace(tables, name_vectors=None)
        manifest, updated = learn_increment(
            update, old, increment, grown, tables, trials.folders, fingerprint
        )
    assert updated is not None
    updated = replace(updated, name_vectors=trials.encoded.of(update) if trials.encoded else None)
    fields = {name: getattr(trial.manifest, name) for name in _OF_THE_TRIAL}
    counts = {"unlabelled_rows": whole.unlabelled, "skipped_rows": len(whole.skipped)}
    return manifest.model_copy(update=fields | counts | {"rows": whole.rows}), updated
