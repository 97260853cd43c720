"""Stages for `pyspark.ml` pipelines. docs/estimators.md describes them."""

from plt_spark.spark.estimator import PltClassifier, PltModel
from plt_spark.spark.evaluator import PltEvaluator

__all__ = ["PltClassifier", "PltEvaluator", "PltModel"]
