"""This project and its peers behind one interface, each peer with its default settings.

PECOS runs in an environment of its own, so only NumPy and SciPy are imported at the top.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

K = 5
BEAM = 10
CORES = os.cpu_count() or 1


class TrainingData(NamedTuple):
    file: Path
    X: Any = None
    Y: Any = None


class System:
    """`top_k` is what gets timed; `prepare` before it and `ranked` after it are not."""

    package: str
    searches: tuple[str, ...] = ("beam",)  # the first is the system's default
    reads_file = False

    def train(self, data: TrainingData, folder: str) -> None:
        raise NotImplementedError

    def load(self, folder: str) -> None:
        raise NotImplementedError

    def configure(self, search: str, threads: int) -> None:
        self.search, self.threads = search, threads

    def prepare(self, X: sp.csr_matrix) -> Any:
        return X

    def top_k(self, rows: Any) -> Any:
        raise NotImplementedError

    def ranked(self, answer: Any) -> Sequence[Sequence[int]]:
        return answer


class PltSpark(System):
    """Trained by its command, not here."""

    package = "plt-spark"
    searches = ("exact", "beam")

    def load(self, folder: str) -> None:
        import plt_spark

        self.model = plt_spark.load(folder)

    def top_k(self, rows: Any) -> Any:
        if self.search == "beam":
            return self.model.predict_top_k(rows, k=K, beam=BEAM, threads=self.threads)
        return self.model.predict_top_k(rows, k=K, threads=self.threads)

    def ranked(self, answer: Any) -> Sequence[Sequence[int]]:
        return answer[0].astype(np.int64).tolist()


class NapkinXC(System):
    package = "napkinxc"
    searches = ("exact",)

    def train(self, data: TrainingData, folder: str) -> None:
        from napkinxc.models import PLT

        PLT(folder, threads=CORES, seed=0).fit(data.X, data.Y)

    def load(self, folder: str) -> None:
        from napkinxc.models import PLT

        self.model = PLT(folder)
        self.model.load()

    def configure(self, search: str, threads: int) -> None:
        self.model.set_params(threads=threads)

    def top_k(self, rows: Any) -> Any:
        return self.model.predict(rows, top_k=K)


class Omikuji(System):
    """It has no batch call, so a batch is a loop over rows."""

    package = "omikuji"
    reads_file = True

    def __init__(self, trees: int) -> None:
        self.trees = trees

    def train(self, data: TrainingData, folder: str) -> None:
        from omikuji import Model

        settings = Model.default_hyper_param()
        settings.n_trees = self.trees
        Model.train_on_data(str(data.file), settings, n_threads=CORES).save(folder)

    def load(self, folder: str) -> None:
        from omikuji import Model

        self.model = Model.load(folder)
        self.model.densify_weights()  # its own means of faster prediction

    def configure(self, search: str, threads: int) -> None:
        super().configure(search, threads)
        self.model.init_prediction_thread_pool(threads)

    def prepare(self, X: sp.csr_matrix) -> Any:
        return [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in X]

    def top_k(self, rows: Any) -> Any:
        if self.threads == 1:
            return list(map(self._predict, rows))
        with ThreadPoolExecutor(2 * self.threads) as pool:
            return list(pool.map(self._predict, rows))

    def _predict(self, row: Any) -> Any:
        return self.model.predict(row, beam_size=BEAM, top_k=K)

    def ranked(self, answer: Any) -> Sequence[Sequence[int]]:
        return [[label for label, _ in row] for row in answer]


class Pecos(System):
    """XR-Linear. Unlike the others, it leaves scaling rows to the caller."""

    package = "libpecos"

    def train(self, data: TrainingData, folder: str) -> None:
        from pecos.xmc import Indexer, LabelEmbeddingFactory
        from pecos.xmc.xlinear.model import XLinearModel

        X, Y = self.prepare(data.X), data.Y.tocsc()
        clusters = Indexer.gen(LabelEmbeddingFactory.create(Y, X, method="pifa"), threads=CORES)
        XLinearModel.train(X, Y, C=clusters, threads=CORES).save(folder)

    def load(self, folder: str) -> None:
        from pecos.xmc.xlinear.model import XLinearModel

        self.model = XLinearModel.load(folder, is_predict_only=True)

    def prepare(self, X: sp.csr_matrix) -> Any:
        from sklearn.preprocessing import normalize

        return normalize(X)

    def top_k(self, rows: Any) -> Any:
        return self.model.predict(rows, beam_size=BEAM, only_topk=K, threads=self.threads)

    def ranked(self, answer: Any) -> Sequence[Sequence[int]]:
        return [row.indices[np.argsort(-row.data, kind="stable")].tolist() for row in answer]


SYSTEMS = {
    "plt-spark": PltSpark(),
    "napkinxc": NapkinXC(),
    "omikuji-1": Omikuji(trees=1),
    "omikuji-3": Omikuji(trees=3),
    "pecos": Pecos(),
}
