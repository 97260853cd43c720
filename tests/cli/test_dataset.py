def test_synthetic_is_seeded_and_replaces_nothing(cli, tmp_path):
    def write(name, *options):
        sizes = ["--rows", 50, "--labels", 7]
        return cli("dataset", "synthetic", "--output", tmp_path / name, *sizes, *options)

    assert write("a", "--json").json["test"] == str(tmp_path / "a/test.txt")
    write("b")
    write("c", "--seed", 1)
    a, b, c = ((tmp_path / name / "train.txt").read_text() for name in "abc")
    assert a == b != c
    assert a.partition("\n")[0].split()[::2] == ["50", "7"]
    assert write("a").refused("exists")


def test_a_missing_wordnet_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    assert cli("dataset", "wordnet", "--output", tmp_path / "out").refused("wordnet-base")
