from __future__ import annotations

from plt_spark.data.layout import Layout
from plt_spark.data.libsvm import find_header
from plt_spark.settings import InputSettings


def recognise(name: str, head: bytes, settings: InputSettings, need_labels: bool) -> Layout:
    header = find_header(head)
    return Layout("libsvm", header=header, preamble=header.line if header else 0)
