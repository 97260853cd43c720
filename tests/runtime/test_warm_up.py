import json
import os
import subprocess
import sys

import pytest

from tests.samples import topical_lines, write_parts

LISTS_WHAT_IT_COMPILES = """
import json, sys, plt_spark
from numba.extending import is_jitted
from plt_spark.core import rehearsals
from plt_spark.runtime.warm_up import warming_up

def compiled():
    own = [module for name, module in sys.modules.items() if name.startswith("plt_spark")]
    kernels = [v for module in own for v in vars(module).values() if is_jitted(v)]
    return {k.py_func.__qualname__: len(k.signatures) for k in kernels if k.signatures}

for rehearse in rehearsals.SLOWEST:
    rehearse()
before = compiled()
model = plt_spark.train(sys.argv[1], sys.argv[2], engine="local")
model.predict_top_k([[1.0]]), model.predict_top_k([[1.0]] * 100)
print(json.dumps([before, compiled()]))
"""

MISSES_ONE_KERNEL = """
from plt_spark.core import rehearsals
from plt_spark.runtime.warm_up import warming_up
from plt_spark.core.hashing import uniform
from plt_spark.core.solver.dual import ascend
import numpy as np

with warming_up(rehearsals.SLOWEST, 2):
    uniform(np.arange(2), 0)
rehearsals.fit()
assert ascend.stats.cache_hits and not ascend.stats.cache_misses
"""


def test_what_is_compiled_ahead_is_what_a_run_needs(tmp_path):
    data = write_parts(tmp_path / "data", topical_lines())
    command = [sys.executable, "-c", LISTS_WHAT_IT_COMPILES, data, tmp_path / "model"]
    before, after = json.loads(subprocess.check_output(command))
    for name in ("ascend", "_copy_rows", "_collect", "_fill", "top_k", "top_k_in_waves"):
        assert before[name] == after[name] == 1


@pytest.mark.slow
def test_an_empty_cache_is_filled_by_a_second_process(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", MISSES_ONE_KERNEL], env=environment)
    assert done.returncode == 0
