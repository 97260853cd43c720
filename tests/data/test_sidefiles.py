import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plt_spark.data.sidefiles import read_label_names, read_taxonomy
from plt_spark.errors import InputError

NAMES = "007\tCafé, bar\nNA\tNamibia\n"


@pytest.mark.parametrize(
    "content",
    [
        NAMES,
        NAMES.replace("é", "e\u0301"),
        NAMES.encode("utf-16"),
        NAMES.encode("cp1252"),
        "\ufeffOur labels\n\n Label \tNAME\n" + NAMES.replace("\n", " \r\n\r\n"),
        NAMES.replace("\t", ";"),
        NAMES.replace("\t", ","),
        NAMES.replace(", ", ",\t") + "NA\tsecond\nnameless\t\n",
        'name,notes,id\n"Café, bar",x,007\nNamibia,y,NA',
    ],
)
def test_label_names(read, content):
    assert read_label_names(read.write(content, "n")) == {"007": "Café, bar", "NA": "Namibia"}


@pytest.mark.parametrize(
    "content", ["b\ta\na\nb\tc\nb\ta\n", "Child,Parent\nb,a\na,\nb,c", "parent;child\na;b\n;a\nc;b"]
)
def test_taxonomy(read, content):
    assert read_taxonomy(read.write(content, "t")) == [("b", "a"), ("a", ""), ("b", "c")]


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_label_names, "a\tA\nb B\n", "line 2: expected a label and its name"),
        (read_label_names, "\n", "is empty"),
        (read_taxonomy, "a\tb\n\tc\n", "line 2: the row has no label"),
        (read_taxonomy, "a\tb\tc\n", "line 1: expected a child and one parent"),
        (read_taxonomy, "a b\nc b\n", "a tab or a comma"),
        (read_taxonomy, 'a,b\n"c,d\ne,f\n', "line 2: a quote"),
    ],
)
def test_bad_files(read, reader, content, message):
    with pytest.raises(InputError, match=message):
        reader(read.write(content, "side"))


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="absent: cannot be read"):
        read_taxonomy(tmp_path / "absent")


cells = st.text('a7 ,;"é', max_size=5).map(lambda text: f"x{text}.")


@given(st.dictionaries(cells, cells, min_size=1), st.sampled_from(",;\t"))
def test_reads_what_the_csv_module_writes(read, names, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("label", "name"), *names.items()])
    assert read_label_names(read.write(file.getvalue(), "names")) == names
