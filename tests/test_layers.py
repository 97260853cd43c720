"""Imports point only down, and the heavy libraries stay in their own packages."""

import ast
import subprocess
import sys
from pathlib import Path

import plt_spark

ROOT = Path(plt_spark.__file__).parent
LAYERS = [
    ["__init__", "__main__"],
    ["cli"],
    ["api", "ml", "sklearn", "dataframes"],
    ["tracking"],
    ["runs"],
    ["engines"],
    ["tracking.fetch", "tracking.server"],
    ["spark"],
    ["pipeline", "report"],
    ["tasks"],
    ["model"],
    ["store", "query"],
    ["data"],
    ["core"],
    ["settings"],
    ["errors", "version"],
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def layer(parts):
    return ".".join(parts[:2]) if ".".join(parts[:2]) in RANK else parts[0]


def imports():
    for path in ROOT.rglob("*.py"):
        owner = layer(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((owner, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((owner, [*node.module.split("."), alias.name]) for alias in node.names)


def test_imports_point_only_down():
    own = {
        (a, layer(b[1:]))
        for a, b in imports()
        if b[0] == "plt_spark" and len(b) > 1 and b[1] in RANK
    }
    assert {(a, b) for a, b in own if RANK[b] < RANK[a]} == set()


def test_only_one_package_imports_each_platform():
    assert {owner for owner, name in imports() if name[0] == "pyspark"} == {"spark"}
    assert {owner.split(".")[0] for owner, name in imports() if name[0] == "mlflow"} == {"tracking"}


def test_loading_and_predicting_import_neither_platform():
    model = Path(__file__).parent / "released" / "format-1" / "text"
    script = (
        "import sys, plt_spark; plt_spark.load(sys.argv[1]).predict_top_k(['a b']);"
        "print([name for name in ('pyspark', 'mlflow') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model], text=True) == "[]\n"
