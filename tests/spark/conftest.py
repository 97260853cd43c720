import uuid

import pytest


@pytest.fixture
def mount(spark, tmp_path):
    """The URI of `tmp_path` under a scheme that only Hadoop can open."""
    name = uuid.uuid4().hex
    key = f"fs.viewfs.mounttable.{name}.link./data"
    spark.conf.set(key, tmp_path.as_uri())
    yield f"viewfs://{name}/data"
    spark.conf.unset(key)
