import os

import numpy as np
import pytest
from pyspark.sql import functions as F

import plt_spark
from plt_spark.core.solver import admm
from plt_spark.engine.events import Advanced, Fact, Started
from plt_spark.model.model import stored_in
from plt_spark.settings import resolve_settings
from plt_spark.spark.engine.transport import keys_for
from plt_spark.training.fit import plan
from plt_spark.workflows.train import TrainRequest, start_training
from tests.samples import contents, topical_lines, write_parts

pytestmark = pytest.mark.spark
SMALL = {"tree.max_leaves": 10, "tree.arity": 4}
TIGHT = {"tree.max_leaves": 40, "tree.idf_power": 2, "task_memory_mb": 1, "solver.rounds": 3}
LINES = [*topical_lines(), " 1:1\n"]


def locally(tmp_path, lines, settings, **options):
    data = write_parts(tmp_path / "local-data", lines)
    return plt_spark.train(data, tmp_path / "local", settings, engine="local", **options)


def as_frame(spark, lines):
    rows = []
    for line in lines:
        labels, _, pairs = line.partition(" ")
        indices, values = zip(*(pair.split(":") for pair in pairs.split()), strict=True)
        features = list(map(int, indices)), list(map(float, values))
        rows.append(([int(label) for label in labels.split(",") if label], features))
    schema = "labels array<long>, features struct<indices: array<int>, values: array<float>>"
    return spark.createDataFrame(rows, schema)


def test_each_group_gets_its_own_partition(spark):
    keys = spark.createDataFrame([(int(key),) for key in keys_for(13)], "slot int")
    placed = keys.repartition(13, "slot").select("slot", F.spark_partition_id()).collect()
    assert sorted(map(tuple, placed)) == sorted(zip(keys_for(13), range(13), strict=True))


@pytest.mark.spark35
def test_spark_gives_the_local_model_and_leaves_the_session_as_it_was(spark, tmp_path):
    before = sorted(spark.sql("SET").collect())
    model = plt_spark.train(write_parts(tmp_path / "data", LINES), tmp_path / "m", SMALL)
    assert contents(model) == contents(locally(tmp_path, LINES, SMALL))
    assert sorted(spark.sql("SET").collect()) == before
    assert sorted(os.listdir(tmp_path / "m")) == ["manifest.json", stored_in(model).manifest.run]
    run = tmp_path / "m" / stored_in(model).manifest.run
    tree, labels, weights = (
        spark.read.parquet(str(run / t)) for t in ("tree", "labels", "weights")
    )
    assert tree.join(labels, "label_index").count() == 120
    expected = sum(weight for _, _, weight in contents(model)[1])
    assert weights.agg(F.sum("weight")).first()[0] == pytest.approx(expected)


def test_partitions_and_row_order_do_not_change_the_model(spark, tmp_path):
    expected, frame = contents(locally(tmp_path, LINES, SMALL)), as_frame(spark, LINES)
    for parts in (1, 2, 7):
        shuffled = frame.orderBy(F.rand(parts)).repartition(parts)
        assert contents(plt_spark.train(shuffled, tmp_path / f"m{parts}", SMALL)) == expected


@pytest.mark.parametrize("limit", [0, 2], ids=["shared", "for each shard"])
def test_either_form_of_the_consensus_gives_the_local_model(spark, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(plan, "_SHARED", limit)
    lines, settings = topical_lines(2500, 30), TIGHT | {"solver.rounds": 2}
    expected, events = contents(locally(tmp_path, lines, settings)), []
    data, options = write_parts(tmp_path / "data", lines), resolve_settings(settings)
    with start_training(TrainRequest(data, options, tmp_path / "m"), [events.append]) as run:
        run.run(run.read())
    assert Fact("plan.rounds", 2) in events
    assert contents(plt_spark.load(tmp_path / "m")) == expected


def test_an_interrupted_sharded_run_resumes_unless_data_or_settings_changed(
    spark, tmp_path, monkeypatch
):
    """The driver decides after each round whether to go on, by results that it soon removes."""
    monkeypatch.setattr(plan._Memory, "streaming", lambda *_: float("inf"))
    monkeypatch.setattr(plan, "most_rounds", lambda shards: 4)
    monkeypatch.setattr(admm, "is_settled", lambda sums: False)
    lines, events, tight = topical_lines(2500, 600), [], TIGHT | {"solver.rounds": None}
    data, target = write_parts(tmp_path / "data", lines, 2), tmp_path / "m"

    def stop_at(wanted, resume):
        def interrupt(event):
            events.append(event)
            if wanted(event):
                raise KeyboardInterrupt

        with (
            pytest.raises(KeyboardInterrupt),
            start_training(TrainRequest(data, settings, target, resume=resume), [interrupt]) as run,
        ):
            run.run(run.read())

    def reused():
        return {e.value for e in events if isinstance(e, Fact) and e.name == "reused_stage"}

    settings = resolve_settings(tight)
    stop_at(lambda event: isinstance(event, Advanced) and event.job == "round-3", resume=False)
    with pytest.raises(plt_spark.SettingsError, match="seed was 0 and is now 1"):
        plt_spark.train(data, target, tight | {"seed": 1}, resume=True)
    with pytest.raises(plt_spark.SettingsError, match="the data has changed"):
        plt_spark.train(write_parts(tmp_path / "less", lines[1:]), target, tight, resume=True)
    monkeypatch.setattr(admm, "is_settled", lambda sums: True)
    stop_at(lambda event: event == Started("write"), resume=True)
    assert {"embed", "kmeans-0-1", "fit", "round-2"} <= reused()
    assert "round-3" not in reused()
    with start_training(TrainRequest(data, settings, target, resume=True), [events.append]) as run:
        run.run(run.read())
    assert "fit-heavy" in reused()
    monkeypatch.setattr(plan, "most_rounds", lambda shards: 3)
    monkeypatch.setattr(admm, "is_settled", lambda sums: False)
    assert contents(target) == contents(locally(tmp_path, lines, tight))
    assert not (target / "scratch").exists()


@pytest.mark.spark35
def test_input_scratch_and_model_on_a_hadoop_file_system(spark, tmp_path, mount):
    write_parts(tmp_path / "data", LINES, 2)
    settings = SMALL | {"calibration.holdout": 0.3}
    expected = locally(tmp_path, LINES, settings)
    plt_spark.train(tmp_path / "data", tmp_path / "m [1]", {"seed": 5}, engine="local")
    with pytest.raises(plt_spark.ModelError, match="copied from a local disk"):
        plt_spark.train(f"{mount}/data", f"{mount}/m [1]", settings, overwrite=True)
    (tmp_path / "m [1]" / "manifest.json").rename(tmp_path / "old")
    (tmp_path / "m [1]" / "manifest.json").mkdir()
    (tmp_path / "old").rename(tmp_path / "m [1]" / "manifest.json" / "part-0")
    with pytest.raises(plt_spark.ModelError, match="already holds a model"):
        plt_spark.train(f"{mount}/data", f"{mount}/m [1]", settings)
    model = plt_spark.train(f"{mount}/data", f"{mount}/m [1]", settings, overwrite=True)
    assert contents(model) == contents(tmp_path / "m [1]") == contents(expected)
    assert model.info()["metrics"] == expected.info()["metrics"]
    np.testing.assert_array_equal(model.predict_top_k(np.eye(9)), expected.predict_top_k(np.eye(9)))
    assert [run.name for run in (tmp_path / "m [1]").glob("run-*")] == [
        stored_in(model).manifest.run
    ]
    assert not list((tmp_path / "m [1]").glob("scratch/*"))


def test_shards_kept_on_a_hadoop_file_system_give_the_local_model(spark, tmp_path, mount):
    lines, settings = topical_lines(2500, 40), TIGHT | {"solver.rounds": 2}
    data, events = write_parts(tmp_path / "data", lines), []
    far = resolve_settings(settings | {"scratch": f"{mount}/far"})
    with start_training(TrainRequest(data, far, tmp_path / "m"), [events.append]) as run:
        run.run(run.read())
    assert Advanced("round-2", 0, None) in events
    assert contents(tmp_path / "m") == contents(locally(tmp_path, lines, settings))


def test_bad_input_names_file_and_line_and_leaves_nothing(spark, tmp_path):
    data = write_parts(tmp_path / "data", [*LINES[:9], "1 2:inf\n"])
    with pytest.raises(plt_spark.InputError, match=r"part-0\.txt, line 10"):
        plt_spark.train(data, tmp_path / "m")
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("hadoop", [False, True])
def test_streams_rounds_and_the_choice_of_c_give_the_local_model(spark, tmp_path, mount, hadoop):
    data, jobs = write_parts(tmp_path / "data", topical_lines(20_000, 100), 2), []
    settings = {"tree.max_leaves": 25, "task_memory_mb": 1}
    expected = plt_spark.train(data, tmp_path / "local", settings, engine="local")
    settings = resolve_settings(settings | {"scratch": mount if hadoop else None})
    with start_training(TrainRequest(data, settings, tmp_path / "m"), [jobs.append]) as training:
        training.run(training.read())
    assert {"choose-c", "streams", "round-2"} <= {getattr(event, "job", None) for event in jobs}
    assert contents(tmp_path / "m") == contents(expected)
