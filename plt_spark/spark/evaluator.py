"""The `pyspark.ml` Evaluator. Each batch of rows sends the driver a few sums."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from pyspark.ml.evaluation import Evaluator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from plt_spark.errors import InputError, SettingsError
from plt_spark.spark.params import LabelParams, declare
from plt_spark.spark.scoring import column_type, quoted
from plt_spark.spark.session import spark_job
from plt_spark.tasks.comparison import SUMS, compare, metric_of

_AT_K = re.compile(r"(P|R|nDCG)@([1-9]\d{0,8})")


def _metric_name(name: Any) -> str:
    if name != "micro-F1" and not (isinstance(name, str) and _AT_K.fullmatch(name)):
        raise SettingsError(f"metricName must be like P@1, R@5, nDCG@5 or micro-F1, got {name!r}")
    return name


class PltEvaluator(Evaluator, LabelParams, DefaultParamsReadable, DefaultParamsWritable):
    """Compares a column of predicted labels with the true ones. Takes its Params as keywords."""

    __module__ = "plt_spark.ml"

    metricName, getMetricName, setMetricName = declare(
        "metricName", "P@k, R@k or nDCG@k for any k, or micro-F1", _metric_name
    )

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(metricName="P@1")
        self.setParams(**params)

    def _evaluate(self, dataset: DataFrame) -> float:
        name, _, k = _metric_name(self.getMetricName()).partition("@")
        true, predicted = self.getLabelCol(), self.getPredictionCol()
        column_type(dataset, true)
        if not isinstance(column_type(dataset, predicted), T.ArrayType):
            raise InputError(f"column {predicted!r} must be an array of labels, best first")
        pairs = dataset.select(quoted(true).alias("truth"), quoted(predicted).alias("predicted"))
        schema = ", ".join(f"`{column}` long" for column in SUMS)
        sums = pairs.mapInArrow(partial(compare, int(k or 1)), schema)
        with spark_job(dataset.sparkSession, "evaluate"):
            found = sums.collect()
        return metric_of(name, int(k or 1), {s: sum(row[s] for row in found) for s in SUMS})
