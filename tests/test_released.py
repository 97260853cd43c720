"""Models that releases saved. They are never regenerated: each must open and predict for ever."""

import json
from pathlib import Path

import numpy as np
import pytest

import plt_spark

MODELS = sorted(
    path.parent for path in (Path(__file__).parent / "released").glob("*/*/manifest.json")
)


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_released_model_predicts_as_it_did(folder):
    saved = json.loads((folder / "expected.json").read_text("utf-8"))
    model = plt_spark.load(folder)
    X = saved["X"] if isinstance(saved["X"][0], str) else np.array(saved["X"])
    labels, scores = model.predict_top_k(X, 3)
    assert labels.tolist() == saved["labels"]
    np.testing.assert_allclose(scores, saved["scores"], rtol=1e-4)
    for name, chosen in saved["chosen"].items():
        assert model.predict_above(X, name).indices.tolist() == chosen
    assert saved["names"] == (None if model.label_names is None else model.label_names.tolist())
    assert saved["info_keys"] and set(saved["info_keys"]) <= set(model.info())


def test_public_names_stay():
    assert len(MODELS) >= 2
    released = {"Model", "evaluate", "load", "node_records", "predict", "train", "__version__"}
    released |= {"InputError", "ModelError", "PltError", "RunError", "SettingsError"}
    assert released <= set(plt_spark.__all__)
    assert all(getattr(plt_spark, name) for name in plt_spark.__all__)
