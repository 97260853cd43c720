import random
import re
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import plt_spark
from plt_spark.core.ranker.features import COLUMN
from plt_spark.core.sparse import row_of_each
from plt_spark.data.arrays import lists_of, string_array
from plt_spark.data.rows import Rows
from plt_spark.engine.events import Notice
from plt_spark.evaluation.held_out import ranker_portions, side_hashes
from plt_spark.model.model import stored_in
from plt_spark.model.ranker.name_terms import match_terms, name_forms, titles_of
from plt_spark.settings import resolve_settings
from plt_spark.training.ranker import trials as ranker_trials
from plt_spark.training.ranker import vectors
from plt_spark.workflows.train import TrainRequest, start_training
from tests.named import (
    BEST,
    NAMES,
    SYNONYMS,
    named_rows,
    ranker_contents,
    write_names,
    write_rows,
)
from tests.samples import contents, topical_lines, write_parts

RECORDS = named_rows()
STORED = {"ranker.neighbour_rows": 5000}


def train(folder, data, settings=BEST, **options):
    """The model, and all that training said."""
    events, data = [], write_rows(folder / "data", data) if isinstance(data, list) else data
    settings, listeners = resolve_settings(settings), [events.append]
    with start_training(
        TrainRequest(data, settings, folder / "model", engine="local", **options), listeners
    ) as training:
        training.run(training.read())
    said = "\n".join(event.text for event in events if isinstance(event, Notice))
    return plt_spark.load(folder / "model"), said


def precision(model, **options):
    records = named_rows(400, seed=1)
    best = model.predict_top_k([record["text"] for record in records], 1, **options)[0]
    return np.mean([top[0] in record["labels"] for top, record in zip(best, records, strict=True)])


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    extra = [("new", "quokka"), ("new", "kurzschwanzkänguru")]
    return write_names(tmp_path_factory.mktemp("names") / "names.tsv", extra)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, names):
    return train(tmp_path_factory.mktemp("best"), RECORDS, label_names=names)


def test_the_ranker_beats_the_tree_and_says_so(trained):
    model, said = trained
    assert precision(model) > 0.75 and precision(model, ranked=False) < 0.4
    assert "the ranker beats the tree" in said and "--preset best" not in said
    assert stored_in(model).manifest.rows == len(RECORDS)
    assert sorted(path.name for path in stored_in(model).path.iterdir()) == [
        "manifest.json",
        stored_in(model).manifest.run,
    ]
    counts = Counter(label for record in RECORDS for label in record["labels"])
    assert model.label_counts.tolist() == [counts[label] for label in model.labels]


def test_synonyms_and_labels_with_no_rows_are_found(trained):
    texts = [f"t0w1 t0w2 {SYNONYMS[3]}77", "t0w1 quokkas t0w2", "t0w1 Kurzschwanzkängurus t0w2"]
    model = trained[0]
    assert model.predict_top_k(texts, 1)[0].ravel().tolist() == ["L3", "new", "new"]
    assert model.label_names[stored_in(model).labels.positions(["L3", "new"])].tolist() == [
        NAMES[3],
        "quokka",
    ]


def test_partitions_order_and_threads_do_not_change_the_model(tmp_path, trained, names):
    data = write_rows(tmp_path / "parts", random.Random(0).sample(RECORDS, len(RECORDS)), 5)
    again, _ = train(tmp_path, data, BEST | {"threads": 2}, label_names=names)
    assert contents(again) == contents(trained[0])
    assert ranker_contents(again) == ranker_contents(trained[0])


def test_the_input_is_read_once_and_its_repeats_and_first_column_count(tmp_path, names):
    """The title is the first column's, and does not run on into the second."""
    records = [
        {"title": "about " + NAMES[i % 7], "body": record["text"], "labels": record["labels"]}
        for i, record in enumerate(RECORDS[:300])
    ]
    records += records[:40] * 2
    data, settings = write_rows(tmp_path / "data", records), resolve_settings(BEST)
    request = TrainRequest(data, settings, tmp_path / "model", engine="local", label_names=names)
    with start_training(request) as training:
        reading = training.read()
        shutil.rmtree(data)
        training.run(reading)
    tables = stored_in(plt_spark.load(tmp_path / "model")).ranker.tables
    table, name = tables.names, row_of_each(tables.names.terms.indptr)
    of_rowless = table.terms.items[tables.label_rows[table.label[name]] == 0]
    plain = np.setdiff1d(np.arange(len(table.keys)), of_rowless)
    for counts, columns in ((table.in_title, ["title"]), (table.in_text, ["title", "body"])):
        texts = string_array(" ".join(record[column] for column in columns) for record in records)
        rows = Counter(match_terms(texts).indices.tolist())
        assert counts.rows[plain].tolist() == [rows[key] for key in table.keys[plain].tolist()]
        assert counts.rows[plain].sum() > 300


def test_no_table_of_a_trial_knows_its_held_out_rows(tmp_path, names, monkeypatch):
    """Each row has a word and a label of its own, which only a leak could connect."""
    records = [
        {"text": f"{record['text']} own{i}", "labels": [*record["labels"], f"own{i}"]}
        for i, record in enumerate(RECORDS)
    ]
    used = sorted({label for record in records for label in record["labels"]})
    own_names = tmp_path / "names.tsv"
    own_names.write_text("".join(f"{label}\t{label}\n" for label in used))
    trials, gather = [], ranker_trials.gather_tables

    def watched(job, *rest):
        trials.append((job.dataset, tables := gather(job, *rest)))
        return tables

    monkeypatch.setattr(ranker_trials, "gather_tables", watched)
    train(tmp_path, records, BEST | STORED | {"ranker.names_as_rows": True}, label_names=own_names)
    lengths = np.cumsum([0, *(len(record["labels"]) for record in records)])
    labels = string_array(label for record in records for label in record["labels"])
    rows = Rows(text=string_array(r["text"] for r in records), labels=lists_of(lengths, labels))
    assert len(trials) == 3
    portions = ranker_portions(0.2, 2, resolve_settings())
    for (dataset, tables), portion in zip(trials, portions, strict=False):
        kept = ~portion.holds(side_hashes(rows))
        assert 150 < (~kept).sum() < 330 and dataset.labels.counts.min() > 0
        assert (np.isin([f"own{i}" for i in range(1200)], dataset.label_strings) == kept).all()
        assert tables.neighbour_labels.rows == dataset.rows == kept.sum()
        words = match_terms(rows.text.take(np.flatnonzero(kept))).indices
        assert tables.names.in_text.rows.sum() == np.isin(words, tables.names.keys).sum()


@pytest.mark.parametrize("helps", [True, False])
def test_held_out_rows_decide_whether_names_are_training_rows(tmp_path, helps):
    """A third of the texts hold the name of their own label, or else of another."""
    rng = np.random.default_rng(0)
    records = [
        {"text": f"{NAMES[i ^ (not helps)] * (n % 3 == 0)} t{i // 8} n{n}", "labels": [f"L{i}"]}
        for n, i in enumerate(rng.integers(400, size=900))
    ]
    _, said = train(tmp_path, records, label_names=write_names(tmp_path / "names.tsv"))
    assert f"names as training rows {'help' if helps else 'do not help'}" in said


def noisy_rows(rows, seed):
    """One or two of 30 labels a row. Most show as one of their own words, among common ones."""
    rng, records = np.random.default_rng(seed), []
    for _ in range(rows):
        own = rng.choice(30, rng.integers(1, 3), replace=False)
        words = [f"c{i}v{rng.integers(6)}" for i in own if rng.random() < 0.75]
        words += [f"n{i}" for i in rng.integers(500, size=7)]
        records.append({"text": " ".join(words), "labels": [f"L{i}" for i in own]})
    return records


def test_scores_from_a_few_hundred_rows_are_probabilities(tmp_path):
    model, said = train(tmp_path, noisy_rows(450, 0))
    metrics = plt_spark.evaluate(model, write_rows(tmp_path / "test", noisy_rows(1000, 1)))
    assert metrics["ECE@1"] < 0.1 and metrics["P@1"] > 0.55
    assert model.info()["ranker"]["probabilities"] and "no probabilities" not in said


@pytest.mark.parametrize(
    "records", [RECORDS[:1], RECORDS[:60], RECORDS[:1] * 600, RECORDS[:7] * 90]
)
def test_a_handful_of_rows_rank_by_names_and_say_that_they_give_no_probabilities(
    tmp_path, names, records
):
    model, said = train(tmp_path, records, label_names=names)
    assert "are no probabilities" in said and not model.info()["ranker"]["probabilities"]
    assert stored_in(model).manifest.rows == len(records)
    assert precision(model) > 0.7 > 0.3 > precision(model, ranked=False)


def test_copies_of_rows_change_no_count_of_held_out_rows(tmp_path, trained, names):
    model, _ = train(tmp_path, RECORDS * 3, BEST | {"ranker.rows": 1500}, label_names=names)
    found, plain = model.info()["ranker"], trained[0].info()["ranker"]
    assert [found[key] == plain[key] for key in ("learned_rows", "judged_rows")] == [True, True]
    assert found["ranker_ndcg"] == pytest.approx(plain["ranker_ndcg"], abs=0.05)


def test_long_tailed_row_weights_leave_the_ranker_accurate(tmp_path, trained, names):
    counts = np.random.default_rng(0).zipf(1.5, len(RECORDS)).clip(1, 10**6).tolist()
    records = [record | {"w": count} for record, count in zip(RECORDS, counts, strict=True)]
    model, _ = train(tmp_path, records, BEST | {"input.weight_column": "w"}, label_names=names)
    assert precision(model) > precision(trained[0]) - 0.05


def test_a_forked_child_trains_a_ranker_after_its_parent_has(tmp_path):
    script = """
import os, signal, sys, plt_spark
def train(name):
    settings = {"preset": "best", "threads": 2}
    plt_spark.train(sys.argv[1], sys.argv[1] + name, settings, engine="local")
train("parent")
if not (child := os.fork()):
    signal.alarm(120)
    train("child")
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    data = write_rows(tmp_path / "data", noisy_rows(600, 0))
    assert subprocess.check_output([sys.executable, "-c", script, data], text=True) == "0\n"


def test_names_without_the_ranker_mention_it_once(tmp_path, names):
    model, said = train(tmp_path, RECORDS[:100], {"preset": "default"}, label_names=names)
    assert said.count("--preset best") == 1 and stored_in(model).ranker is None


def test_rows_are_stored_only_when_that_is_asked_for(tmp_path, trained, names):
    for name in ("neighbours", "title_neighbours", "neighbour_labels"):
        assert [part["row"] for part in ranker_contents(trained[0])[f"ranker_{name}"]] == [[]]
    settings = BEST | {"ranker.neighbour_rows": 300, "ranker.names_as_rows": False}
    model, _ = train(tmp_path, RECORDS, settings, label_names=names)
    tables = stored_in(model).ranker.tables
    assert 240 <= tables.neighbour_labels.rows <= 300 and len(tables.neighbours.indices)
    assert precision(model) > 0.75


def test_no_table_of_the_ranker_has_a_word_that_one_row_alone_has(tmp_path):
    """Such a word, in the sums of two labels, would give away the row that has both."""
    records = [r | {"text": f"{r['text']} own{i}"} for i, r in enumerate(noisy_rows(1000, 0))]
    model, _ = train(tmp_path, records)
    stored = stored_in(model)
    own = stored.encoder.encode(model._rows([f"own{i}" for i in range(1000)])).indices
    centroids = stored.ranker.tables.centroids
    assert len(own) == 1000 and len(centroids.indices) > 1000
    assert not np.isin(centroids.indices, own).any()
    keys = stored.ranker.tables.vectors.keys
    assert len(keys) > 500 and not np.isin(keys, stored.encoder.space.keys[own]).any()


def test_a_trials_vectors_have_not_learned_its_held_out_rows(tmp_path):
    """Labels are drawn at random, so only vectors that had seen a row could tell its label."""
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{i}" for i in rng.integers(1500, size=12)) for _ in range(1200)]
    records = [{"text": text, "labels": [f"L{rng.integers(20)}"]} for text in texts]
    model, _ = train(tmp_path, records, BEST | {"ranker.rows": 1000})
    assert model.info()["ranker"]["ranker_ndcg"] < 0.25  # chance gives 0.15
    stored, rows = stored_in(model), model._rows(texts)
    pairs, features = stored.ranker.describe(rows, stored.encoder.encode(rows))
    if stored.ranker.tables.vectors:  # the final ones have seen every row
        nearest = model.labels[pairs.items[features[:, COLUMN["vector_rank"]] == 1]]
        assert np.mean(nearest == [record["labels"][0] for record in records]) > 0.6


def inflected_rows(rows, seed):
    """A label shows as its own stem with an ending that never recurs, which only 4-grams match."""
    rng = np.random.default_rng(seed)
    return [
        {"text": f"{NAMES[i]}{seed}x{n} n{rng.integers(50)}", "labels": [f"L{i}"]}
        for n, i in enumerate(rng.integers(150, size=rows))
    ]


def test_vectors_find_labels_that_no_other_source_does_and_explain_says_so(tmp_path):
    test = write_rows(tmp_path / "test", inflected_rows(200, 1))
    model, _ = train(tmp_path, inflected_rows(1200, 0))
    without, _ = train(tmp_path / "0", inflected_rows(1200, 0), BEST | {"ranker.vectors": 0})
    assert (
        plt_spark.evaluate(model, test)["P@1"]
        > 0.9
        > 0.1
        > plt_spark.evaluate(without, test)["P@1"]
    )
    assert [m.info()["ranker"]["vectors"] for m in (model, without)] == [32, 0]
    assert not any("vectors" in name for name in ranker_contents(without))
    (best,) = model.explain([f"{NAMES[5]}ing"], 1)[0]["explanations"]
    assert best["label"] == "L5" and "meaning" in best["ranker"]["reasons"][0]["description"]


def test_vectors_learn_from_a_sample_of_bounded_size(tmp_path, monkeypatch):
    sizes, learn = [], vectors.learn
    monkeypatch.setattr(vectors, "MOST_ROWS", 400)
    monkeypatch.setattr(vectors, "learn", lambda *a: [sizes.append(a[1].rows.rows), learn(*a)])
    train(tmp_path, inflected_rows(1200, 0))
    assert len(sizes) == 3 and 340 < min(sizes) <= max(sizes) < 460


def test_numeric_features_are_ranked_by_the_other_sources(tmp_path):
    data = write_parts(tmp_path / "data", topical_lines(1500, 600))
    model, _ = train(tmp_path, data, BEST | {"solver.c": 0.01})
    assert stored_in(model).ranker.tables.names is None and stored_in(model).ranker.tables.vectors
    test = write_parts(tmp_path / "test", topical_lines(300, 600, seed=1))
    ranked, plain = (plt_spark.evaluate(m, test)["P@1"] for m in (model, model.without_ranker()))
    assert ranked > plain + 0.05


def test_columns_weights_and_a_holdout_reach_the_ranker(tmp_path, names):
    records = [
        dict(
            zip(("title", "body"), r["text"].split(". "), strict=True), labels=r["labels"], w=i % 3
        )
        for i, r in enumerate(named_rows(2000))
    ]
    settings = BEST | STORED | {"calibration.holdout": 0.1, "ranker.names_as_rows": False}
    settings |= {"input.text_columns": "title,body", "input.weight_column": "w"}
    model, _ = train(
        tmp_path, records, settings | {"input.column_weights.title": 2}, label_names=names
    )
    votes = stored_in(model).ranker.tables.neighbour_labels
    assert (
        votes.rows == stored_in(model).manifest.rows < 1300
        and votes.values.max() == 2 * votes.values.min()
    )
    assert stored_in(model).decisions.calibration and model.info()["metrics"]["P@1"] > 0.65
    assert (
        stored_in(model.without_ranker()).decisions.calibration is None and precision(model) > 0.7
    )


def test_a_name_that_thousands_share_is_no_name(tmp_path, trained):
    extra = [("new", "quokka"), ("new", "kurzschwanzkänguru"), ("L1", " - ")]
    extra += [(f"X{i}", "t0w1") for i in range(3000)]
    model, _ = train(tmp_path, RECORDS, label_names=write_names(tmp_path / "names.tsv", extra))
    assert ranker_contents(model) == ranker_contents(trained[0])


def test_forms_of_names():
    names = [["Rotor (Drehflügel)"], [], ["Drugstore, chemist's", "1,2-x"], ["?"]]
    label, terms = name_forms(names)
    forms = [
        "rotor (drehflügel)",
        "rotor",
        "drugstore, chemist's",
        "1,2-x",
        "drugstore",
        "chemist's",
    ]
    assert label.tolist() == [0, 0, 2, 2, 2, 2]
    assert terms.indices.tolist() == match_terms(string_array(forms)).indices.tolist()
    assert len(name_forms([["same"]] * 201 + [["own"]])[0]) == 1


def test_a_title_is_the_first_line_or_sentence():
    texts = ["One two. Three", "\n v1.2 is out\nmore", "", "猫。犬", "w " * 40]
    titles = titles_of(Rows(text=string_array(texts))).to_pylist()
    assert titles == ["One two", "v1.2 is out", "", "猫", " ".join("w" * 24)]


def test_titles_equal_a_plain_twins():
    def plain(text):
        first = re.split(r"[.!?]\s|[\n。]", text.lstrip()[:300], maxsplit=1)[0]
        return " ".join(first.split()[:24])

    rng, pieces = random.Random(0), [*"ab.!?\n。é猫😀\t\x1c\x85\xa0\u2003\u3000\u200b", "x" * 70]
    texts = [
        "".join(
            rng.choices([*pieces, " ", "w "], [1] * len(pieces) + [3, rng.choice([1, 300])], k=n)
        )
        for n in rng.choices(range(60), k=5000)
    ]
    texts += [" " + "é" * n + ending for n in range(295, 302) for ending in (". a", " . a", " b")]
    assert titles_of(Rows(text=string_array(texts))).to_pylist() == list(map(plain, texts))
