"""Training with a ranker: trials give its examples, and the final tree and tables have all rows.

The scorer is fitted on one core of the driver, while the final tree is trained.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from plt_spark.core.ranker.pairs import Cuts, Tables
from plt_spark.data.source import Source
from plt_spark.engine.events import Events, Fact, Notice
from plt_spark.evaluation.calibration import candidates_per_row
from plt_spark.evaluation.held_out import NO_ROWS
from plt_spark.model.store.manifest import Manifest
from plt_spark.training.folders import RunFolders
from plt_spark.training.job import Inputs, Job
from plt_spark.training.ranker.boost import Evidence, fit_scorer
from plt_spark.training.ranker.continued import continue_trial
from plt_spark.training.ranker.encoded_names import encode_names
from plt_spark.training.ranker.names import count_names
from plt_spark.training.ranker.trials import TrainTree, Trials, held_out_portions
from plt_spark.training.ranker.vectors import VectorLearner
from plt_spark.training.ranker.write import write_ranker
from plt_spark.training.read.subset import job_of, ranker_names, subset
from plt_spark.training.read.target import WithTarget

_CONTINUED_SHARE = 0.05  # a trial that lacks no more of the rows is updated, and not trained again


def train_ranked(
    job: Job, data: Source, inputs: Inputs, folders: RunFolders, train_tree: TrainTree
) -> Manifest:
    """A model with a ranker, and notices of what that rests on."""
    events, dataset, targeted = job.events, job.dataset, isinstance(data, WithTarget)
    from_tree = max(Cuts().tree, candidates_per_row(dataset.labels.counts, dataset.rows))
    encoded = None
    if job.settings.ranker.encoder and dataset.names:
        with events.stage("encode names"):
            encoded = encode_names(job.engine, dataset.names.first, job.settings)
    portions = held_out_portions(job, data)
    continued = len(portions) == 1 and 1 - portions[0].start <= _CONTINUED_SHARE
    continued &= not (targeted or inputs.old)
    with events.stage("count names"):
        names = count_names(job, portions)
    trials = Trials(job, data, folders, train_tree, from_tree, names, encoded, continued)
    with ThreadPoolExecutor(1) as pool:
        boosting = pool.submit(fit_scorer, trials.examples(portions), job.settings.seed)
        if job.engine.slots == 1:
            boosting.result()
        if trials.kept:
            with events.stage("add held-out rows"):
                manifest, tables = continue_trial(trials, inputs.taxonomy)
        else:
            manifest, tables = _train_on_all_rows(trials, partial(train_tree, old=inputs.old))
        with events.stage("boost"):
            scorer, evidence = boosting.result()
    _report(evidence, targeted, events)
    tables = tables if evidence.reorders else replace(tables, vectors=None)
    facts = {"probabilities": evidence.probabilities, "names_as_rows": trials.names_as_rows}
    summary = evidence._asdict() | facts | {"from_tree": from_tree}
    return write_ranker(folders, manifest, tables, scorer, summary)


def _train_on_all_rows(trials: Trials, train_tree: TrainTree) -> tuple[Manifest, Tables]:
    job = trials.job
    if job.dataset.text and job.dataset.names is not None:  # which of the names are rows may differ
        rows = subset(job, NO_ROWS)
        for stage in job.dataset.stages[1:]:
            stage.drop()
        job = job_of(job, rows, ranker_names(job, rows.used, trials.names_as_rows is not False))
    learner, trials.learned = VectorLearner(trials.learned) if trials.learned else None, None
    with job.events.stage("ranker tables"):
        tables = trials.tables(job, learner)
    del learner
    if trials.names:
        trials.names.stage.drop()
    return train_tree(job, trials.folders), tables


def _report(evidence: Evidence, targeted: bool, events: Events) -> None:
    """Say how the ranker did beside the tree, and whether its scores can be believed."""
    if not evidence.probabilities:
        needed = "that takes about 120 different rows with labels" + " in the target" * targeted
        events(
            Notice(
                f"the ranker's scores order the labels, but are no probabilities: {needed}", True
            )
        )
    if not evidence.judged_rows:
        return
    events(Fact("ranker.held_out_ndcg_at_5", evidence.ranker_ndcg))
    events(Fact("ranker.tree_held_out_ndcg_at_5", evidence.tree_ndcg))
    figures = (
        f"nDCG@5 on {evidence.judged_rows:,} held-out rows is {evidence.ranker_ndcg:.2%} with it "
        f"and {evidence.tree_ndcg:.2%} without"
    )
    verdict = "beats the tree" if evidence.ranker_ndcg > evidence.tree_ndcg else "equals the tree"
    if not evidence.reorders:
        verdict = (
            "does not beat the tree, so it keeps the tree's order and only gives probabilities"
        )
    elif evidence.ranker_ndcg <= evidence.tree_ndcg:
        verdict += ", within chance"
    events(Notice(f"the ranker {verdict}: {figures}"))
