"""The names as a pretrained encoder sees them. Tasks encode them once, for all trials."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import derive_seed
from plt_spark.core.ranker.dense import to_bytes
from plt_spark.core.ranker.name_vectors import NameVectors
from plt_spark.core.ranker.nearest import LabelVectors
from plt_spark.core.sparse import Array
from plt_spark.data.arrays import string_array, to_arrow
from plt_spark.data.rows import Rows
from plt_spark.data.source import RowBatches
from plt_spark.engine.cells import Cell, cell, joined
from plt_spark.engine.flow import Engine, Flow, Input
from plt_spark.model.ranker.pretrained import embed, sample_of
from plt_spark.settings import Settings
from plt_spark.training.job import Job

_NAMES_PER_BATCH = 2048  # a vector's last digits depend on its batch, so that is fixed


class EncodedNames(NamedTuple):
    encoder: str
    place: dict[str, int]  # of each label's vector
    vectors: Array  # int8

    def of(self, job: Job) -> NameVectors | None:
        """Those of a job's labels. None if none of them has a name."""
        labels = job.dataset.label_strings
        places = np.array([self.place.get(label, -1) for label in labels])
        if not len(named := np.flatnonzero(places >= 0)):
            return None
        own, seed = self.vectors[places[named]], derive_seed(job.settings.seed, 10)
        clustered = LabelVectors.clustered(len(labels), named, own, seed)
        return NameVectors(self.encoder, sample_of(self.encoder), clustered)


def encode_names(engine: Engine, names: dict[str, str], settings: Settings) -> EncodedNames | None:
    """`names` has each label's shown name."""
    if not (names and (encoder := settings.ranker.encoder)):
        return None
    encoder = os.path.abspath(encoder) if os.path.isdir(encoder) else encoder
    labels = sorted(names)
    batches = [
        Rows(text=string_array(names[labels[i]] for i in some), ids=to_arrow(some))
        for some in np.array_split(np.arange(len(labels)), -(-len(labels) // _NAMES_PER_BATCH))
    ]
    read = Input(engine.open(RowBatches(batches), settings), partial(encode_batch, encoder))
    stage = engine.keep(Flow(read), "encode-names", reusable=False)
    cells = sorted(stage.cells("vectors"), key=lambda item: item.part)
    stage.drop()
    return EncodedNames(encoder, {x: i for i, x in enumerate(labels)}, joined(cells, "vectors"))


def encode_batch(encoder: str, rows: Rows) -> Iterator[Cell]:
    assert rows.text is not None and rows.ids is not None
    vectors = to_bytes(embed(encoder, rows.text.to_pylist()))[0]
    yield cell("vectors", 0, rows.ids[0].as_py(), vectors=vectors)
