"""With many rows, the ranker's trial becomes the final model, and a sample judges the names."""

import random
from collections import Counter

import numpy as np
import pytest

from plt_spark.model.model import stored_in
from plt_spark.training.fit import light
from plt_spark.training.ranker import run, trials
from tests.named import BEST, named_rows, ranker_contents, write_names, write_rows
from tests.samples import contents
from tests.training.test_rank import precision, train

# Each of the last rows has a word and a label of its own, so the trial lacks some of both.
RECORDS = named_rows(3000) + [{"text": f"t0w1 own{i}", "labels": [f"own{i}"]} for i in range(60)]
SETTINGS = BEST | {"calibration.holdout": 0.1, "ranker.names_as_rows": True}
SETTINGS |= {"calibration.enabled": False}


@pytest.fixture(scope="module", autouse=True)
def rounded_like_many_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(light, "_FEWEST_TO_ROUND", 1000)
        yield


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    extra = [("new", "quokka"), *((f"own{i}", f"named{i}x n{i}") for i in range(60))]
    return write_names(tmp_path_factory.mktemp("names") / "names.tsv", extra)


@pytest.fixture(scope="module")
def models(tmp_path_factory, names):
    again = train(tmp_path_factory.mktemp("again"), RECORDS, SETTINGS, label_names=names)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "_CONTINUED_SHARE", 0.2)
        continued = train(tmp_path_factory.mktemp("on"), RECORDS, SETTINGS, label_names=names)[0]
    return again, continued


def test_a_continued_trial_counts_every_row_once_and_is_no_update(models):
    again, continued = map(stored_in, models)
    assert contents(models[0]) != contents(models[1])
    own = {
        "run",
        "created_ns",
        "tables",
        "tree_id",
        "weights",
        "nodes",
        "depth",
        "metrics",
        "batches",
    }
    assert continued.manifest.model_dump(exclude=own) == again.manifest.model_dump(exclude=own)
    assert models[1].labels.tolist() == models[0].labels.tolist()
    assert models[1].label_counts.tolist() == models[0].label_counts.tolist()
    features = [
        dict(zip(m.encoder.space.keys, m.reader.row_counts("features"), strict=True))
        for m in (again, continued)
    ]
    assert features[0] == features[1]
    found, expected = (m.ranker.tables.names.in_text for m in (continued, again))
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    steps = np.abs([weight for _, _, weight in contents(models[1])[1]]) / 0.1
    assert np.mean(np.abs(steps % 1 - 0.5) < 0.1) > 0.95  # rounded, as in any new model


def test_a_continued_trial_learns_the_held_out_rows(models):
    assert precision(models[1]) > precision(models[0]) - 0.02
    trained = dict(zip(models[1].labels.tolist(), models[1].label_counts, strict=True))
    own = [i for i in range(60) if trained[f"own{i}"]]
    best = models[1].predict_top_k([f"t0w1 own{i}" for i in own], 5, ranked=False)[0]
    assert np.mean([f"own{i}" in top for i, top in zip(own, best, strict=True)]) > 0.95


def test_order_and_threads_do_not_change_a_continued_model(tmp_path, monkeypatch, names, models):
    monkeypatch.setattr(run, "_CONTINUED_SHARE", 0.2)
    data = write_rows(tmp_path / "parts", random.Random(0).sample(RECORDS, len(RECORDS)), 3)
    model = train(tmp_path, data, SETTINGS | {"threads": 2}, label_names=names)[0]
    assert contents(model) == contents(models[1])
    assert ranker_contents(model) == ranker_contents(models[1])


def test_only_one_tree_has_all_rows_of_large_data(tmp_path, monkeypatch, names):
    rows, begin = [], trials.job_of
    monkeypatch.setattr(trials, "job_of", lambda *a: rows.append(a[1].rows) or begin(*a))
    monkeypatch.setattr(trials, "_NAMES_ROWS", 600)
    monkeypatch.setattr(run, "_CONTINUED_SHARE", 0.2)
    model, said = train(tmp_path, RECORDS, label_names=names)
    assert rows == pytest.approx([600, 600, 2560], rel=0.15) and "names as training rows" in said
    counts = Counter(label for record in RECORDS for label in record["labels"])
    assert model.label_counts.tolist() == [counts[label] for label in model.labels]
