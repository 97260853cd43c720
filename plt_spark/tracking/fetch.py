"""Downloading the plain model folder from inside an MLflow model. None of its code is run."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

import mlflow

from plt_spark.errors import ModelError
from plt_spark.store.manifest import MANIFEST
from plt_spark.tracking.server import cause_of, check_server, connection

MODEL_FOLDER = "data/model"


def download_model(uri: str, target: Path) -> None:
    """Leave the model that a `models:/` or `runs:/` URI names in the new folder `target`."""
    registry = uri.startswith("models:/")
    with connection(registry), tempfile.TemporaryDirectory(dir=target.parent) as temporary:
        try:
            root = Path(mlflow.artifacts.download_artifacts(uri, dst_path=temporary))
        except (mlflow.MlflowException, OSError) as error:
            check_server(registry)
            raise ModelError(f"cannot load {uri}: {cause_of(error)}") from None
        if not (root / MODEL_FOLDER / MANIFEST).exists():
            raise ModelError(f"{uri} holds no plt-spark model")
        shutil.move(root / MODEL_FOLDER, target)
