"""Moving a trained model between the driver's own disk and a folder that Spark can reach."""

from __future__ import annotations

import tempfile
import weakref
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from plt_spark.data.batches import Batches
from plt_spark.model import Model
from plt_spark.spark.hadoop import HadoopFolder
from plt_spark.spark.shipping import share_model
from plt_spark.store.folder import Folder
from plt_spark.store.manifest import Part
from plt_spark.store.mapped import forget_layout
from plt_spark.store.publish import check_free, copy_model, publish
from plt_spark.store.reader import read_manifest
from plt_spark.store.tables import WEIGHTS_DDL


def take_model(folder: Folder) -> Model:
    """A copy that lasts as long as the returned object, whatever happens to `folder`."""
    holder = tempfile.TemporaryDirectory(prefix="plt-spark-model-")
    manifest = read_manifest(folder)
    with folder.local_copy(manifest) as copy:
        copy_model(copy, Path(holder.name), manifest)
    model = Model(Path(holder.name))
    model.keep_alive = holder
    weakref.finalize(model, forget_layout, manifest)
    return model


def put_model(spark: SparkSession, model: Model, uri: str) -> None:
    """Write the model's tables through Spark, and then a manifest that names the new parts."""
    folder, manifest = HadoopFolder(spark, uri), model.manifest
    check_free(folder, overwrite=False)
    tables = {"weights": _put_weights(spark, model, folder)}
    for name, parts in manifest.tables.items():
        if name != "weights":
            table = pq.read_table([str(model.path / p.path) for p in parts], partitioning=None)
            tables[name] = folder.write_table(f"{manifest.run}/{name}", table)
    publish(folder, manifest.model_copy(update={"tables": tables}), overwrite=False)


def _put_weights(spark: SparkSession, model: Model, folder: HadoopFolder) -> list[Part]:
    """A task for each part, so that each family stays whole in one."""
    shared = share_model(spark, model)
    parts = shared.manifest.tables["weights"]

    def read(batches: Batches) -> Batches:
        from pyspark import SparkFiles

        root = shared.folder or Path(SparkFiles.getRootDirectory())
        for index in [i for batch in batches for i in batch.column(0).to_pylist()]:
            yield from pq.ParquetFile(root / parts[index].path).iter_batches()

    indices = spark.range(len(parts), numPartitions=max(len(parts), 1))
    return folder.write_frame(
        f"{model.manifest.run}/weights", indices.mapInArrow(read, WEIGHTS_DDL)
    )
