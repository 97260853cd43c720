import json
import os
import pickle
import re
import resource
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import plt_spark
from plt_spark.core.solver.family import Weights
from plt_spark.model.model import Model, stored_in
from plt_spark.model.store.folder import LocalFolder
from plt_spark.model.store.tables import weights_table
from plt_spark.model.stored import read_model
from plt_spark.settings import Settings
from plt_spark.workflows.train import TrainRequest, start_training
from tests.samples import contents, topical_lines, write_parts


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    data = write_parts(folder / "data", topical_lines(1200, labels=160))
    plt_spark.train(data, folder / "model", engine="local")
    return folder


@pytest.fixture
def model(source, tmp_path):
    return shutil.copytree(source / "model", tmp_path / "model")


def test_common_weights_take_a_row_group_of_their_own_and_come_back_by_family(tmp_path):
    rng, count = np.random.default_rng(0), 200_000
    steps = (rng.geometric(0.45, count) + 0.5) * rng.choice([-1, 1], count)
    node = np.repeat(np.arange(8, dtype=np.int32), count // 8)
    weights = Weights(node, np.arange(count, dtype=np.int32), steps.astype(np.float32))
    table = weights_table(weights, np.zeros(count, np.int32))
    (part,) = LocalFolder(tmp_path).write_table("weights", table)
    file = pq.ParquetFile(tmp_path / part.path)
    assert file.num_row_groups == 2 and len(file.read_row_group(0)["weight"].unique()) == 16
    shares = np.unique(steps, return_counts=True)[1] / count
    assert 8 * part.size / count < -shares @ np.log2(shares) + 1

    read = Weights(*(file.read()[name].to_numpy() for name in Weights._fields))
    read, families, bounds = read.by_family(read.node // 2)
    assert families.tolist() == [0, 1, 2, 3] and (np.diff(bounds) == count // 4).all()
    assert (read.node // 2 == node // 2).all()
    np.testing.assert_array_equal(read.take(read.feature.argsort()), weights)


def test_the_weights_of_few_rows_are_not_rounded_to_steps(source):
    weights = pq.read_table(next((source / "model").glob("run-*/weights")))["weight"]
    assert len(weights.unique()) > 500


def edit_manifest(model, change):
    fields = json.loads((model / "manifest.json").read_text())
    del fields["checksum"]  # as in format 1, so that the check behind it is reached
    fields["format_version"] = 1
    change(fields)
    (model / "manifest.json").write_text(json.dumps(fields))


@pytest.mark.parametrize(
    ("table", "column", "row", "value", "cause"),
    [
        ("weights", "feature", 0, 10**6, "out of range"),
        ("weights", "node", 0, -1, "out of range"),
        ("weights", "weight", 0, np.nan, "not finite"),
        ("tree", "parent", 2, 5, "breadth-first"),
        ("tree", "parent", 1, -7, "breadth-first"),
        ("tree", "label_index", -1, 160, "out of range"),
        ("tree", "label_index", 1, 3, "children"),
        ("tree", "intercept", 1, None, "no complete float column"),
        ("labels", "label", 0, 1, "repeated"),
        ("features", "key", 0, -1, "negative"),
        ("features", "feature", 0, 9, "in order"),
    ],
)
def test_values_that_a_kernel_would_index_are_checked(model, table, column, row, value, cause):
    def change(fields):
        part = fields["tables"][table][0]
        old = pq.read_table(model / part["path"])
        columns = old.to_pydict()
        columns[column][row] = value
        schema = pa.schema([field.with_nullable(True) for field in old.schema])
        pq.write_table(pa.table(columns, schema), model / part["path"])
        content = (model / part["path"]).read_bytes()
        part.update(size=len(content), crc32=zlib.crc32(content))

    edit_manifest(model, change)
    with pytest.raises(plt_spark.ModelError, match=f"{model} is damaged.*{cause}"):
        plt_spark.load(model)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format_version=4), "format version 4.*upgrade"),
        (lambda m: m.update(format_version=2), "checksum"),
        (lambda m: m.update(format_version=3), "checksum"),
        (lambda m: m.update(lens=1), "'lens', which this release does not understand"),
        (lambda m: m["settings"].update({"text.stem": True}), "'text.stem', which this release"),
        (lambda m: m["blocks"][0].update(salt=-1), "out of range"),
        (lambda m: m["blocks"][0].update(kind="sound"), "no kind of block 'sound'"),
        (lambda m: m.update(format="other"), "not a plt-spark model"),
        (lambda m: m.update(run="../.."), "run"),
        (lambda m: m.pop("labels"), "labels"),
        (lambda m: m["tables"].pop("tree"), "no tree table"),
        (lambda m: m["tables"]["weights"].clear(), "0 weights"),
        (lambda m: m["tables"]["weights"].extend(m["tables"]["weights"]), "not together"),
        (lambda m: m["tables"]["tree"][0].update(path="../x"), "inside the model's folder"),
    ],
)
def test_a_wrong_manifest_is_refused(model, change, cause):
    edit_manifest(model, change)
    with pytest.raises(plt_spark.ModelError, match=cause):
        plt_spark.load(model)


def test_any_changed_digit_of_the_manifest_is_refused(model):
    text = (model / "manifest.json").read_text()
    for digit in re.finditer(r"\d", text):
        at, other = digit.start(), str(int(digit[0]) % 9 + 1)
        (model / "manifest.json").write_text(text[:at] + other + text[at + 1 :])
        with pytest.raises(plt_spark.ModelError, match="damaged"):
            plt_spark.load(model)


def test_a_model_can_be_pickled_and_saved_after_its_folder_was_retrained(source, model, tmp_path):
    old, X = plt_spark.load(model), np.eye(50)
    plt_spark.train(source / "data", model, {"seed": 1}, engine="local", overwrite=True)
    old.save(tmp_path / "kept")
    for copy in (plt_spark.load(tmp_path / "kept"), pickle.loads(pickle.dumps(old))):
        np.testing.assert_array_equal(copy.predict_top_k(X), old.predict_top_k(X))
        assert copy.info() == old.info()


def test_a_tilde_is_the_home_folder_in_every_path(source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(shutil.copytree(source / "data", tmp_path / "home/data").parent))
    monkeypatch.chdir(tmp_path)
    plt_spark.train("~/data", "~/a", {"scratch": "~/scratch"}, engine="local").save("~/b")
    write_parts(tmp_path / "home/held", topical_lines(40, 20, seed=7))
    plt_spark.train("~/data", "~/c", engine="local", from_model="~/a", validation="~/held")
    plt_spark.evaluate("~/b", "~/data", report="~/report.html")
    assert os.listdir(tmp_path) == ["home"]
    assert {"a", "b", "c", "report.html"} <= {*os.listdir(tmp_path / "home")}


def test_a_damaged_or_partial_model_is_refused_by_name(model):
    part = next(model.glob("run-*/weights/*.parquet"))
    part.write_bytes(part.read_bytes()[:-9] + b"x" * 9)
    for damage, cause in (
        (lambda: None, f"{part.name} is cut short or changed"),
        (part.unlink, f"cannot read .*{part.name}"),
        (lambda: (model / "manifest.json").write_text("{"), "not valid JSON"),
        ((model / "manifest.json").unlink, "no finished model"),
        (lambda: shutil.rmtree(model), "does not exist"),
    ):
        damage()
        with pytest.raises(plt_spark.ModelError, match=cause):
            plt_spark.load(model)


def test_a_model_is_replaced_only_on_request_and_only_by_a_whole_one(source, model, tmp_path):
    before = contents(model)
    (model / "notes.txt").write_text("mine")
    with pytest.raises(plt_spark.ModelError, match="--overwrite"):
        plt_spark.train(source / "data", model, engine="local")
    with pytest.raises(plt_spark.InputError):
        plt_spark.train(
            write_parts(tmp_path / "bad", ["1 x\n"]), model, engine="local", overwrite=True
        )
    assert contents(model) == before
    new = plt_spark.train(source / "data", model, {"seed": 1}, engine="local", overwrite=True)
    assert contents(model) != before
    assert sorted(os.listdir(model)) == ["manifest.json", "notes.txt", stored_in(new).manifest.run]


def test_a_returned_model_outlives_the_replacement_of_its_files(source, tmp_path):
    first = plt_spark.train(source / "data", tmp_path / "m", engine="local")
    plt_spark.train(source / "data", tmp_path / "m", {"seed": 1}, engine="local", overwrite=True)
    expected = plt_spark.load(source / "model").predict_top_k(np.eye(9))
    np.testing.assert_array_equal(first.predict_top_k(np.eye(9))[1], expected[1])


def test_two_runs_aimed_at_one_folder_do_not_mix(source, tmp_path):
    target = tmp_path / "m"
    with (
        pytest.raises(plt_spark.ModelError, match="already holds a model"),
        start_training(
            TrainRequest(source / "data", Settings(seed=1), target, engine="local")
        ) as slow,
    ):
        slow.describe(reading := slow.read())
        winner = plt_spark.train(source / "data", target, engine="local")
        slow.run(reading)
    assert sorted(os.listdir(target)) == ["manifest.json", stored_in(winner).manifest.run]
    assert contents(target) == contents(source / "model")


def test_a_disk_that_refuses_more_bytes_spoils_no_model(source, model):
    before = contents(model)
    command = ["-m", "plt_spark", "train", "--engine", "local", "--overwrite"]
    run = subprocess.run(
        [sys.executable, "-B", *command, "--input", source / "data", "--model", model],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1 and "the disk is full" in run.stderr
    assert contents(model) == before and len(os.listdir(model)) == 2


def test_the_mapped_layout_predicts_as_the_one_in_memory(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PLT_SPARK_CACHE", str(tmp_path / "cache"))
    expected = plt_spark.load(model).predict_top_k(np.eye(50))
    for _ in range(2):
        np.testing.assert_array_equal(
            Model(read_model(model, mapped=True)).predict_top_k(np.eye(50)), expected
        )
    assert len(list((tmp_path / "cache").glob("*.layout"))) == 1


def test_the_cache_removes_idle_layouts_and_no_other_file(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PLT_SPARK_CACHE", str(tmp_path))
    idle, *others = (tmp_path / n for n in (f"{'a1' * 16}.layout", "my.layout", "a.draft", "lock"))
    for file in (idle, *others):
        file.write_text("kept")
        os.utime(file, (0, 0))
    read_model(model, mapped=True).load_weights()
    assert not idle.exists() and [file.read_text() for file in others] == ["kept"] * 3


def flipped(content, place):
    changed = bytearray(content)
    changed[place] ^= 0x40
    return bytes(changed)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content, other: b"",
        lambda content, other: content[:-100],
        lambda content, other: content[64:],
        lambda content, other: other,
        lambda content, other: flipped(content, -60),
        lambda content, other: flipped(content, 35),
        lambda content, other: flipped(content, len(content) // 2),
        lambda content, other: b"\xff" * 4096 + content[4096:],
    ],
)
@pytest.mark.parametrize("ask", ["top_k", "above", "explain"])
def test_a_damaged_or_foreign_layout_is_rebuilt(source, model, tmp_path, monkeypatch, spoil, ask):
    def answer(model):
        if ask == "above":
            return model.predict_above(np.eye(80), 0.0).toarray().tolist()
        if ask == "explain":
            return model.explain(np.ones(80), 160)
        return [array.tolist() for array in model.predict_top_k(np.eye(80), 160)]

    def cached(folder, cache):
        monkeypatch.setenv("PLT_SPARK_CACHE", str(tmp_path / cache))
        read_model(folder, mapped=True).load_weights()
        return next((tmp_path / cache).glob("*.layout"))

    other = plt_spark.train(source / "data", tmp_path / "other", {"seed": 1}, engine="local")
    foreign, file = cached(stored_in(other).path, "a").read_bytes(), cached(model, "b")
    sound = file.read_bytes()
    assert not file.stat().st_mode & 0o222
    file.unlink()
    file.write_bytes(spoil(sound, foreign))
    assert answer(Model(read_model(model, mapped=True))) == answer(plt_spark.load(model))
    assert file.read_bytes() == sound


def test_a_cached_layout_hides_no_damage_and_is_not_needed(model, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PLT_SPARK_CACHE", str(model / "manifest.json" / "cache"))
    expected = Model(read_model(model, mapped=True)).predict_top_k(np.eye(50))
    assert "cannot cache the search layout" in caplog.text
    monkeypatch.setenv("PLT_SPARK_CACHE", str(tmp_path / "cache"))
    np.testing.assert_array_equal(
        Model(read_model(model, mapped=True)).predict_top_k(np.eye(50)), expected
    )
    part = next(model.glob("run-*/weights/*.parquet"))
    part.write_bytes(flipped(part.read_bytes(), 100))
    with pytest.raises(plt_spark.ModelError, match="cut short or changed"):
        read_model(model, mapped=True).load_weights()


def test_scratch_may_be_the_models_own_folder(source, model):
    plt_spark.train(source / "data", model, {"scratch": str(model)}, engine="local", overwrite=True)
    assert contents(model) == contents(source / "model")


def test_another_programs_manifest_is_never_replaced(source, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "an app"}')
    with pytest.raises(plt_spark.ModelError, match="is not a model's"):
        plt_spark.train(source / "data", tmp_path, engine="local", overwrite=True)
    assert os.listdir(tmp_path) == ["manifest.json"]


def test_a_copy_holds_the_same_model_and_must_be_local(model, tmp_path):
    plt_spark.load(model).save(tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(model)
    with pytest.raises(plt_spark.SettingsError, match="local folder"):
        plt_spark.load(model).save("viewfs://mount/copy")
