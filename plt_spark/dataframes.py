"""The public functions that return a Spark DataFrame."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from plt_spark.engines import Location, as_data, open_model
from plt_spark.errors import SettingsError
from plt_spark.model import Model
from plt_spark.query import LabelWeights, Query, Threshold
from plt_spark.settings import SettingsLike, resolve_settings


def predict(
    model: Model | Location,
    dataframe: Any,
    *,
    top_k: int | None = None,
    threshold: Threshold | None = None,
    beam: int | None = None,
    weights: LabelWeights | None = None,
    allowed: Iterable[Any] | None = None,
    settings: SettingsLike = None,
) -> Any:
    """A lazy DataFrame with each row's `id`, if it has one, `labels`, `scores` and any `names`.

    Args:
        top_k: Keep the k best labels; 5 if there is no threshold either.
        threshold: Keep the labels that reach it, as in `Model.predict_above`.
        beam, weights, allowed: As in `Model.predict_top_k`.
        settings: How to read `dataframe`: the `input.*` keys.
    """
    if not hasattr(dataframe, "sparkSession"):
        raise SettingsError(
            f"predict takes a Spark DataFrame, not {type(dataframe).__name__}; "
            "for rows in memory use Model.predict_top_k"
        )
    from plt_spark.spark.scoring import predict_frame

    query = Query(top_k, threshold, beam, weights, allowed)
    return predict_frame(_opened(model), dataframe, query, resolve_settings(settings))


def node_records(model: Model | Location, data: Any, settings: SettingsLike = None) -> Any:
    """Algorithm 2: a DataFrame of (`example`, `node`, `sign`) records over the model's tree.

    `sign` is 1 for a node with one of the example's labels beneath it, and -1 for a root or a
    child of such a node that has none. `example` is the row's id, or else a unique number.

    Args:
        data: A Spark DataFrame, or a path that the active session reads.
        settings: How to read `data`: the `input.*` keys.
    """
    if data is None or isinstance(data, list):
        raise SettingsError(f"data must be a path or a Spark DataFrame, not {type(data).__name__}")
    from plt_spark.spark.records import record_frame

    return record_frame(_opened(model), as_data(data), resolve_settings(settings))


def _opened(model: Model | Location) -> Model:
    return model if isinstance(model, Model) else open_model(model)
